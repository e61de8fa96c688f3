"""On replay: shows the program each held path as it was at that point of the recording, through an overlay.

A version is put in place when the program looks at its path. So the names in a session are only looked up, and
decide nothing about where anything is written.
"""

import os
import posix
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from stat import S_ISREG
from typing import Any

from retape.base import frames
from retape.model.frozen import printable
from retape.model.held import LARGEST_FILE, START, Entry, Kind, Moment, Version
from retape.seams.files import databases, disk
from retape.seams.files.disk import CHECK, CREATE, READ, REPLACE, UPDATE, WRITES, child_of, parent_of, status_of
from retape.seams.files.names import Names, is_system
from retape.seams.files.overlay import Overlay
from retape.seams.files.untrusted import Untrusted
from retape.seams.files.view import View, locked

_UNREAD = "the recorded run did not read it"
# A blank takes no room, but a file system has a largest size.
_LARGEST_BLANK = 2**40


def _is_finding_packages() -> bool:
    """Libraries list each folder of `sys.path` to learn what is installed. Other new files do not matter to that."""
    finders = ("importlib.metadata", "importlib_metadata")
    return any(frames.module_of(frame).startswith(finders) for frame in frames.stack(sys._getframe()))


class Restorer(View):
    replaying = True

    def __init__(
        self,
        names: Names,
        scratch: str,
        versions: Iterable[Version] = (),
        *,
        trusted: bool = True,
        everything: bool = False,
    ) -> None:
        super().__init__(names, everything=everything)
        self.overlay = Overlay(os.path.realpath(scratch), self._is_fresh)
        self.untrusted = None if trusted else Untrusted()
        self.answers = 0
        self.notices: dict[str, None] = {}
        # By name: the paths that the program has set out to change, and those that it was given from the session.
        self.written: dict[str, str] = {}
        self.restored: dict[str, str] = {}
        self.read: set[str] = set()
        self.databases: set[str] = set()
        # Stand-ins that lack their content, with the reason if the session is to blame, and those that once did.
        self._blank: dict[str, str] = {}
        self.incomplete: set[str] = set()
        self.links_restored = False
        found: dict[str, dict[Moment, Version]] = defaultdict(dict)
        for version in versions:
            found[version.path][version.moment] = version
        # Those still to come, last first.
        self.versions = {name: [at[moment] for moment in sorted(at, reverse=True)] for name, at in found.items()}
        self._held_names = {name.rpartition("/")[2] for name in self.versions}
        # Each part of the path of each module that is held or written.
        self.module_names: set[str] = set()
        for name in self.versions:
            self._note_module(name)
        # The paths that the program has made anew, not only opened to change.
        self.made: set[str] = set()
        self._standing: dict[str, Version] = {}
        # The folders that were listed just as the session has them, with the names that the program saw there.
        self.listings: dict[str, set[str]] = {}
        self._readers: set[str] = set()
        self._looks: dict[str, int] = {}
        self.on_child: Callable[[], object] | None = None

    def _note_module(self, name: str) -> None:
        if name.endswith(".py"):
            self.module_names.update(name.removesuffix(".py").split("/"))

    def _is_fresh(self, path: str) -> bool:
        made = self.names.temporary_above(path)
        return made is not None and (parent_of(made) == self.names.temp or self._is_fresh(parent_of(made)))

    def path_of(self, place: str) -> str:
        return self.overlay.path_of(place)

    def target_of(self, path: str) -> str | None:
        self._restore(path)
        target = disk.target_of(self.overlay.where(path))
        return target and self.path_of(target)

    def has_written(self, path: str) -> bool:
        return bool(self.written) and self.names.of(path) in self.written

    def reads_plainly(self, asked: Any) -> bool:
        path = self._plain_path(asked)
        if path is None or self._may_be_held(path.rpartition("/")[2]) or self.overlay.is_covered(path):
            return False
        if (status := status_of(path)) is None or not S_ISREG(status.st_mode):
            return False
        self.read.add(path)
        # A child may have given it a stand-in.
        return not posix.access(self.overlay.scratch + path, os.F_OK)

    @locked
    def look(self, path: str, use: int, *, database: bool = False) -> str:
        overlay = self.overlay
        name = self._restore(path, count=disk.is_counted(use, overlay.kind(path)))
        if use & CREATE:
            use = REPLACE if overlay.kind(path) == "absent" else CHECK
        if use & READ:
            self.read.add(path)
            if self.versions.get(name):
                self._readers.add(path)
        if use & READ or (use & UPDATE and self._blank.get(path) == ""):
            self._fill(path, name, database=database)
        if use & READ and self.untrusted and (version := self._standing.get(path)):
            self.due += self.untrusted.given(version)
        if not use & WRITES or overlay.kind(path) is None:
            return overlay.where(path)
        if database:
            self.databases.add(path)
            for ending in databases.SIDE_FILES if overlay.where(path) == path else ():
                overlay.claim(path + ending) if status_of(path) and ending != "-shm" else overlay.remove(path + ending)
        self.written[name] = path
        self._note_module(name)
        if use & REPLACE or overlay.kind(path) == "absent":
            self.made.add(path)
        if use == REPLACE and overlay.where(path) != overlay.stand_in(path) and overlay.kind(path) == "file":
            self._blank[path] = ""
        if overlay.kind(path) != "file":
            self.folders.clear()
        return overlay.claim(path, content=use != REPLACE)

    def done(self, path: str, use: int, *, failed: bool) -> None:
        if use & (REPLACE | CREATE) and not failed:
            self._replaced(path)
            self.overlay.cover_if_removed(path)

    def _replaced(self, path: str) -> None:
        """What was at this path is gone, so nothing of it can be lacking."""
        self._blank.pop(path, None)
        self._standing.pop(path, None)
        self.incomplete.discard(path)
        self.folders.clear()

    @locked
    def moved(self, source: str, target: str, tree: list[str]) -> None:
        self.overlay.cover(source, target)
        for rest in tree:
            incomplete, version = source + rest in self.incomplete, self._standing.get(source + rest)
            self._replaced(source + rest)
            self._replaced(target + rest)
            if incomplete:
                self.incomplete.add(target + rest)
            if version is not None:
                self._standing[target + rest] = version

    @locked
    def kind(self, path: str) -> Kind | None:
        self._restore(path)
        return self.overlay.kind(path)

    def is_reference(self, path: str) -> bool:
        status = status_of(path)
        as_it_was = self.names.of(path) not in self.versions and self.overlay.where(path) == path
        return bool(status and status.st_size > LARGEST_FILE and as_it_was)

    @locked
    def module_at(self, path: str) -> str | None:
        """Where to import a module from, if the run made it. Code that was there before is never replayed."""
        name = self._restore(path)
        version = self._standing.get(path)
        held = version is not None and version.moment != START and version.body is not None
        own = name in self.written or path in self.made
        if not (own or held) or self.overlay.kind(path) != "file" or path in self._blank:
            return None
        if self.untrusted and version is not None and version.body is not None:
            self.due += self.untrusted.imported(version)
        return self.overlay.where(path)

    @locked
    def entries(self, folder: str) -> dict[str, Entry | None]:
        overlay, version = self.overlay, self._standing.get(folder)
        recorded = {entry.name: entry for entry in version.entries or ()} if version else {}
        if version is not None and version.exact:
            listed: dict[str, Entry | None] = {
                name: Entry(name, entry.kind) if self.has_written(child_of(folder, name)) else entry
                for name, entry in recorded.items()
            }
            # What an edited program adds is not in the recorded list.
            for name in disk.names_in(overlay.stand_in(folder)):
                if self.has_written(path := child_of(folder, name)) and self.names.of(path) not in self.versions:
                    listed.setdefault(name)
            if not _is_finding_packages():
                self.listings.setdefault(folder, set()).update(listed)
            return listed
        for name in filter(self._may_be_held, {*overlay.names(folder), *recorded}):
            self._restore(child_of(folder, name))
        order = {name: number for number, name in enumerate(recorded)}
        return dict.fromkeys(sorted(overlay.names(folder), key=lambda name: order.get(name, len(order))))

    def _may_be_held(self, last_part: str) -> bool:
        return bool(self.names.temporary) or printable(last_part) in self._held_names

    @locked
    def others_answered(self) -> None:
        super().others_answered()
        self.answers += 1
        self._looks.clear()
        # What has a file open can read it without another look.
        changing = [path for path in self._readers if self.versions[self.names.of(path)]]
        opened = disk.open_files() if changing else {}
        self._readers = {path for path in changing if disk.descriptors_of(self.overlay.where(path), opened)}
        for path in self.databases | self._readers:
            self._restore(path)

    def child_will_start(self) -> None:
        if self.on_child is not None:
            self.on_child()

    def stay_for_live_part(self) -> "Restorer":
        """A fork that writes nothing back goes on in the overlay, with no later version. Returns its tools' view."""
        for name, to_come in self.versions.items():
            now = (self.answers, self._looks.get(name, 0))
            to_come[:] = [version for version in to_come if version.moment <= now]
        # It shares all else, so that only what tools write can be told from what the program does.
        self.for_tools = tools = copy(self)
        tools.written = {}
        return tools

    def _restore(self, path: str, *, count: bool = False) -> str:
        name = self.names.of(path)
        if to_come := self.versions.get(name):
            looks = self._looks[name] = self._looks.get(name, 0) + count
            version = None
            while to_come and to_come[-1].moment <= (self.answers, looks):
                version = to_come.pop()
            if (
                version is not None
                and not is_system(path)
                and (version.kind == "folder" or not self.names.is_above(path))
            ):
                try:
                    self._put(path, version)
                except (OSError, databases.Unreadable) as error:
                    self.incomplete.add(path)
                    self.notices[f"{name} could not be put back as it was recorded: {error}"] = None
        return name

    def _put(self, path: str, version: Version) -> None:
        overlay, content = self.overlay, version.content
        self._replaced(path)
        self._standing[path] = version
        self.restored[version.path] = path
        if version.kind == "folder":
            overlay.put_folder(path)
        elif version.kind == "database" and content and path in self.databases and overlay.kind(path) == "file":
            databases.write(overlay.where(path), content)
            overlay.mark_unchanged(path)
        elif version.kind == "link" and self.untrusted and (version.target[:1] == "/" or ".." in version.target):
            self.due += self.untrusted.linked(version)
            overlay.remove(path)
        elif version.kind == "link":
            self.links_restored = True
            overlay.put_link(path, version.target)
        elif version.kind == "absent":
            overlay.remove(path)
        elif content is not None:
            overlay.put(path, content, version.mode, version.modified)
        elif path not in self.databases:
            overlay.put(path, min(version.size, _LARGEST_BLANK), version.mode, version.modified)
            self._blank[path] = version.withheld or _UNREAD
            self.incomplete.add(path)
        else:
            self.notices[f"The session does not hold {version.path} as it was changed: {version.withheld}."] = None
        if version.kind != "folder" and path not in self.databases:
            for ending in databases.SIDE_FILES if version.kind != "link" else ():
                if status_of(path + ending) and self.names.of(path + ending) not in self.versions:
                    overlay.remove(path + ending)

    def _fill(self, path: str, name: str, *, database: bool) -> None:
        if (why := self._blank.pop(path, None)) is None:
            return
        if self.overlay.stand_in(path) != path:
            self.overlay.fill(path)
            with suppress(OSError):
                if database and (log := status_of(path + "-wal")):
                    self.overlay.put(path + "-wal", path + "-wal", log.st_mode, log.st_mtime_ns)
        if why:
            self.notices[f"The replay read the real {name}, which the session does not hold: {why}."] = None
