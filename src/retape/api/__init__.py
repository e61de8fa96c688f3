"""The Python API for recording, replaying and checking sessions. Its public names are those of `retape`."""
