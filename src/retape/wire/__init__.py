"""What goes over the wire: canonical requests, server-sent events and provider dialects."""
