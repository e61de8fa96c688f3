"""A connection to PostgreSQL: its URL, its settings, how text crosses it, and what its errors mean.

No message holds the password. libpq quotes what it cannot parse, and takes part of a password with a bare `@` or `/`
for the host, so a URL is checked first and a doubtful one is refused without a word of it.
"""

import os
import re
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumperUnknown, TextLoader

from retape.base import permits
from retape.model.errors import Damaged, InvalidInput, RetapeError, StoreError
from retape.store.database import Step

# pytest prints the arguments of the frames in a traceback, and here they may hold the password.
__tracebackhide__ = True

Connection = psycopg.Connection[tuple[Any, ...]]
SCHEMA_NAME = "retape"

# The URL's own parameters come before these. A server that has gone silent is given up after half a minute.
_DEFAULTS = {
    "fallback_application_name": "retape",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
_SECONDS_TO_CONNECT = "5"
# These are set only on a connection that is retape's alone.
_OWN_CONNECTION = {
    # The server likewise gives up on a silent recorder, whose claims then go.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
    "default_transaction_isolation": "read committed",
}
_SETTINGS = {
    # A suspended process must not hold up the others for as long as they will wait.
    "idle_in_transaction_session_timeout": "20s",
    "lock_timeout": "60s",
    "extra_float_digits": "3",
    # Each query has an index that gives its rows in order. Without statistics, as in a new store, it is passed over.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "jit": "off",
}
_REMEDIES = {
    "password": "Give the user and password in the URL, percent-encoded, or in PGPASSWORD or ~/.pgpass.",
    'database "': "Name a database that exists, or make this one with createdb.",
    "permission denied": "Ask for the rights that docs/stores.md lists.",
    "read-only": "Name a store that can be written.",
    "space": "Free some space on the server.",
    "": "Check the URL, and that the server is running.",
}


class Address:
    """A URL that has been checked. `label` is safe to show."""

    def __init__(self, url: str, *, durable: bool) -> None:
        self._parameters = _parsed(url.strip())
        user, host, port, database = (self._parameters.get(name, "") for name in ("user", "host", "port", "dbname"))
        host = f"[{host}]" if ":" in host else host.replace("/", "%2F")
        self.label = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database}"
        self.names_schema = "search_path" in self._parameters.get("options", "")
        self._settings = _SETTINGS | ({"synchronous_commit": "on"} if durable else {})
        if not self.names_schema:
            self._settings["search_path"] = SCHEMA_NAME
        elif only := re.fullmatch(r"-c ?search_path=(\S+)", self._parameters["options"]):
            # A pooler refuses a connection that has options.
            self._settings["search_path"] = only[1]
            del self._parameters["options"]

    def settings(self, *, local: bool) -> Step:
        """If `local`, they last for one transaction."""
        calls = ", ".join([f"set_config(?, ?, {local})"] * len(self._settings))
        return f"SELECT {calls}", [[part for pair in self._settings.items() for part in pair]]

    def connect(self) -> tuple[Connection, bool]:
        """Connect, and say whether it is through a pooler. If so, set nothing, since others would get it too."""
        timeout = os.environ.get("PGCONNECT_TIMEOUT", _SECONDS_TO_CONNECT)
        parameters: dict[str, Any] = {**_DEFAULTS, "connect_timeout": timeout, **self._parameters}
        parameters["client_encoding"] = "UTF8"
        # Parameters are bound by the client, so that all of a write's statements go in one round trip.
        with permits.live_call():
            connection = psycopg.Connection.connect(autocommit=True, cursor_factory=psycopg.ClientCursor, **parameters)
        try:
            connection.prepare_threshold = None
            connection.adapters.register_dumper(str, _TextDumper)
            connection.adapters.register_loader("text", _TextLoader)
            # A pooler makes up the process id that it tells a client as it connects.
            pooled = connection.execute("SELECT pg_backend_pid()").fetchall() != [(connection.info.backend_pid,)]
            if not pooled:
                own = _OWN_CONNECTION | (
                    {"idle_session_timeout": "0"} if connection.info.server_version >= 140000 else {}
                )
                sql, [values] = self.settings(local=False)
                sets = (f"SET {name} = '{value}'" for name, value in own.items())
                connection.execute(";".join([*sets, sql.replace("?", "%s")]), values)
        except BaseException:
            connection.close()
            raise
        return connection, pooled

    def explain(self, error: psycopg.Error) -> RetapeError:
        cause = (error.diag.message_primary or str(error)).partition("\n")[0]
        cause = re.sub(r"^.*(?:failed:|FATAL:) +", "", cause).rstrip(".")
        if isinstance(error, psycopg.errors.DuplicateTable):
            remedy = "Name an empty schema in the URL's search_path."
            return InvalidInput(f"{self.label} holds another program's tables: {cause}. {remedy}")
        # A missing table or column, text that is not UTF-8, and the server's own finding of damage.
        if error.sqlstate in ("42P01", "42703", "22021", "XX001", "XX002"):
            return Damaged(f"{self.label} is damaged, or is not a retape store ({cause}). Restore it from a backup.")
        remedy = next(remedy for sign, remedy in _REMEDIES.items() if sign in cause)
        return StoreError(f"cannot use the store {self.label}: {cause}. {remedy}")


def _parsed(url: str) -> dict[str, str]:
    # An `@` ends the user and password, or is in the query. Anywhere else, libpq and the writer would disagree.
    shape = re.fullmatch(r"postgres(?:ql)?://(?:([^@/]*)@)?[^@?]*(?:\?.*)?", url)
    try:
        if shape and not re.search(r"\?.*password=", shape[1] or "") and url.isprintable():
            parameters = {name: str(value) for name, value in conninfo_to_dict(url).items()}
            if re.fullmatch(r"[0-9,]*", parameters.get("port", "")):
                return parameters
    except (psycopg.Error, UnicodeError):
        pass
    raise InvalidInput(
        "the store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with "
        "libpq's names, and with %40 for @, %2F for /, %26 for & and %25 for % in the password."
    )


# PostgreSQL's text cannot hold NUL. This spelling keeps the order of texts, and their prefixes.


class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\1", "\1\2").replace("\0", "\1\1"))


class _TextLoader(TextLoader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\1\1", "\0").replace("\1\2", "\1")
