"""Starts a program under retape, and finds out how it ended."""
