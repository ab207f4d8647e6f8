"""OpenTelemetry-native observability for AI agents."""
