"""Scores tasks, away from the application: by code, by a model judge and by what applications report."""
