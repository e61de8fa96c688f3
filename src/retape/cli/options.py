"""The options that several commands share, and the session that they name."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from retape.engine import opening
from retape.engine.settings import Settings, read_settings
from retape.model.errors import RetapeError
from retape.model.event import Event
from retape.model.manifest import Manifest, Session
from retape.store.sqlite import Store


def _sessions(incomplete: str) -> list[str]:
    with suppress(RetapeError), store_for(None) as store:
        labels = (label for manifest in store.sessions(limit=200) for label in (manifest.name, manifest.id))
        return [label for label in dict.fromkeys(labels) if label and label.startswith(incomplete)]
    return []


def session_argument(metavar: str = "SESSION", help: str = "An id or its start, a name, or a bundle's path.") -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=_sessions, show_default=False)


SessionOrLatest = Annotated[
    str | None, session_argument("[SESSION]", "An id or its start, a name, or a bundle's path. Default: the latest.")
]
StoreOption = Annotated[
    str | None, typer.Option("--store", metavar="PATH", help="The store. Default: RETAPE_STORE, or .retape/store.db.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NameOption = Annotated[str | None, typer.Option("--name", metavar="N", help="A name to find the session by.")]
PassThroughOption = Annotated[
    list[str] | None,
    typer.Option("--pass-through", metavar="NAME", help="A host, tool or program that is always live. Repeatable."),
]


UpstreamOption = Annotated[
    list[str] | None,
    typer.Option(
        "--upstream", metavar="VARIABLE[=URL]", help="Another base-URL variable to point at the proxy. Repeatable."
    ),
]


class WithCommand(TyperCommand):
    """Keeps what follows `--` apart from the arguments, in `context.obj`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.obj = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def store_for(path: str | None, settings: Settings | None = None, *, create: bool = False) -> Store:
    settings = settings or read_settings()
    return opening.open_store(settings.store_path(path), settings, create=create)


class Source:
    """A session that the user has named: in a store, or in a bundle."""

    def __init__(self, name: str | None, store: str | None, settings: Settings | None = None) -> None:
        self.bundle: str | None = None
        self.store: Store | None = None
        self._session: Session | None = None
        self.manifest: Manifest
        if name is not None and opening.is_bundle_path(name):
            from retape.store.bundle import read_bundle

            self.bundle, self._session = os.path.abspath(name), read_bundle(name)
            self.manifest, self.label = self._session.manifest, name
        else:
            self.store = store_for(store, settings)
            self.manifest = self.store.manifest(name)
            self.label = name or self.manifest.label

    def load(self) -> Session:
        """All of it, verified."""
        if self._session is None:
            assert self.store is not None
            self._session = self.store.load(self.manifest.id)
        return self._session

    def verify(self) -> None:
        if self.store is not None:
            self.store.verify(self.manifest.id)

    def events(self) -> Iterator[Event]:
        return iter(self.load().events) if self.store is None else self.store.events(self.manifest.id)

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        if self.store is not None:
            self.store.close()
