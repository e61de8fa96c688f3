"""The decisions: whose turn is next, and which recorded effect answers a call. No locks, clocks or I/O."""
