"""The one-file report: the page, with every resource that it can ask for written into it.

Calls are packed as they are in a store, so a report grows with what was said and not with its square.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from retape.model import effects
from retape.model.frozen import Payload
from retape.store.bundle import StrPath, replacing
from retape.store.pieces import Packer
from retape.store.store import Store
from retape.viewer import page
from retape.viewer.comparison import change, turn_lines
from retape.viewer.library import Library


def route(ids: Sequence[str]) -> str:
    """The page's address for the list of sessions, for one session, or for a comparison of two."""
    if not ids:
        return "#/"
    return "/".join(["#/session" if len(ids) == 1 else "#/compare", *(quote(id, safe="") for id in ids)])


class _Report:
    def __init__(self) -> None:
        self._resources: dict[str, Any] = {}
        self._packer = Packer()
        self._pieces: list[Any] = []

    def add(self, resource: Any, *name: object) -> None:
        self._resources[msgspec.json.encode(name).decode()] = resource

    def add_session(self, library: Library, id: str) -> None:
        session, reading = library.session(id), library.reading(id)
        self.add(session | {"hasParent": False}, "session", id)
        self.add(library.analysis(id), "analysis", id)
        self.add(library.costs([id]), "costs", [id])
        self.add(library.files(id), "files", id)
        self.add(reading.outline, "outline", id)
        for number in range(reading.stretch_count):
            self.add(reading.stretch(number), "stretch", id, number)
        for number in range(reading.page_count):
            self.add(reading.page(number), "page", id, number)
        requests: dict[int | None, Payload] = {}
        for event in reading.events():
            if effects.is_start(event):
                packed, new = self._packer.pack(event.payload)
                self._pieces += new
                self.add(packed, "call", id, event.seq)
                requests[event.seq] = event.payload
            elif event.category == "llm" and "usage" in event.payload:
                self.add(library.cost_of_call(requests.pop(event.caused_by, {}), event), "cost", id, event.seq)
        if session["workflow"]:
            self.add(library.states(id), "states", id)
            for seq, edited in library.folded(reading).edited().items():
                self.add(edited, "state", id, seq)

    def add_comparison(self, library: Library, a: str, b: str) -> None:
        self.add(library.comparison(a, b), "comparison", a, b)
        for number in range(library.comparing(a, b).page_count):
            self.add(library.lines(a, b, number), "lines", a, b, number)

    def write(self, path: StrPath, home: str) -> None:
        with replacing(path) as file:
            file.write(page.render({"home": home, "resources": self._resources, "pieces": self._pieces}, served=False))


def write_report(path: StrPath, library: Library, ids: Sequence[str]) -> None:
    """One session, or two and their comparison."""
    report = _Report()
    for id in ids:
        report.add_session(library, id)
    if len(ids) == 2:
        report.add_comparison(library, *ids)
    report.write(path, route(ids))


def write_what_if_report(
    path: StrPath, summary: Mapping[str, Any], library: Library, pairs: Sequence[tuple[str, str]]
) -> None:
    """`summary` is the report of `fork --all`. Each pair is a session and a fork whose comparison can be opened."""
    report, held = _Report(), list(dict.fromkeys(id for pair in pairs for id in pair))
    for id in held:
        report.add_session(library, id)
    for pair in pairs:
        report.add_comparison(library, *pair)
    report.add(summary, "what-if")
    report.write(path, "#/what-if")


def write_findings_report(path: StrPath, findings: Mapping[str, Any], library: Library, ids: Sequence[str]) -> None:
    """`findings` is the report of `explore`. A trial in one of these sessions leads to the call that it changed."""
    report = _Report()
    for id in ids:
        report.add_session(library, id)
    report.add(findings, "findings")
    report.write(path, "#/findings")


def write_drift_report(path: StrPath, summary: Mapping[str, Any], store: Store | None = None) -> None:
    """`summary` is what summary.json holds. With the store, each side's session can be opened too."""
    report, runtimes, transcripts = _Report(), summary["runtimes"], []
    library = None if store is None else Library(store)
    for number, transcript in enumerate(summary["transcripts"]):
        ids: list[str | None] = [None] * len(runtimes)
        if library is not None and transcript["sessions"]:
            ids = [transcript["sessions"].get(runtime) for runtime in runtimes]
            for id in filter(None, ids):
                report.add_session(library, id)
        shown = ("name", "drift", "first_drift_at_turn", "error", "token_change", "unstable")
        transcripts.append({key: transcript.get(key) for key in shown})
        for turn, cells in enumerate(zip(*(transcript["cells"].get(name, ()) for name in runtimes), strict=True)):
            sides = [
                {"session": id, "seq": cell["seq"], "usage": cell["usage"], "seconds": cell["seconds"]}
                for id, cell in zip(ids, cells, strict=True)
            ]
            first = transcript["differences"][turn]
            difference = first and change(first["path"], first.get("a"), first.get("b"))
            found = {"prompt": cells[0]["prompt"], "difference": difference, "sides": sides}
            report.add(found | {"lines": turn_lines(*cells)}, "turn", number, turn)
    report.add({"runtimes": runtimes, "transcripts": transcripts}, "drift")
    report.write(path, "#/drift")
