"""The standard library's own native code that opens files: SQLite, gdbm and ndbm."""

import os
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from retape.engine import port
from retape.seams.files import databases
from retape.seams.files.disk import READ, UPDATE
from retape.seams.files.state import view_here
from retape.seams.patching import patch, when_imported

_REMEDY = "Connect to that database instead, or move its use into a function marked @retape.tool."
# ndbm adds one of these to the name that it is given.
_DBM_ENDINGS = ("", ".db", ".dir", ".pag")


def file_of(database: Any, *, uri: bool = True) -> tuple[str, str]:
    """The path that SQLite will open, which is empty for a database in memory, and the query of a URI."""
    name, query = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else "", ""
    if uri and name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        parts = urlsplit(name)
        name, query = unquote(parts.path, errors="surrogateescape"), parts.query
    in_memory = name == ":memory:" or "mode=memory" in query or "vfs=memdb" in query
    return "" if in_memory else name, query


def _connect(real: Callable[..., Any], database: Any, *args: Any, **options: Any) -> Any:
    # Most builds of SQLite read `file:` as a URI even when not asked to.
    name, query = file_of(database)
    use = READ if "mode=ro" in query.split("&") or "immutable=1" in query else READ | UPDATE
    if (view := view_here()) is None or (found := view.locate(name, use) if name else ":memory:") is None:
        return real(database, *args, **options)
    if name and view.is_reference(found):
        use, query = READ, "mode=ro"
    if name and (place := view.look(found, use, database=True)) is not None:
        database = databases.uri_of(place, query) if query else place
        if query and len(args) < 7:
            options["uri"] = True
    with port.unrecorded():
        connection = real(database, *args, **options)
    connection.set_authorizer(_Attachments().allow)
    return connection


class _Attachments:
    """SQLite opens an attached database by itself, so that is always the real one. It may be read, and no more."""

    def __init__(self) -> None:
        import sqlite3

        names = ("INSERT", "UPDATE", "DELETE", "DROP_TABLE", "ALTER_TABLE")
        self._writes = {getattr(sqlite3, f"SQLITE_{name}") for name in names}
        self._attach, self._deny = sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DENY
        self._attached = False

    def allow(self, action: int, first: str | None, _: object, schema: str | None, __: object) -> int:
        if action == self._attach:
            path = file_of(first)[0]
            self._attached |= first is None or bool(path)
            with port.unrecorded():
                is_new = bool(path) and not (os.path.exists(path) and os.path.getsize(path))
            if is_new:
                return self._refuse(f"made the database {path} with ATTACH or VACUUM INTO")
        elif self._attached and action in self._writes and schema not in (None, "main", "temp", "vacuum_db"):
            return self._refuse(f"wrote to the attached database {schema}")
        return 0

    def _refuse(self, what: str) -> int:
        if (lane := port.here()) is not None:
            # If this raises, SQLite takes it for a refusal.
            lane.refuse_on_replay("file", what, _REMEDY)
        elif (view := view_here()) is not None and view.replaying:
            return int(self._deny)
        return 0


def _open_dbm(real: Callable[..., Any], filename: Any, flag: str = "r", *args: Any) -> Any:
    view, use = view_here(), READ if flag.startswith("r") else READ | UPDATE
    if view is None or (found := view.locate(filename, use)) is None:
        return real(filename, flag, *args)
    # Its files have to be side by side, so a replay gives it stand-ins for them all.
    places = [view.look(found + ending, use | UPDATE * view.replaying) for ending in _DBM_ENDINGS]
    if any(place is not None and os.path.islink(place) for place in places):
        raise PermissionError(f"retape: a replay does not open {os.fsdecode(filename)} through a link")
    with port.unrecorded():
        return real(places[0] or filename, flag, *args)


def _install_sqlite(module: ModuleType) -> None:
    patch(module, "connect")(_connect)


def _install_dbm(module: ModuleType) -> None:
    patch(module, "open")(_open_dbm)


@cache
def install() -> None:
    when_imported("sqlite3.dbapi2", _install_sqlite)
    for name in ("dbm.gnu", "dbm.ndbm"):
        when_imported(name, _install_dbm)
