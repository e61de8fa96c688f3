"""Writes a session."""
