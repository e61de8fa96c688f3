"""Opens stores, and makes the manifest of a new session."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

from retape.base import machine
from retape.base.settings import Settings
from retape.engine.runtime.lanes import unrecorded
from retape.engine.runtime.outcome import Outcome
from retape.model import store_passwords
from retape.model.errors import InvalidInput, StoreError
from retape.model.excerpt import in_full, value_of
from retape.model.frozen import encode, printable
from retape.model.manifest import Capture, Manifest
from retape.model.redaction import Redactor
from retape.store.location import is_url
from retape.store.store import Store, new_id

_LONGEST_TAG = 200


def open_store(location: str, settings: Settings, *, create: bool = True) -> Store:
    __tracebackhide__ = True  # pytest would print the location, with its password.
    if not is_url(location):
        return Store(location, durable=settings.durable, create=create)
    scheme, found, _ = location.strip().partition("://")
    if found and scheme.isalnum() and scheme not in ("postgresql", "postgres"):
        raise InvalidInput(f"a store is the path of a SQLite file or a postgresql:// URL, not a {scheme}:// URL")
    with unrecorded():
        store_passwords.remember(location, os.environ.get("PGPASSWORD", ""))
        try:
            from retape.store.postgres_database import PostgresDatabase
        except ImportError as error:
            cause, remedy = str(error).partition("\n")[0], "In retape's folder, run: pip install '.[postgres]'"
            raise InvalidInput(f"a PostgreSQL store needs psycopg ({cause}). {remedy}") from None
        return Store(PostgresDatabase(location, durable=settings.durable, create=create, unseen=unrecorded))


def is_bundle_path(session: str | None) -> bool:
    """A session's name may also be a file's, as `agent.py` can be, so a bundle is known by its name or its content."""
    if session is None:
        return False
    if session.endswith((".jsonl", ".zst")):
        return True
    from retape.store.bundle import is_bundle

    return os.path.isfile(session) and is_bundle(session)


def new_manifest(
    settings: Settings,
    *,
    id: str | None = None,
    name: str | None = None,
    notes: str = "",
    agent: str | None = None,
    command: Sequence[str] = (),
    files: bool | Literal["changed"] = False,
    proxy: bool = False,
) -> Manifest:
    redactor = Redactor(settings.redaction)
    redactor.learn_environment(os.environ)
    if isinstance(files, str) and files != "changed":
        raise InvalidInput(f"files is False, 'changed' or True, not {files!r}")
    capture = Capture(
        tools=settings.tools,
        pass_through=settings.pass_through,
        files=bool(files) and files != "changed",
        changed_files=bool(files) and not proxy,
        proxy=proxy,
        by_content=proxy,
    )
    return Manifest(
        id=id or new_id(),
        name=printable(name) if name else None,
        notes=redactor.text(printable(notes)),
        agent=agent and printable(agent),
        command=tuple(redactor.command(command)),
        started=machine.wall(),
        environment=machine.environment(),
        capture=capture,
        redaction=settings.redaction,
        tags=as_tags(dict(tag.split("=", 1) for tag in settings.tags), redactor) | trace_tag(),
    )


def trace_tag() -> dict[str, str]:
    """The id of the current OpenTelemetry trace, if there is one."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    trace = current and current().get_span_context().trace_id
    return {"trace_id": f"{trace:032x}"} if trace else {}


def as_tags(given: Mapping[str, object], redactor: Redactor) -> dict[str, str]:
    """Tags as a manifest holds them: short, redacted text."""
    tags = redactor.data({printable(key): printable(str(value)) for key, value in given.items()})
    return {key[:_LONGEST_TAG]: value[:_LONGEST_TAG] for key, value in tags.items()}


def log_replay(store: Store, outcome: Outcome) -> None:
    """A store that can only be read can still be replayed."""
    if outcome.replayed is not None:
        kept = ("code", "seq", "type", "path", "location", "detail", "excerpt")
        found = [{key: getattr(one, key) for key in kept} for one in outcome.divergences[:20]]
        # Later divergences mostly follow from the first, and every replay adds to the log.
        for logged, one in zip(found[:3], outcome.divergences, strict=False):
            if one.excerpt is not None:
                sides = map(value_of, (one.expected, one.observed), one.excerpt)
                logged["whole"] = [printable(text) for text in in_full(*sides)]
        with suppress(StoreError):
            store.log(outcome.replayed.id, "diverged" if found else "replayed", encode(found).decode() if found else "")
