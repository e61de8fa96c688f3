"""What the `retape_session` fixture gives."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import pytest

from retape.api import blocks
from retape.engine.port import Port
from retape.engine.replay.fork import Fork
from retape.engine.replay.run import Replay
from retape.engine.run import Run
from retape.engine.runtime import lanes
from retape.entries.again import call_again
from retape.model import effects
from retape.model.event import Event
from retape.model.manifest import Manifest
from retape.pytest_plugin.places import bundle_of
from retape.store.bundle import read_bundle
from retape.store.store import Store


class SessionSoFar:
    """`store` is where the test is being recorded, unless it is a replay."""

    def __init__(self, block: blocks.Block, run: Run, store: Store | None, item: pytest.Item) -> None:
        self._item = item
        self._block = block
        self._run = run
        self._store = store

    @property
    def manifest(self) -> Manifest:
        return self._block.manifest

    @property
    def events(self) -> Sequence[Event]:
        """While recording, the events so far. On replay, the bundle's."""
        run = self._run
        if isinstance(run, Fork) and run.replaying:
            # The test may be about to leave out the rest.
            due = run.replayer.order.head
            return run.index.events[: due.seq if due else None]
        if isinstance(run, Replay) and not isinstance(run, Fork):
            return run.index.events
        assert self._store is not None
        with lanes.unrecorded():
            self._run.commits.commit()
            return list(self._store.events(self.manifest.id))

    def call_entry(self, entry: str, *, folder: str = ".") -> Any:
        """Import `module:function`, and call it with the arguments in the test's bundle. Returns what it did.

        The module is also looked for in `folder`, under pytest's root and under the folder that pytest was run in.
        """
        __tracebackhide__ = True
        main, config = Port.main(self._run), self._item.config
        with lanes.unrecorded():
            events = (
                self._run.index.events if isinstance(self._run, Replay) else read_bundle(bundle_of(self._item)).events
            )
            folders = (str(root / folder) for root in (config.rootpath, config.invocation_params.dir))
            sys.path += [one for one in folders if one not in sys.path]
        if not main.replaying:
            with self._run.gate.lock, lanes.unrecorded():
                self._run.commits.journal.describe(entry=entry)
            # The new bundle needs the variables that the module reads as it is imported.
            for event in events:
                if event.type == effects.ENVIRONMENT:
                    os.environ.get(event.payload["name"])
        return call_again(main, entry, events)
