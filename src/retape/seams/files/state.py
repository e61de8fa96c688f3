"""What the run changed, the session holds; what it only read is read again. This connects that rule to a run.

A live run's view is a `Holder`, and a replay's a `Restorer`. A fork has the one after the other.
"""

import os
from typing import TYPE_CHECKING, Any

import msgspec

from retape.base import boot
from retape.engine import port
from retape.engine.port import Effect, Local, Outcome, Port
from retape.model import effects, folders
from retape.model.held import Version
from retape.seams.files import disk
from retape.seams.files.holding import Holder
from retape.seams.files.names import Names
from retape.seams.files.view import INSIDE, View, lock

if TYPE_CHECKING:
    from retape.seams.files.private_fork import PrivateFork
    from retape.seams.files.write_back import WriteBack

_OTHERS = (effects.TOOL, effects.PROCESS)
# The view of the run that covers the whole process, for code that is in no lane.
_whole_process: View | None = None


class Files(Local):
    def __init__(self, main: Port) -> None:
        super().__init__(main)
        self.view: View | None = None
        self._tools: set[Effect] = set()
        self._write_back: WriteBack | None = None
        self._outlasts_run = False
        self._private: PrivateFork | None = None

    def begin(self, scratch: str | None) -> None:
        """`scratch` is a folder that the command removes once the process has ended. A block has none."""
        main, names = self.main, Names()
        self._outlasts_run = scratch is not None
        main.watch_effects(self._before, self._after)
        if not main.replaying:
            return self._show(Holder(main, names))
        from retape.seams.files.restoring import Restorer
        from retape.seams.files.write_back import WriteBack

        if scratch is not None:
            os.putenv(boot.SCRATCH_VARIABLE, scratch)
        os.mkdir(scratch := scratch or os.path.join(names.temp, f"retape-{os.urandom(8).hex()}"), 0o700)
        versions = (msgspec.convert(event.payload, Version) for event in main.recorded(effects.HELD))
        restorer = Restorer(names, scratch, versions, trusted=main.trusted, everything=main.manifest.capture.files)
        # A model's reply may spell a path in pieces, which are only put together by the program.
        recorded = folders.roles(main.manifest.environment.paths) if main.manifest.format_version > 1 else {}
        gone = sorted((folder for folder in recorded if not disk.status_of(folder)), key=len, reverse=True)
        restorer.gone = {folder: main.in_todays_folders(folder) for folder in gone}
        self._write_back = WriteBack(main, restorer)
        return self._show(restorer)

    def _show(self, view: View | None) -> None:
        self.view = view
        if self._outlasts_run:
            cover_process(view)

    def _before(self, effect: Effect, starting: bool) -> None:
        if isinstance(holder := self.view, Holder):
            self._tools = {tool for tool in self._tools if not tool.ended}
            spawning = starting and effect.family is effects.PROCESS
            busy = bool(self._tools - {effect}) or (spawning and disk.has_children())
            holder.program_pauses(for_others=effect.family in _OTHERS, others_busy=busy)
            if spawning:
                holder.child_will_start()
            if effect.family is effects.TOOL:
                self._tools.add(effect)
        elif self._private is not None and effect.family in _OTHERS:
            self._private.others_will_run()

    def _after(self, effect: Effect) -> None:
        if effect.family in _OTHERS and self.view is not None:
            if (count := self.main.answers_of_others()) is not None and self._write_back is not None:
                # A fault's answer brings no version, and one that overtakes others brings theirs too.
                self._write_back.restorer.answers = count - 1
            self.view.others_answered()
            if self._private is not None:
                self._private.hold_what_tools_wrote()

    def went_live(self, shared: int) -> None:
        if self._write_back is None:
            return
        restorer = self._write_back.restorer
        with lock, port.within(INSIDE):
            inherited, stays = {*restorer.restored, *restorer.written}, not self.main.settings.write_back
            for event in self.main.recorded(effects.HELD):
                name, (answers, _) = event.payload["path"], event.payload.get("moment", (0, 0))
                if event.seq < shared:
                    inherited.add(name)
                elif (stays or name in restorer.restored) and answers <= restorer.answers:
                    self.main.note(effects.HELD, "file", event.payload)
            if stays:
                from retape.seams.files.private_fork import PrivateFork

                self._private = PrivateFork(self.main, restorer)
                return
            still_open = self._write_back.go_live()
            self._show(holder := Holder(self.main, restorer.names, inherited, restorer.answers))
            holder.carry_on(restorer.read, restorer.written.values(), still_open)

    def finish(self) -> None:
        if isinstance(holder := self.view, Holder):
            self._show(None)
            if self._write_back is not None:
                self._write_back.publish(holder.still_open, live=True)
            holder.finish()
        elif self._write_back is not None and self._private is not None:
            self._private = None
            with lock, port.within(INSIDE):
                self._write_back.conclude_live()

    def judged(self, outcome: Outcome) -> None:
        # A fork may have gone live only as it ended.
        self.finish()
        if (write_back := self._write_back) is None:
            return
        with lock, port.within(INSIDE):
            if self.main.replaying:
                write_back.conclude(outcome)
            outcome.remarks += write_back.remarks
            if not self._outlasts_run:
                self.view = None
                write_back.restorer.overlay.leave(write_back.restorer.names.root)
                write_back.restorer.overlay.discard()


def cover_process(view: View | None) -> None:
    global _whole_process
    _whole_process = view


def view_here() -> View | None:
    """The view of the calling code, which is the program or one of its tools. None if no files are held."""
    where: Any = port.place()
    if type(where) is port.LibraryThread:
        where = where.parent
    elif isinstance(where, port.Unrecorded):
        view = (lane := port.owner()) and lane.local(Files).view
        return view.for_tools if view else None
    view = (where and where.local(Files).view) or _whole_process
    # A forked child keeps a replay's view, but has no session to add to.
    return None if isinstance(view, Holder) and view.status.closed else view
