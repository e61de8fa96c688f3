"""The resources that the page asks for, made from a store. Nothing here writes to it.

A resource is named by a method of Library and its arguments, such as `["page", "3fa8", 2]`.
"""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from retape.analysis.analyzer import Analysis, Analyzer
from retape.model.errors import InvalidInput
from retape.model.frozen import Payload
from retape.model.manifest import Manifest
from retape.store.reading import Absent
from retape.store.store import Store
from retape.viewer.comparison import Comparison, Line
from retape.viewer.reading import PAGE, Reading, Stretch
from retape.viewer.states import States
from retape.workflow import Workflow

SESSIONS_IN_PAGE = 50
_KEPT = 4


class Library:
    """`names` says what to call a session in a command, if not its id. `options` go after it, as `--store` does."""

    def __init__(
        self,
        store: Store,
        *,
        workflow: Workflow[Any] | None = None,
        ignore: Sequence[str] = (),
        names: Mapping[str, str] | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self.store = store
        self._workflow = workflow
        self._ignore = ignore
        self._names = names or {}
        self._options = options
        # A session that is being recorded stays as it was when the page opened it.
        self._counts: dict[str, int] = {}
        self._reading = lru_cache(_KEPT)(self._read)
        self._states = lru_cache(_KEPT)(self._fold)
        self.comparing = lru_cache(_KEPT)(self._compare)

    def _read(self, id: str, count: int) -> Reading:
        return Reading(self.store, self.store.manifest(id).with_(event_count=count))

    def _fold(self, reading: Reading) -> States:
        if self._workflow is None:
            raise InvalidInput("no workflow was named. Add --workflow MODULE:NAME.")
        return States(self._workflow, reading.events())

    def _compare(self, a: str, b: str) -> Comparison:
        return Comparison(self.store.load(a), self.store.load(b), self._ignore)

    def reading(self, id: str) -> Reading:
        if id not in self._counts:
            self._counts[id] = self.store.manifest(id).event_count
        return self._reading(id, self._counts[id])

    def _divergences(self, manifest: Manifest) -> list[Any]:
        """Those of the latest replay."""
        try:
            log = self.store.lifecycle(manifest.id) if manifest.replay_count else []
        except Absent:
            # Somebody has pruned it since it was listed.
            return []
        last = next((entry for entry in reversed(log) if entry.action in ("replayed", "diverged")), None)
        if last is None or last.action == "replayed":
            return []
        try:
            return msgspec.json.decode(last.detail, type=list[dict[str, Any]])
        except msgspec.DecodeError:
            # Any program may write to the log, in its own words.
            return [{"detail": last.detail}]

    def _status(self, manifest: Manifest) -> str:
        if self._divergences(manifest):
            return "diverged"
        return "error" if manifest.state == "complete" and (manifest.exit_code or manifest.error) else manifest.state

    # Resources

    def sessions(self, search: str, status: str, model: str, number: int) -> dict[str, Any]:
        """Newest first, with forks under their parent. A manifest that cannot be read hides no other."""
        scanned = [each for _, each in self.store.scan()][::-1]
        every, words = [each for each in scanned if isinstance(each, Manifest)], search.casefold().split()
        found = {
            each.id: each
            for each in every
            if all(word in _searched(each) for word in words)
            and (not model or model in each.models)
            and (not status or status == self._status(each))
        }
        listed = _families(found)[number * SESSIONS_IN_PAGE : (number + 1) * SESSIONS_IN_PAGE]
        return {
            "store": self.store.path,
            "total": len(scanned),
            "unreadable": [str(each) for each in scanned if not isinstance(each, Manifest)][:SESSIONS_IN_PAGE],
            "found": len(found),
            "pageSize": SESSIONS_IN_PAGE,
            "models": sorted({name for each in every for name in each.models}),
            "rows": [{"manifest": each, "status": self._status(each), "depth": depth} for each, depth in listed],
        }

    def session(self, name: str) -> dict[str, Any]:
        manifest = self.store.manifest(name)
        self._counts[manifest.id] = manifest.event_count
        reading = self.reading(manifest.id)
        return {
            "manifest": manifest,
            "status": self._status(manifest),
            "divergences": self._divergences(manifest),
            "pageSize": PAGE,
            "stretches": reading.stretch_count,
            "lastStep": reading.last_step(),
            "target": shlex.join([self._names.get(manifest.id, manifest.id), *self._options]),
            "workflow": self._workflow and self._workflow.name,
            "hasParent": manifest.parent in self.store,
        }

    def stretch(self, id: str, number: int) -> Stretch:
        return self.reading(id).stretch(number)

    def page(self, id: str, number: int) -> dict[str, Any]:
        return self.reading(id).page(number)

    def call(self, id: str, seq: int) -> Payload:
        return self.reading(id).call(seq)

    def analysis(self, id: str) -> Analysis:
        analyzer = Analyzer(slow=0)
        analyzer.add(id, self.reading(id).events())
        return analyzer.result()

    def states(self, id: str) -> list[int]:
        return self._states(self.reading(id)).seqs

    def state(self, id: str, seq: int) -> dict[str, Any]:
        return self._states(self.reading(id)).at(seq)

    def comparison(self, a: str, b: str) -> dict[str, Any]:
        return self.comparing(self.store.manifest(a).id, self.store.manifest(b).id).summary

    def lines(self, a: str, b: str, number: int) -> list[Line]:
        return self.comparing(a, b).page(number)


def _searched(manifest: Manifest) -> str:
    facts = (manifest.id, manifest.name, manifest.notes, manifest.agent, manifest.source, manifest.error)
    return " ".join(filter(None, (*facts, *manifest.models, *manifest.command))).casefold()


def _families(found: Mapping[str, Manifest]) -> list[tuple[Manifest, int]]:
    """Each session with its depth. A family comes where its newest member would."""
    places = {id: place for place, id in enumerate(found)}
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    newest = dict(places)
    for id, manifest in found.items():
        # Only an older session counts as a parent, so that imported manifests cannot make a cycle.
        parent = manifest.parent if places.get(manifest.parent or "", -1) > places[id] else None
        children[parent].append(id)
        if parent is not None:
            newest[parent] = min(newest[parent], newest[id])
    listed, stack = [], [(id, 0) for id in sorted(children[None], key=newest.__getitem__, reverse=True)]
    while stack:
        id, depth = stack.pop()
        listed.append((found[id], depth))
        stack += ((child, depth + 1) for child in children[id])
    return listed
