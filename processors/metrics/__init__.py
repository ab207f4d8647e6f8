"""Metrics from finished spans, and the redaction of every metric that leaves."""
