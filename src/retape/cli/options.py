"""The options that several commands share, and the session that they name."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import click

from retape.base.settings import Settings, read_settings
from retape.engine import opening
from retape.model.errors import InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.manifest import Manifest, Session
from retape.model.trials import Variation, read_fault
from retape.store.store import Store


def examples(lines: Sequence[str]) -> str:
    """The end of a command's help. Click leaves a paragraph that begins with a backspace as it is."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def complete_session(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    with suppress(RetapeError), store_for(context.params.get("store")) as store:
        labels = (label for manifest in store.sessions(limit=200) for label in (manifest.name, manifest.id))
        return [label for label in dict.fromkeys(labels) if label and label.startswith(incomplete)]
    return []


session_or_latest = click.argument("session", required=False, shell_complete=complete_session)
store_option = click.option(
    "--store", metavar="PATH|URL", help="The store. Default: RETAPE_STORE, or .retape/store.db."
)
json_option = click.option("--json", is_flag=True, help="Print JSON.")
name_option = click.option("--name", metavar="N", help="A name to find the session by.")
pass_through_option = click.option(
    "--pass-through", multiple=True, metavar="NAME", help="A host, tool or program that is always live. Repeatable."
)
trust_option = click.option(
    "--trust", is_flag=True, help="Let a bundle or an imported session pass calls through, and have code loaded."
)
no_seal_option = click.option(
    "--no-seal", is_flag=True, help="Do not have the kernel refuse connections. Python's own are still guarded."
)
entry_option = click.option(
    "--entry",
    "entries",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="The entry to import, for a call of one that came from a file or another machine.",
)
fault_option = click.option("--fault", metavar="KIND@SEQ", help="Make this call fail, as a trial of `explore` does.")
order_option = click.option(
    "--order", type=click.IntRange(0, 2**53), metavar="SEED", help="End calls in this order, as such a trial does."
)
upstream_option = click.option(
    "--upstream", multiple=True, metavar="VARIABLE[=URL]", help="Another base URL for the proxy to serve. Repeatable."
)


def variation_from(fault: str | None, order: int | None) -> Variation | None:
    if fault is not None and order is not None:
        raise InvalidInput("a trial has --fault or --order, not both")
    return read_fault(fault) if fault is not None else None if order is None else Variation(order=order)


class WithCommand(click.Command):
    """Keeps what follows `--` apart from the arguments, and passes it as `typed`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["typed"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*filter(None, super().collect_usage_pieces(ctx)), "[-- COMMAND...]"]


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
