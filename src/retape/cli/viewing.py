"""What the commands that serve or write a page share: the sessions and the workflow that the user has named."""

import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from retape.base.settings import read_settings
from retape.base.terminal import say
from retape.cli.options import Source, store_for
from retape.engine.opening import is_bundle_path
from retape.engine.record.late_secrets import for_sharing
from retape.model.errors import InvalidInput
from retape.model.manifest import Session
from retape.store.location import MEMORY, is_url
from retape.store.store import Store, new_id
from retape.viewer.library import Library
from retape.workflow import Workflow


def _workflow(spec: str) -> Workflow[Any]:
    module, _, name = spec.rpartition(":")
    if not module or not name:
        raise InvalidInput(f"--workflow takes MODULE:NAME, such as agent:flow, not {spec!r}")
    folder = ""
    if module.endswith(".py"):
        folder, module = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        raise InvalidInput(f"cannot load the workflow {spec}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Workflow):
        raise InvalidInput(f"{spec} is a {type(found).__name__}, not a Workflow")
    return found


def _own_store(flow: Workflow[Any] | None) -> str | None:
    if flow is None or flow.store is None or flow.store.location == MEMORY:
        return None
    return flow.store.location if is_url(flow.store.location) else os.path.relpath(flow.store.location)


@contextmanager
def library_of(
    sessions: Sequence[str | None], location: str | None, workflow: str | None
) -> Iterator[tuple[Library, list[str]]]:
    """The library, and the ids in it of `sessions`. Bundles are read into a store in memory."""
    settings, flow = read_settings(), _workflow(workflow) if workflow else None
    location = location or _own_store(flow)
    names: dict[str, str] = {}
    with ExitStack() as stack:
        if any(map(is_bundle_path, sessions)):
            sources = [stack.enter_context(Source(name, location, settings)) for name in sessions]
            named = next((source.store for source in sources if source.store is not None), None)
            store = stack.enter_context(Store(MEMORY))
            for source in sources:
                manifest, events = source.load()
                added = store.add(manifest.with_(id=new_id()) if manifest.id in store else manifest, events)
                names[added.id] = source.label
            ids = list(names)
        else:
            named = store = stack.enter_context(store_for(location, settings))
            ids = [store.manifest(name).id for name in sessions]
        # These go into the page and into reports, so a URL goes without its password.
        options = ("--store", named.path if is_url(location) else location) if location and named else ()
        yield Library(store, workflow=flow, ignore=settings.ignore, names=names, options=options), ids


@contextmanager
def scanned_for_secrets(library: Library, ids: Sequence[str]) -> Iterator[None]:
    """For a page that will be shared. If a second scan finds anything, the library reads clean copies meanwhile."""
    home, is_clean = library.store, True
    shared: list[Session] = []
    for id in dict.fromkeys(ids):
        stored = home.load(id)
        session, found = for_sharing(stored, os.environ)
        shared.append(session)
        is_clean &= session is stored
        if found:
            say(found)
    with Store(MEMORY) as copies:
        for session in () if is_clean else shared:
            copies.add(*session)
        library.store = home if is_clean else copies
        try:
            yield
        finally:
            library.store = home
