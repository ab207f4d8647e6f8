"""The optional workbench: store, diagnosis, evaluation, review, datasets and pages."""
