"""Plain functions as tools: finding the one that serves a request, and measuring its run."""
