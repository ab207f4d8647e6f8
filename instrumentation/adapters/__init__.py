"""One folder for each traced library. Each has an `install()` that patches it."""
