"""Wire formats: what each model API sends and answers. They know no SDK and no HTTP client."""
