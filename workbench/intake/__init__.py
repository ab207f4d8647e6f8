"""The ways in: OTLP requests, files, other backends and the local exporter."""
