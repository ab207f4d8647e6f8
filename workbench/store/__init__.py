"""One SQLite file that holds spans, and a summary of each task."""
