"""While recording: notices which paths the run changes, and has the session hold them as the program saw them.

The program's own writes happen again on replay, so of those only the state before is held. A change by anyone else,
which is to say a tool or a child, is found when the program next looks at the path, and both states are held.
A file that was only read is copied only when something is about to run that might change it.
"""

import os
from bisect import bisect_left
from collections.abc import Iterable
from stat import S_ISREG
from typing import Any

import msgspec

from retape.base import machine, system
from retape.engine.port import Port
from retape.model import effects, held
from retape.model.held import START, Kind, Left, Moment
from retape.seams.callers import called_by_user
from retape.seams.files import contents, databases, disk
from retape.seams.files.contents import Copy
from retape.seams.files.disk import CHECK, CREATE, READ, REPLACE, UPDATE, WRITES, kind_of, parent_of, status_of
from retape.seams.files.names import Names, is_code, is_installed, is_logging, is_system
from retape.seams.files.view import View, lock, locked

_REMEDY = "A replay reads the real one, as it is then. Move its use into a function marked @retape.tool."
_NO_COPY = "it changed before a copy was made"


class _Seen(msgspec.Struct, gc=False):
    """What is known of one path. There is one for each file that is read, so it is cheap to make and to keep."""

    status: os.stat_result | None = None
    # Differs once the path has changed.
    mark: object = None
    # When the program last looked, and since when the path has been as it is, bar the program's own changes.
    looked: Moment = START
    since: Moment = START
    # What was there at `since`, until that is held or is of no more use.
    copy: Copy | None = None
    held: Copy | None = None
    read: bool = False
    logged: bool = False
    # The program has changed it: since `since`, before its latest call, and at any time.
    written: bool = False
    was_written: bool = False
    ever_written: bool = False
    # Someone else has changed it: since the last look, and at any time.
    stale: bool = False
    by_others: bool = False


class Holder(View):
    def __init__(self, port: Port, names: Names, inherited: Iterable[str] = (), answers: int = 0) -> None:
        """A fork has `inherited` the names of the paths that its replayed part held or wrote."""
        super().__init__(names, everything=port.manifest.capture.files and port.manifest.capture.changed_files)
        self.status = port.status
        self.for_tools = ToolsView(self)
        # In a fork, the databases that are still open in the scratch folder, and where.
        self.still_open: dict[str, str] = {}
        self._port = port
        self._packer = contents.Packer(port.redactor)
        self._inherited = set(inherited)
        self._seen: dict[str, _Seen] = {}
        self._began = machine.wall_ns()
        # When each answer of a tool or a child came.
        self._answers = [0] * answers
        self._others_ran = self._children = False
        self._arrived: dict[str, bool] = {}
        self._by_tools: set[str] = set()
        self._uncopied: list[str] = []
        self._room_for_copies = held.MOST_BYTES
        # The program's own: changed since others last ran, still open, and opened to change but not yet changed.
        self._recent: set[str] = set()
        self._open: set[str] = set()
        self._unsure: set[str] = set()
        self._databases: set[str] = set()
        # Files that the program has opened to read, by their device and inode.
        self._readers: dict[tuple[int, int], str] = {}
        self._written_earlier: list[str] = []

    # What the program does

    def reads_plainly(self, asked: Any) -> bool:
        if (path := self._plain_path(asked)) is None or is_installed(path) or self._has_children():
            return False
        with lock:
            if path in self._seen or (status := status_of(path)) is None or not S_ISREG(status.st_mode):
                return False
            if (self._others_ran or self._inherited) and self._is_new(path, status):
                return False
            self._seen[path] = _Seen(status, self._mark(path, status), (len(self._answers), 1), read=True)
            self._uncopied.append(path)
            self._readers[status.st_dev, status.st_ino] = path
        return True

    def is_data(self, path: str, use: int) -> bool:
        if not use & WRITES and is_installed(path) and not self.has_written(path):
            is_data = not is_code(path) and "/.retape/" not in path and called_by_user(through_standard_library=True)
        else:
            is_data = super().is_data(path, use)
        if not is_data and use == READ and self._others_ran and is_code(path):
            folder, cached, name = path.rpartition("/__pycache__/")
            if not is_installed(source := f"{folder}/{name.partition('.')[0]}.py" if cached else path):
                self._will_import(source)
        return is_data

    @locked
    def _will_import(self, path: str) -> None:
        """A module is held only if a tool or a child has made it what it is."""
        seen = self._look(path := self.resolve(path), CHECK, count=False)
        if seen.by_others and not seen.written:
            self._look(path, READ, count=False)

    def target_of(self, path: str) -> str | None:
        if (target := disk.target_of(path)) is not None and not is_system(path):
            self._look(path, CHECK, count=False)
        return target

    def has_written(self, path: str) -> bool:
        return path in self._seen and self._seen[path].ever_written

    @locked
    def kind(self, path: str) -> Kind | None:
        return kind_of(self._look(path, CHECK, count=False).status)

    @locked
    def look(self, path: str, use: int, *, database: bool = False) -> str | None:
        if database and path in self.still_open:
            return self.still_open[path]
        if use & CREATE:
            use = REPLACE if status_of(path) is None else CHECK
        if database:
            self._databases.add(path)
        elif path.endswith(databases.SIDE_FILES) and path.rpartition("-")[0] in self._databases:
            return None
        seen = self._look(path, use)
        if use & WRITES and kind_of(seen.status) is not None:
            seen.ever_written, seen.logged, seen.was_written = True, is_logging(), seen.written
            self._recent.add(path)
            if use & REPLACE or seen.status is None:
                self._own_change(path, seen)
                self._own_entry(parent_of(path))
            elif not seen.written and path not in self._unsure:
                self._unsure.add(path)
                self._copy(path, seen, always=True)
                system.wait_for_file_time(seen.status.st_ctime_ns)
        return None

    def done(self, path: str, use: int, *, failed: bool) -> None:
        if failed and use & REPLACE and (seen := self._seen.get(path)) and kind_of(seen.status) != "folder":
            seen.written = seen.was_written

    def _look(self, path: str, use: int, *, count: bool = True) -> _Seen:
        status, seen = status_of(path), self._seen.get(path)
        mark = self._mark(path, status)
        if first := seen is None:
            seen = self._seen[path] = _Seen()
            changed = self._is_new(path, status)
        else:
            self._check_unsure(path)
            own = path in self._recent or (path in self._open and not self._has_children())
            changed = seen.stale or (mark != seen.mark and not own)
        count &= disk.is_counted(use, kind_of(status))
        before, answers = seen.looked, len(self._answers)
        seen.looked = (answers, (before[1] if before[0] == answers else 0) + count)
        if changed:
            changed = self._others_change(path, seen, status, before, first=first)
        seen.status, seen.mark, seen.stale = status, mark, False
        if use & READ and not seen.read:
            seen.read = True
            self._uncopied.append(path)
        if use & READ and status is not None:
            self._readers[status.st_dev, status.st_ino] = path
        if changed or seen.held or self._wants_all(path):
            self._hold_current(path, seen, use)
        elif use & READ and self._has_children():
            self._copy(path, seen)
        return seen

    def _wants_all(self, path: str) -> bool:
        return self.everything and disk.is_within(path, self.names.root)

    def _mark(self, path: str, status: os.stat_result | None) -> object:
        if status is None:
            return None
        if path not in self._databases:
            return status.st_ino, status.st_size, status.st_ctime_ns
        log = status_of(path + "-wal")
        return status.st_ino, status.st_size, status.st_mtime_ns, log and log.st_size and (log.st_size, log.st_mtime_ns)

    def _is_new(self, path: str, status: os.stat_result | None) -> bool:
        """Whether someone else has changed a path that the program is seeing for the first time."""
        if path in self._by_tools or (self._inherited and self.names.of(path) in self._inherited):
            return True
        if not self._others_ran:
            return False
        if status is None:
            return self.names.is_near(path) and self._look(parent_of(path), CHECK, count=False).by_others
        log = status_of(path + "-wal") if path in self._databases else None
        if max(status.st_ctime_ns, log.st_ctime_ns if log and log.st_size else 0) > self._began:
            return self.names.is_near(path)
        return self._children and self._has_arrived(parent_of(path))

    def _has_arrived(self, folder: str) -> bool:
        """Whether a child has moved this folder, or one above it, to where it is. That stamps none of its files."""
        if (arrived := self._arrived.get(folder)) is None:
            arrived = False
            if self.names.is_near(folder) and not self.names.is_above(folder) and (status := status_of(folder)):
                moved = status.st_ctime_ns > max(self._began, status.st_mtime_ns) and not self.has_written(folder)
                arrived = moved or self._has_arrived(parent_of(folder))
            self._arrived[folder] = arrived
        return arrived

    def _others_change(self, path: str, seen: _Seen, status: Any, last_look: Moment, *, first: bool) -> bool:
        """Returns False if all that the program has seen of it is the same after all."""
        kind = kind_of(status)
        if not first and not seen.written and self._is_same(path, seen):
            seen.by_others |= kind == "folder"
            return False
        seen.by_others = True
        if kind is None or (kind == "folder" and not seen.read and self.names.is_above(path)):
            return False
        if not first:
            self._hold_earlier(path, seen)
        seen.since = max(seen.looked, (0, 1))
        if status is not None and path not in self._open and path not in self._databases:
            # From the answer that followed the change, which holds even if threads look in another order on replay.
            answer = bisect_left(self._answers, status.st_ctime_ns) + 1
            seen.since = min(seen.since, (answer, 0)) if answer > last_look[0] else seen.since
        seen.read |= seen.written and kind == "file"
        seen.copy = seen.held = None
        seen.written = False
        self._unsure.discard(path)
        self.folders.clear()
        return True

    def _is_same(self, path: str, seen: _Seen) -> bool:
        if (copy := seen.copy) is not None and copy.content is not None:
            return bool(contents.plain(copy) == contents.plain(self._read(path)))
        kind = kind_of(status_of(path))
        return kind == kind_of(seen.status) and (kind == "absent" or (kind == "folder" and not seen.read))

    def _own_change(self, path: str, seen: _Seen) -> None:
        if not seen.written and seen.held is None:
            self._hold(path, seen, seen.copy or (self._read(path) if seen.read else contents.outline(seen.status)))
        seen.written, seen.copy = True, None
        self._unsure.discard(path)
        if kind_of(seen.status) != "file":
            self.folders.clear()

    def _own_entry(self, folder: str) -> None:
        """The program changes what is in a folder, and with it the order of a listing."""
        seen = self._look(folder, CHECK, count=False)
        self._recent.add(folder)
        if seen.read and not seen.written and seen.held is None:
            self._hold(folder, seen, seen.copy or self._read(folder))
        seen.written, seen.copy = True, None

    def _check_unsure(self, path: str) -> None:
        if path in self._unsure and (mark := self._mark(path, status_of(path))) != (seen := self._seen[path]).mark:
            if not seen.stale and not self._is_same(path, seen):
                self._own_change(path, seen)
            seen.mark = mark

    # What tools and children do

    @locked
    def tool_will_change(self, path: str, *, surely: bool) -> None:
        self._others_ran = True
        if not surely:
            system.wait_for_file_time(max(self._began, status.st_ctime_ns if (status := status_of(path)) else 0))
        for changed in (path, parent_of(path)):
            if (seen := self._seen.get(changed)) is not None:
                self._copy(changed, seen)
                seen.stale |= surely and (changed == path or not seen.written)
            elif surely and changed == path:
                self._by_tools.add(path)
        self.folders.clear()

    @locked
    def child_will_start(self) -> None:
        self._others_ran = self._children = True
        while self._uncopied:
            path = self._uncopied.pop()
            self._copy(path, self._seen[path])
        system.wait_for_file_time(self._began)

    def _has_children(self) -> bool:
        return self._children and disk.has_children()

    @locked
    def program_pauses(self, *, for_others: bool, others_busy: bool = False) -> None:
        """Take stock of the program's own changes, so that any later ones are known to be someone else's."""
        for path in list(self._unsure):
            self._check_unsure(path)
        self._others_ran |= for_others
        if not for_others or not (self._recent or self._open):
            return
        paths, opened = self._recent | (set() if others_busy else self._open), {*disk.open_files().values()}
        self._recent = set()
        for path in paths:
            seen = self._seen[path]
            seen.mark = self._mark(path, status := status_of(path))
            seen.status = status
            if status is not None and (status.st_dev, status.st_ino) in opened and kind_of(status) == "file":
                self._open.add(path)
            else:
                self._open.discard(path)
                self._unsure.discard(path)
            if path in self._databases and path in self._open:
                system.wait_for_file_time(max(s.st_ctime_ns for s in (status, status_of(path + "-wal")) if s))

    @locked
    def others_answered(self) -> None:
        super().others_answered()
        self._answers.append(machine.wall_ns())
        self._arrived.clear()
        opened = {*disk.open_files().values()} if self._readers else set()
        self._readers = {file: self._readers[file] for file in opened if file in self._readers}
        for path in {*self._open, *self._readers.values()} - self._recent:
            seen = self._seen[path]
            seen.stale |= self._mark(path, status_of(path)) != seen.mark
            # What has it open can read it without another look.
            if seen.stale and (path in self._databases or path in self._readers.values()):
                self._look(path, READ, count=False)

    # Holding

    def _read(self, path: str) -> Copy:
        return contents.read(path, database=path in self._databases)

    def _copy(self, path: str, seen: _Seen, *, always: bool = False) -> None:
        wanted = always or (seen.read and not seen.stale and self._room_for_copies > 0)
        if wanted and seen.copy is None and not seen.written and self._mark(path, status_of(path)) == seen.mark:
            seen.copy = self._read(path)
            self._room_for_copies -= len(seen.copy.content or "")

    def _hold_earlier(self, path: str, seen: _Seen) -> None:
        if not seen.written and (seen.held is None or seen.held.kind == "folder"):
            lost = contents.outline(seen.status)
            copy = seen.held or seen.copy or lost._replace(withheld=_NO_COPY * (seen.read and lost.kind == "file"))
            self._hold(path, seen, copy)

    def _hold_current(self, path: str, seen: _Seen, use: int) -> None:
        kind = kind_of(seen.status)
        whole = kind == "link" or (kind != "absent" and (seen.read or use & UPDATE))
        if kind == "folder" and seen.written:
            if use & READ and contents.plain(copy := self._read(path)) != (seen.held and contents.plain(seen.held)):
                seen.since = seen.looked
                self._hold(path, seen, copy)
        elif kind and not seen.written:
            lacks_content = seen.held is not None and seen.held.content is None and not seen.held.withheld
            if seen.held is None or (whole and lacks_content):
                seen.copy = self._read(path) if whole else None
                self._hold(path, seen, seen.copy or contents.outline(seen.status))

    def _hold(self, path: str, seen: _Seen, copy: Copy) -> None:
        seen.held = copy
        if copy.kind == "absent" and seen.since == START and self.names.temporary_above(path):
            return
        name = self.names.of(path)
        # That the program keeps a file in the working folder is no reason to hide a new one of the user's there.
        exact = seen.by_others or self._wants_all(path) or not self.names.is_above(path)
        version = self._packer.version(name, path, copy, seen.since, exact=exact)
        if "withheld" in version and seen.read:
            what = f"read {name}, which the session cannot hold: {version['withheld']}"
            self.due.append(lambda: self._port.hazard("file", what, _REMEDY))
        self.due.append(lambda: self._port.note(effects.HELD, "file", version))

    # The start of a fork, and the end

    def carry_on(self, read: Iterable[str], written: Iterable[str], still_open: dict[str, str]) -> None:
        """Start from what a fork's replayed part has read and written."""
        for path in read:
            if not is_installed(path) and self.names.of(path) not in self._inherited:
                self._look(path, READ, count=False)
        self._written_earlier, self.still_open = list(written), still_open

    @locked
    def finish(self) -> None:
        """Hold what others have changed since the program last looked, and note how each held file is left."""
        disk.flush([path for path in self._recent | self._open if path not in self._databases])
        self.program_pauses(for_others=False)
        left: dict[str, Left] = {}
        for path, seen in [item for item in self._seen.items() if self._others_ran or item[1].held or item[1].stale]:
            own = not self._others_ran or path in self._recent or path in self._open
            changed = seen.stale or (not own and self._mark(path, status_of(path)) != seen.mark)
            if changed and (seen.written or not self._is_same(path, seen)):
                seen.by_others = True
                if seen.read or not self.names.is_above(path):
                    self._hold_earlier(path, seen)
            if seen.held and (found := self._left(path, seen, seen.held)):
                left[self.names.of(path)] = found
        for path in self._written_earlier:
            left[self.names.of(path)] = self._described(path, "both")
        if left:
            self.due.append(lambda: self._port.note(effects.LEFT, "file", {"files": msgspec.to_builtins(left)}))

    def _left(self, path: str, seen: _Seen, before: Copy) -> Left | None:
        own = seen.ever_written and (seen.written or seen.by_others)
        if not (own or seen.by_others) or self.names.temporary_above(path):
            return None
        by: held.Author = "others" if not own else "both" if seen.by_others else "logging" if seen.logged else "program"
        left = self._described(path, by)
        is_no_file = not left.digest and (status_of(path) or (before.kind == "absent" and not seen.by_others))
        return None if is_no_file else left

    def _described(self, path: str, by: held.Author) -> Left:
        left = contents.left(self.names.of(path), path, self._port.redactor, database=path in self._databases)
        return msgspec.structs.replace(left, by=by, text=left.text if self.everything and by == "program" else None)


class ToolsView(View):
    """A live tool has the real files. The holder only has to know of each change before it is made."""

    def __init__(self, holder: Holder) -> None:
        super().__init__(holder.names)
        self.holder, self.folders = holder, holder.folders

    def is_data(self, path: str, use: int) -> bool:
        return bool(use & WRITES or self.holder.still_open) and super().is_data(path, use)

    def look(self, path: str, use: int, *, database: bool = False) -> str | None:
        if use & WRITES:
            self.holder.tool_will_change(path, surely=bool(use & REPLACE or use == UPDATE))
        return self.holder.still_open.get(path) if database else None

    def child_will_start(self) -> None:
        self.holder.child_will_start()

    def made_temporary(self, path: str) -> None:
        """The program can only learn its name from the tool, and so has the recorded one."""
