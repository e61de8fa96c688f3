"""Recordings of HTTP calls, which become sessions that replay."""
