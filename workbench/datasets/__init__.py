"""Regression cases: made from tasks, kept in the store, and exported as JSON Lines."""
