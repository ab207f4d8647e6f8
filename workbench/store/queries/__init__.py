"""Named queries, by subject. Each takes a `Store`, and so sees only its tenant."""
