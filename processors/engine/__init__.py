"""What the gate runs on: its worker, our light spans, and the OpenTelemetry SDK beneath them."""
