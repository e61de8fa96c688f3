"""Where sessions are kept: a SQLite store, or a bundle file."""
