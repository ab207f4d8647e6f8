"""What instrumentation and processors share."""
