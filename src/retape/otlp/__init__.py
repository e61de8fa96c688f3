"""Sessions as OpenTelemetry traces: `spans` makes them, and `sending` posts them."""
