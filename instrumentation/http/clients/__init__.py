"""One seam for each HTTP client: where its requests are seen, and how its responses are read."""
