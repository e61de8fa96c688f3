"""Clocks, entropy and environment variables."""
