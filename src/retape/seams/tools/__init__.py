"""The user's functions that a replay does not run."""
