"""Where sessions are kept: a store in SQLite or PostgreSQL, or a bundle file."""
