"""Loopback servers: the mock provider and the recording proxy."""
