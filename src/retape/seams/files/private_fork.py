"""The live part of a fork with `write-back = false`. The program and its tools go on in the replay's scratch folder.

Any number of such forks can run side by side in one working folder. A subprocess cannot be sent there, and is named.
"""

from functools import partial

from retape.engine import port
from retape.engine.port import Port
from retape.model import effects
from retape.seams.files import contents
from retape.seams.files.overlay import mark_of
from retape.seams.files.restoring import Restorer
from retape.seams.files.view import INSIDE, lock

_CHILD = "started a subprocess, which has the real files and not this fork's"
_REMEDY = "What it writes is written for real. Fork with --keep-tools, or in a copy of the folder."


class PrivateFork:
    def __init__(self, main: Port, view: Restorer) -> None:
        self._main, self._view, self._packer = main, view, contents.Packer(main.redactor)
        view.on_child = partial(main.hazard, "file", _CHILD, _REMEDY)
        self._tools = view.stay_for_live_part()
        # A tool can write through a connection that is already open, which only the file shows.
        self._marks: dict[str, object] = {}

    def _databases(self) -> dict[str, object]:
        return {path: mark_of(self._view.overlay.where(path)) for path in self._view.databases}

    def others_will_run(self) -> None:
        with lock, port.within(INSIDE):
            self._marks = self._databases() | self._marks

    def hold_what_tools_wrote(self) -> None:
        """Tools do not run when the fork's own session is replayed."""
        view, versions = self._view, []
        with lock, port.within(INSIDE):
            changed = [path for path, mark in self._databases().items() if mark != self._marks.get(path)]
            for path in dict.fromkeys([*self._tools.written.values(), *changed]):
                copy = contents.read(place := view.overlay.where(path), database=path in view.databases)
                copy = contents.outline(copy.status) if copy.kind == "folder" else copy
                versions.append(self._packer.version(view.names.of(path), place, copy, (view.answers, 0), exact=False))
            self._tools.written, self._marks = {}, {}
        for version in versions:
            self._main.note(effects.HELD, "file", version)
