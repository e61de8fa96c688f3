"""Where a store is: a SQLite file's path, `:memory:`, or a PostgreSQL URL.

A location may hold a password, so it is never shown, not even in part and not even when it is malformed.
"""

import os

from retape.model.errors import InvalidInput

MEMORY = ":memory:"


class NoStore(InvalidInput):
    """Nothing has been recorded at this location yet."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.label = label

    def __str__(self) -> str:
        return f"there is no store at {self.label}. Make one with: retape record -- python agent.py"


def is_url(location: str) -> bool:
    """Whether it is meant for a server. A URL that `Path` has mangled is, or a file would be named after a password."""
    return "://" in location or "postgres" in location.lower().rpartition(":/")[0] or "password=" in location


def absolute(location: str) -> str:
    """The same store, from any working folder."""
    return location if location == MEMORY or is_url(location) else os.path.abspath(location)
