"""SQLite files. They are read through SQLite, since closing an open database's file any other way drops its locks."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from retape.model.redaction import Redactor
from retape.seams.files.disk import status_of

MAGIC = b"SQLite format 3\0"
# SQLite's own files beside a database.
SIDE_FILES = ("-wal", "-journal", "-shm")
# Where the header says whether there is a write-ahead log. A database in memory cannot have one.
_LOG_FLAGS = slice(18, 20)


class Unreadable(Exception):
    """The database is locked, damaged or encrypted."""


def uri_of(path: str, query: str) -> str:
    from urllib.parse import quote

    return f"file:{quote(os.fsencode(path))}?{query}"


def _connect(name: str, **options: Any) -> Any:
    import sqlite3

    return closing(sqlite3.connect(name, timeout=0, isolation_level=None, **options))


def _loaded(content: bytes) -> Any:
    opened = _connect(":memory:")
    opened.thing.deserialize(content[: _LOG_FLAGS.start] + b"\1\1" + content[_LOG_FLAGS.stop :])
    return opened


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _tables(database: Any) -> list[str]:
    """The tables' names. Virtual tables are left out, since other tables hold their rows."""
    query = "select name from sqlite_master where type = 'table' and rootpage > 0 order by name"
    return [name for (name,) in database.execute(query)]


def read(path: str) -> bytes:
    """What has been committed, as one file. It leaves no trace beside the database."""
    import sqlite3

    in_use = any(status_of(path + ending) for ending in SIDE_FILES)
    try:
        with _connect(uri_of(path, "mode=ro" if in_use else "immutable=1"), uri=True) as database:
            database.execute("begin")
            return bytes(database.serialize()) if database.execute("pragma page_count").fetchone()[0] else b""
    except sqlite3.Error as error:
        raise Unreadable(str(error)) from None


def write(path: str, content: bytes) -> None:
    """Give a database this content, in a way that its open connections see."""
    import sqlite3

    def give_up_if_locked(status: int, *_: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise Unreadable("database is locked")

    try:
        with _loaded(content) as source, _connect(path) as target:
            source.backup(target, progress=give_up_if_locked)
    except sqlite3.Error as error:
        raise Unreadable(str(error)) from None


def rows(content: bytes) -> Iterator[bytes]:
    """A line for each row. Two files with the same rows need not have the same bytes."""
    import sqlite3

    try:
        with _loaded(content) as database:
            database.text_factory = bytes
            query = "select name, sql from sqlite_master where type = 'table' and rootpage > 0 order by name"
            for name, definition in database.execute(query).fetchall():
                yield definition + b"\n"
                for row in database.execute(f"select * from {_quoted(name.decode())}"):
                    yield b"\t".join(cell if type(cell) is bytes else str(cell).encode() for cell in row) + b"\n"
    except sqlite3.Error as error:
        raise Unreadable(str(error)) from None


def redacted(content: bytes, redactor: Redactor) -> bytes:
    """The database with each text redacted as a field of its column's name, and with nothing left of deleted rows."""
    import sqlite3
    import tempfile

    try:
        with _loaded(content) as database, tempfile.TemporaryDirectory() as folder:
            database.create_function("redacted", 2, lambda column, text: redactor.data({column: text}).popitem()[1])
            database.execute("pragma ignore_check_constraints = on")
            triggers = database.execute("select name, sql from sqlite_master where type = 'trigger'").fetchall()
            for name, _ in triggers:
                database.execute(f"drop trigger {_quoted(name)}")
            for table in _tables(database):
                for (name,) in database.execute("select name from pragma_table_info(?)", [table]).fetchall():
                    column = _quoted(name)
                    database.execute(
                        f"update {_quoted(table)} set {column} = redacted(?1, {column})"
                        f" where typeof({column}) = 'text' and {column} != redacted(?1, {column}) collate binary",
                        [name],
                    )
            for _, definition in triggers:
                database.execute(definition)
            # Unlike a plain vacuum, this keeps each row's id.
            database.execute("vacuum into ?", [copy := os.path.join(folder, "copy")])
            with open(copy, "rb") as file:
                clean = file.read()
    except sqlite3.Error as error:
        raise Unreadable(str(error)) from None
    return clean[: _LOG_FLAGS.start] + content[_LOG_FLAGS] + clean[_LOG_FLAGS.stop :]
