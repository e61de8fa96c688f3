"""Entries: functions of a long-lived program, each call of which is a session of its own."""
