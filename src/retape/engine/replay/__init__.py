"""Answers a program from a session, and reports where it differs."""
