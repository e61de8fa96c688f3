"""The resources that the page asks for, made from a store. Nothing here changes a session.

A resource is named by a method of Library and its arguments, such as `["page", "3fa8", 2]`.
"""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from threading import Lock
from typing import Any

import msgspec

from retape.analysis.analyzer import Analysis, Analyzer
from retape.analysis.cost import cost_of
from retape.base.settings import read_settings
from retape.engine.opening import is_bundle_path
from retape.launch.entries import NoCommand, program_of
from retape.model import effects
from retape.model.errors import InvalidInput
from retape.model.event import Event
from retape.model.frozen import Payload
from retape.model.manifest import Manifest
from retape.store.reading import Absent
from retape.store.store import Store
from retape.viewer import files, listing
from retape.viewer.comparison import Comparison, Line
from retape.viewer.outline import Outline
from retape.viewer.reading import PAGE, Reading, Stretch
from retape.viewer.states import States
from retape.viewer.words import marked
from retape.wire.prices import Prices, charge_of
from retape.workflow import Workflow

SESSIONS_IN_PAGE = 50
_TAGS_OFFERED = 100
_KEPT = 4
_COSTS_KEPT = 10_000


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
        self.folded = lru_cache(_KEPT)(self._fold)
        self._cost = lru_cache(_COSTS_KEPT)(self._price)
        self._prices = Prices()
        # A search indexes the sessions that are new, and the next would otherwise do so again meanwhile.
        self._searching = Lock()
        self.comparing = lru_cache(_KEPT)(self._compare)

    def _read(self, id: str, count: int) -> Reading:
        return Reading(self.store, self.store.manifest(id).with_(event_count=count))

    def _fold(self, reading: Reading) -> States:
        if self._workflow is None:
            raise InvalidInput("no workflow was named. Add --workflow MODULE:NAME.")
        return States(self._workflow, reading.events(), reading.manifest.redaction)

    def _price(self, id: str, count: int) -> float | None:
        return cost_of(self.store, self.store.manifest(id), self._prices)

    def _compare(self, a: str, b: str) -> Comparison:
        return Comparison(self.store.load(a), self.store.load(b), self._ignore)

    def reading(self, id: str) -> Reading:
        if id not in self._counts:
            self._counts[id] = self.store.manifest(id).event_count
        return self._reading(id, self._counts[id])

    def cost_of_call(self, request: Payload, end: Event) -> float | None:
        charge = charge_of(request, end.payload, end.timestamp)
        return None if charge is None else self._prices.of(charge)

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

    def _commands(self, manifest: Manifest) -> dict[str, str]:
        """What names the session in a command, what has to be typed at its end, and a warning about that."""
        name, typed, warning = self._names.get(manifest.id, manifest.id), [], ""
        try:
            program_of(manifest, read_settings(), (), bundle=is_bundle_path(name))
        except InvalidInput as error:
            typed = ["--", *manifest.command] if isinstance(error, NoCommand) else ["--entry", manifest.entry or ""]
            warning = "What these run came from a file. Read it before you run it."
            # A terminal obeys a control character even inside quotes.
            if len(typed) == 1 or not "".join(typed).isprintable():
                typed, warning = ["--", "python", "agent.py"], "Put your program's command after the --."
        return {"target": shlex.join([name, *self._options]), "typed": shlex.join(typed), "warning": warning}

    # Resources

    def sessions(self, search: str, status: str, model: str, number: int, tag: str = "") -> dict[str, Any]:
        """Newest first, with forks under their parent. A manifest that cannot be read hides no other."""
        scanned = [each for _, each in self.store.scan()][::-1]
        every = [each for each in scanned if isinstance(each, Manifest)]
        chosen = [
            each
            for each in every
            if (not model or model in each.models)
            and (not tag or tag in listing.tags_of(each))
            and (not status or status == self._status(each))
        ]
        with self._searching:
            found = {each.id: each for each in listing.fitting(self.store, chosen, search)}
        listed = listing.families(found)[number * SESSIONS_IN_PAGE : (number + 1) * SESSIONS_IN_PAGE]
        tags = Counter(tag for each in every for tag in listing.tags_of(each))
        return {
            "store": self.store.path,
            "total": len(scanned),
            "unreadable": [str(each) for each in scanned if not isinstance(each, Manifest)][:SESSIONS_IN_PAGE],
            "found": len(found),
            "pageSize": SESSIONS_IN_PAGE,
            "models": sorted({name for each in every for name in each.models}),
            "tags": sorted(tag for tag, _ in tags.most_common(_TAGS_OFFERED)),
            "rows": [{"manifest": each, "status": self._status(each), "depth": depth} for each, depth in listed],
        }

    def costs(self, ids: list[str]) -> list[float | None]:
        """None where it is unknown, or the session has gone."""
        return [self._cost(id, self.store.manifest(id).event_count) if id in self.store else None for id in ids]

    def session(self, name: str) -> dict[str, Any]:
        manifest = self.store.manifest(name)
        self._counts[manifest.id] = manifest.event_count
        reading = self.reading(manifest.id)
        return {
            "manifest": manifest,
            "status": self._status(manifest),
            "divergences": list(map(_with_marks, self._divergences(manifest))),
            "pageSize": PAGE,
            "stretches": reading.stretch_count,
            "lastStep": reading.last_step(),
            "commands": self._commands(manifest),
            "workflow": self._workflow and self._workflow.name,
            "hasParent": manifest.parent in self.store,
        }

    def outline(self, id: str) -> Outline:
        return self.reading(id).outline

    def stretch(self, id: str, number: int) -> Stretch:
        return self.reading(id).stretch(number)

    def page(self, id: str, number: int) -> dict[str, Any]:
        return self.reading(id).page(number)

    def call(self, id: str, seq: int) -> Payload:
        return self.reading(id).event(seq).payload

    def cost(self, id: str, seq: int) -> float | None:
        """Of the model call that ends at this event."""
        end = self.reading(id).event(seq)
        request = self.call(id, end.caused_by) if effects.is_effect(end) and end.caused_by is not None else {}
        return self.cost_of_call(request, end)

    def files(self, id: str) -> list[dict[str, Any]]:
        count = self.reading(id).manifest.event_count
        return files.files_of(event for event in self.store.events(id, types=files.TYPES) if event.seq < count)

    def analysis(self, id: str) -> Analysis:
        analyzer = Analyzer(slow=0)
        analyzer.add(id, self.reading(id).events())
        return analyzer.result()

    def states(self, id: str) -> list[int]:
        return self.folded(self.reading(id)).seqs

    def state(self, id: str, seq: int) -> dict[str, Any]:
        return self.folded(self.reading(id)).at(seq)

    def comparison(self, a: str, b: str) -> dict[str, Any]:
        return self.comparing(self.store.manifest(a).id, self.store.manifest(b).id).summary

    def lines(self, a: str, b: str, number: int) -> list[Line]:
        return self.comparing(a, b).page(number)


def _with_marks(found: dict[str, Any]) -> dict[str, Any]:
    """A divergence whose two `sides` have their changed words marked. The log has them whole, or else excerpts."""
    match found.pop("whole", None) or found.get("excerpt"):
        case [str(old), str(new)]:
            return found | {"sides": marked(old, new)}
    return found | {"sides": None}
