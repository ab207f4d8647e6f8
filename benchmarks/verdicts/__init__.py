"""Releases whose true effect is known, and whether `compare` and `explain` get them right."""
