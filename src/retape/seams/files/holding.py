"""While recording: notices which paths the run changes, and has the session hold them as the program saw them.

The program's own writes happen again on replay, so of those only the state before is held. A change by anyone else,
which is to say a tool or a child, is found when the program next looks at the path, and both states are held.
A file that was only read is copied only when something is about to run that might change it.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from retape.base import machine, system
from retape.engine.port import Port
from retape.model import effects, held
from retape.model.frozen import printable
from retape.model.held import START, Left, Moment, Version
from retape.seams.files import contents, databases, disk
from retape.seams.files.contents import Copy
from retape.seams.files.disk import CHECK, CREATE, READ, REPLACE, UPDATE, WRITES, parent_of, status_of
from retape.seams.files.names import Names, is_installed, is_logging

_REMEDY = "A replay reads the real one, as it is then. Move its use into a function marked @retape.tool."
_NO_ROOM = f"the session already holds {held.MOST_BYTES >> 20} MiB of files"
_NO_COPY = "it changed before a copy was made"


def _source_of(path: str) -> str:
    folder, cached, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if cached else path


class _Seen:
    """What is known of one path."""

    status: os.stat_result | None = None
    # Differs once the path has changed.
    mark: object = None
    # When the program last looked, and since when the path has been as it is, bar the program's own changes.
    looked = since = START
    # What was there at `since`, until that is held or is of no more use.
    copy: Copy | None = None
    held: Copy | None = None
    read = database = logged = False
    # The program has changed it since `since`, and at any time.
    written = ever_written = False
    # `written`, as it was before the latest call.
    was_written = False
    # Someone else has changed it: since the last look, and at any time.
    stale = by_others = False


class Holder:
    """Its caller holds a lock, and calls `port` for what is `due` only after letting go of it."""

    def __init__(self, port: Port, names: Names, inherited: Iterable[str] = (), answers: int = 0) -> None:
        """A fork has `inherited` the names of the paths that its replayed part held or wrote."""
        self.due: list[Callable[[], object]] = []
        self._port = port
        self._names = names
        self._inherited = set(inherited)
        self._everything = port.manifest.capture.files
        self._seen: dict[str, _Seen] = {}
        self._resolver = disk.Resolver(self._target_of)
        self._began = machine.wall_ns()
        # When each answer of a tool or a child came.
        self._answers = [0] * answers
        self._others_ran = self._children = False
        self._by_tools: set[str] = set()
        self._uncopied: list[str] = []
        # The program's own: changed since others last ran, still open, and opened to change but not yet changed.
        self._recent: set[str] = set()
        self._open: set[str] = set()
        self._unsure: set[str] = set()
        self._databases: set[str] = set()
        self._written_earlier: list[str] = []
        self._blocks: set[int] = set()
        self._room = self._room_for_copies = held.MOST_BYTES

    # What the program does

    def resolve(self, path: str, follow: bool) -> str:
        return self._resolver.resolve(path, follow)

    def _target_of(self, path: str) -> str | None:
        try:
            target = os.readlink(path)
        except (OSError, ValueError):
            return None
        if not path.startswith(("/proc/", "/dev/")):
            self._look(path, CHECK, count=False)
        return target

    def has_written(self, path: str) -> bool:
        return path in self._seen and self._seen[path].ever_written

    @property
    def closed(self) -> bool:
        return self._port.status.closed

    def kind(self, path: str) -> str | None:
        return disk.kind_of(self._look(path, CHECK, count=False).status)

    def listed(self, folder: str) -> list[str]:
        self.look(folder, READ)
        return disk.names_in(folder)

    def look(self, path: str, use: int, *, database: bool = False) -> None:
        """The program is about to use this path."""
        if use & CREATE:
            use = REPLACE if status_of(path) is None else CHECK
        if database:
            self._databases.add(path)
        elif self._databases and path.endswith(databases.SIDE_FILES) and path.rpartition("-")[0] in self._databases:
            return
        seen = self._look(path, use)
        if use & WRITES and disk.kind_of(seen.status) is not None:
            seen.ever_written, seen.logged, seen.was_written = True, is_logging(), seen.written
            self._recent.add(path)
            if use & REPLACE or seen.status is None:
                self._own_change(path, seen)
                self._own_entry(parent_of(path))
            elif not seen.written and path not in self._unsure:
                self._unsure.add(path)
                self._copy(path, seen, always=True)
                system.wait_for_file_time(seen.status.st_ctime_ns)

    def failed(self, path: str) -> None:
        """The call that was to change this path did not."""
        if (seen := self._seen.get(path)) is not None and disk.kind_of(seen.status) != "folder":
            seen.written = seen.was_written

    def look_at_code(self, path: str) -> None:
        """A module is about to be imported. It is held only if a tool or a child has made it what it is."""
        if self._others_ran and not is_installed(path := _source_of(path)):
            path = self.resolve(path, True)
            seen = self._look(path, CHECK, count=False)
            if seen.by_others and not seen.written:
                self._look(path, READ, count=False)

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
        count &= disk.is_counted(use, disk.kind_of(status))
        before, answers = seen.looked, len(self._answers)
        seen.looked = (answers, (before[1] if before[0] == answers else 0) + count)
        if changed:
            changed = self._others_change(path, seen, status, before, first=first)
        seen.status, seen.mark, seen.stale = status, mark, False
        if use & READ and not seen.read:
            seen.read = True
            self._uncopied.append(path)
        if changed or seen.held or (self._everything and disk.is_within(path, self._names.root)):
            self._hold_current(path, seen, use)
        elif use & READ and self._has_children():
            self._copy(path, seen)
        return seen

    def _mark(self, path: str, status: os.stat_result | None) -> object:
        if status is None:
            return None
        if path not in self._databases:
            return status.st_ino, status.st_size, status.st_ctime_ns
        log = status_of(path + "-wal")
        return status.st_ino, status.st_size, status.st_mtime_ns, log and log.st_size and (log.st_size, log.st_mtime_ns)

    def _is_new(self, path: str, status: os.stat_result | None) -> bool:
        """Whether someone else has changed a path that the program is seeing for the first time."""
        if path in self._by_tools or (self._inherited and self._names.of(path) in self._inherited):
            return True
        if not self._others_ran or not self._names.is_near(path):
            return False
        if status is None:
            return self._look(parent_of(path), CHECK, count=False).by_others
        log = status_of(path + "-wal") if path in self._databases else None
        return max(status.st_ctime_ns, log.st_ctime_ns if log and log.st_size else 0) > self._began

    def _others_change(self, path: str, seen: _Seen, status: Any, last_look: Moment, *, first: bool) -> bool:
        """Returns False if all that the program has seen of it is the same after all."""
        kind = disk.kind_of(status)
        if not first and not seen.written and self._is_same(path, seen, kind):
            seen.by_others |= kind == "folder"
            return False
        seen.by_others = True
        if kind is None or (kind == "folder" and not seen.read and self._names.is_above(path)):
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
        self._resolver.forget()
        return True

    def _is_same(self, path: str, seen: _Seen, kind: str | None) -> bool:
        if (copy := seen.copy) is not None and copy.content is not None:
            return bool(contents.plain(copy) == contents.plain(self._read(path)))
        return kind == disk.kind_of(seen.status) and (kind == "absent" or (kind == "folder" and not seen.read))

    def _own_change(self, path: str, seen: _Seen) -> None:
        if not seen.written and seen.held is None:
            self._hold(path, seen, seen.copy or (self._read(path) if seen.read else contents.outline(seen.status)))
        seen.written, seen.copy = True, None
        self._unsure.discard(path)
        if disk.kind_of(seen.status) != "file":
            self._resolver.forget()

    def _own_entry(self, folder: str) -> None:
        """The program changes what is in a folder, and with it the order of a listing."""
        seen = self._look(folder, CHECK, count=False)
        self._recent.add(folder)
        if seen.read and not seen.written and seen.held is None:
            self._hold(folder, seen, seen.copy or self._read(folder))
        seen.written, seen.copy = True, None

    def _check_unsure(self, path: str) -> None:
        if path in self._unsure and (mark := self._mark(path, status_of(path))) != (seen := self._seen[path]).mark:
            if not seen.stale and not self._is_same(path, seen, disk.kind_of(status_of(path))):
                self._own_change(path, seen)
            seen.mark = mark

    # What tools and children do

    def tool_will_change(self, path: str, *, surely: bool) -> None:
        self._others_ran = True
        for changed in (path, parent_of(path)):
            if (seen := self._seen.get(changed)) is not None:
                self._copy(changed, seen)
                seen.stale |= surely and (changed == path or not seen.written)
            elif surely and changed == path:
                self._by_tools.add(path)
        self._resolver.forget()

    def child_will_start(self) -> None:
        self._others_ran = self._children = True
        while self._uncopied:
            path = self._uncopied.pop()
            self._copy(path, self._seen[path])
        system.wait_for_file_time(self._began)

    def _has_children(self) -> bool:
        return self._children and disk.has_children()

    def program_pauses(self, *, for_others: bool, others_busy: bool = False) -> None:
        """Take stock of the program's own changes, so that any later ones are known to be someone else's."""
        for path in list(self._unsure):
            self._check_unsure(path)
        if not for_others:
            return
        self._others_ran = True
        if not (self._recent or self._open):
            return
        paths, opened = self._recent | (set() if others_busy else self._open), {*disk.open_files().values()}
        self._recent = set()
        for path in paths:
            seen = self._seen[path]
            seen.mark = self._mark(path, status := status_of(path))
            seen.status = status
            if status is not None and (status.st_dev, status.st_ino) in opened and disk.kind_of(status) == "file":
                self._open.add(path)
            else:
                self._open.discard(path)
                self._unsure.discard(path)
            if path in self._databases and path in self._open:
                system.wait_for_file_time(max(s.st_ctime_ns for s in (status, status_of(path + "-wal")) if s))

    def others_answered(self) -> None:
        self._answers.append(machine.wall_ns())
        self._resolver.forget()
        for path in self._open - self._recent:
            seen = self._seen[path]
            seen.stale |= self._mark(path, status_of(path)) != seen.mark
            # An open connection reads it without another look.
            if seen.stale and path in self._databases:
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
        kind = disk.kind_of(seen.status)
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
        if copy.kind == "absent" and seen.since == START and self._names.temporary_above(path):
            return
        name = self._names.of(path)
        version = Version(path=name, moment=seen.since, kind=copy.kind, withheld=copy.withheld)
        if (status := copy.status) is not None:
            version.size, version.modified = status.st_size, max(status.st_mtime_ns, 0)
            version.mode = status.st_mode & (0o777 if os.access(path, os.W_OK) or not status_of(path) else 0o555)
        blocks = None
        if copy.kind == "link":
            version.target = printable(copy.content or contents.read(path).content or "")
        elif copy.kind == "folder" and copy.content is not None:
            version.entries = copy.content
            version.exact = seen.by_others or (self._everything and disk.is_within(path, self._names.root))
        elif copy.content is not None:
            try:
                blocks = self._within_limit(contents.safe(name, copy, self._port.redactor))
            except contents.Unsafe as why:
                version.withheld = str(why)
        if version.withheld and seen.read:
            what = f"read {name}, which the session cannot hold: {version.withheld}"
            self.due.append(lambda: self._port.hazard("file", what, _REMEDY))
        payload = msgspec.to_builtins(version) | ({} if blocks is None else {"body": {"blocks": blocks}})
        self.due.append(lambda: self._port.note(effects.HELD, "file", payload))

    def _within_limit(self, content: bytes) -> Any:
        blocks = held.blocks_of(content)
        new = {hash(text): len(text) for block in blocks for text in block.values() if hash(text) not in self._blocks}
        if sum(new.values()) > self._room:
            raise contents.Unsafe(_NO_ROOM)
        self._room -= sum(new.values())
        self._blocks.update(new)
        return blocks

    # The end

    def carry_on(self, read: Iterable[str], written: Iterable[str]) -> None:
        """Start from what a fork's replayed part has read and written."""
        for path in read:
            if not is_installed(path) and self._names.of(path) not in self._inherited:
                self._look(path, READ, count=False)
        self._written_earlier = list(written)

    def finish(self) -> None:
        """Hold what others have changed since the program last looked, and note how each held file is left."""
        disk.flush([path for path in self._recent | self._open if path not in self._databases])
        self.program_pauses(for_others=False)
        left: dict[str, Left] = {}
        for path, seen in list(self._seen.items()):
            own = path in self._recent or path in self._open
            changed = seen.stale or (self._others_ran and not own and self._mark(path, status_of(path)) != seen.mark)
            if changed and (seen.written or not self._is_same(path, seen, disk.kind_of(status_of(path)))):
                seen.by_others = True
                if seen.read or not self._names.is_above(path):
                    self._hold_earlier(path, seen)
            if seen.held and (found := self._left(path, seen)):
                left[self._names.of(path)] = found
        for path in self._written_earlier:
            name = self._names.of(path)
            left[name] = contents.left(name, path, self._port.redactor, database=path in self._databases)
            left[name].by, left[name].text = "both", None
        if left:
            self.due.append(lambda: self._port.note(effects.LEFT, "file", {"files": msgspec.to_builtins(left)}))

    def _left(self, path: str, seen: _Seen) -> Left | None:
        assert seen.held is not None
        own = seen.ever_written and (seen.written or seen.by_others)
        if not (own or seen.by_others) or self._names.temporary_above(path):
            return None
        left = contents.left(self._names.of(path), path, self._port.redactor, database=path in self._databases)
        if not left.digest and (status_of(path) or (seen.held.kind == "absent" and not seen.by_others)):
            return None
        # A log has the real time in it, and lines that tools wrote.
        left.by = "others" if not own else "both" if seen.by_others or seen.logged else "program"
        left.text = left.text if self._everything and left.by == "program" else None
        return left
