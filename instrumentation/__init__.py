"""One driver, one stream tap, and a thin adapter for each traced library."""
