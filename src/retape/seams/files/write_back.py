"""After a replay: compares what the program wrote with the recording, and decides what reaches the real folder.

Nothing is ever deleted. A file is written only where there is none, or in place of one that the recording or an earlier
replay of the same session left. What is held back, and what was replaced, is kept in a private temporary folder.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from math import inf
from stat import S_IMODE, S_ISDIR
from typing import NamedTuple

import msgspec

from retape.engine.port import Outcome, Port
from retape.model import effects
from retape.model.excerpt import excerpts
from retape.model.held import LARGEST_FILE, Ending, Left
from retape.seams.files import contents, databases, disk
from retape.seams.files.disk import kind_of, parent_of, status_of
from retape.seams.files.overlay import copy_file
from retape.seams.files.restoring import Restorer

_MOST_LINES = 10
_PLACEHOLDER = b"__redacted_"


class _Difference(NamedTuple):
    name: str
    what: str
    # The recorded text and the new one, if both are known.
    was: str | None = None
    now: str | None = None


def _notice(found: _Difference) -> str:
    if found.was is None or found.now is None:
        return f"The program {found.what}."
    was, now = excerpts(found.was, found.now)
    return f"The program {found.what}:\n    recorded  {was}\n    now       {now}"


def _capped(lines: list[str], rest: str) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 1 else [*lines[:_MOST_LINES], rest.format(more)]


def _has_placeholder(place: str) -> bool:
    copy = contents.read(place, database=_is_database(place))
    if copy.content is not None:
        inside = contents.unpacked(contents.plain(copy))
        return _PLACEHOLDER in inside or _PLACEHOLDER in inside.replace(b"\0", b"")
    with open(place, "rb") as file:
        tail = b""
        while block := file.read(2**20):
            if _PLACEHOLDER in tail + block:
                return True
            tail = block[-len(_PLACEHOLDER) :]
    return False


def _is_database(place: str) -> bool:
    return any(status_of(place + ending) for ending in databases.SIDE_FILES)


class WriteBack:
    def __init__(self, port: Port, restorer: Restorer) -> None:
        self._port = port
        self.restorer = restorer
        self._names, self._overlay = restorer.names, restorer.overlay
        endings = port.recorded(effects.LEFT)
        self._left = msgspec.convert(endings[-1].payload, Ending).files if endings else {}
        # What sets this run's kept files apart from others', and their folder once there is one.
        self._owner, self._kept = f"{port.manifest.id} {self._names.root}", ""
        self.remarks: list[str] = []
        self._held_back: list[str] = []

    def _flush(self) -> None:
        written = (path for path in self.restorer.written.values() if path not in self.restorer.databases)
        disk.flush([*map(self._overlay.stand_in, written)])

    def go_live(self) -> dict[str, str]:
        """Write what a fork's replayed part has changed. Returns the databases that are still open, and where."""
        overlay, opened = self._overlay, disk.open_files()
        self._flush()
        in_use = {path: overlay.stand_in(path) for path in self.restorer.databases}
        in_use = {path: place for path, place in in_use.items() if disk.descriptors_of(place, opened)}
        self.publish([path for path in overlay.changed() if path not in in_use], live=True)
        overlay.leave(self._names.root)
        return in_use

    def _describe(self, path: str, place: str) -> Left:
        describe = partial(contents.left, self._names.of(path), redactor=self._port.redactor)
        if place != path or not _is_database(path):
            return describe(place, database=path in self.restorer.databases and place != path)
        # Even to read a database that has a log, SQLite writes beside it.
        import tempfile

        with tempfile.TemporaryDirectory() as folder, suppress(OSError):
            for ending in ("", "-wal"):
                if os.path.isfile(path + ending) and os.path.getsize(path + ending) <= LARGEST_FILE:
                    copy_file(path + ending, f"{folder}/copy{ending}")
            return describe(f"{folder}/copy")
        return Left()

    def conclude(self, outcome: Outcome) -> None:
        """The replay is over."""
        port, manifest = self._port, self._port.manifest
        self._flush()
        comparable = outcome.ok and manifest.capture.changed_files and manifest.state == "complete"
        differences = self._differences() if comparable else []
        if port.is_trial:
            # A file that is new, or is no text, may only be a log or hold the time.
            for found in differences:
                if None not in (found.was, found.now) or found.what.startswith("did not"):
                    outcome.differ_at_end(found.name, found.was, found.now, f"the program {found.what}")
            return
        if port.accepts and differences:
            port.amend(effects.LEFT, {"files": msgspec.to_builtins(self._accepted())})
        elif manifest.capture.files:
            for found in differences[:_MOST_LINES]:
                outcome.differ_at_end(found.name, found.was, found.now, f"the program {found.what}")
        elif differences:
            outcome.notices += _capped([*map(_notice, differences)], "{} more files differ from the recording.")
        (outcome.notices if outcome.ok else outcome.hints).extend(self.restorer.notices)
        self._name_hidden_edits()
        self._name_hidden_files()
        self.publish(self._overlay.changed(), matched=outcome.ok)

    def conclude_live(self) -> None:
        """A fork that stayed in the scratch folder is over. Other forks of its parent may be ending too."""
        self._owner += os.urandom(8).hex()
        self._flush()
        left = self._ending()
        for found in left.values():
            found.by, found.text = "both", None
        if left:
            self._port.note(effects.LEFT, "file", {"files": msgspec.to_builtins(left)})
        self.publish(self._overlay.changed(), live=True)

    # Comparing

    def _ending(self) -> dict[str, Left]:
        """How this replay leaves the files that the program has changed, and those that the recorded one did."""
        changed, found = set(self._overlay.changed()), {}
        for name, path in self.restorer.written.items():
            if (name in self._left or path in changed) and not self._names.temporary_above(path):
                left = self._describe(path, self._overlay.where(path))
                # Opening a file to change it, or setting its times, need not change it.
                same = path not in self.restorer.made and left.digest == self._describe(path, path).digest
                if name in self._left or (left.digest and not same):
                    found[name] = left
        return found

    def _accepted(self) -> dict[str, Left]:
        """For a session that takes this replay's files for its own. The real ones still have the old content."""
        others = {name: left for name, left in self._left.items() if left.by != "program"}
        own = self._ending()
        for name, left in own.items():
            left.sha256 = self._left.get(name, Left()).sha256
            left.text = left.text if self._port.manifest.capture.files else None
        return own | others

    def _differences(self) -> list[_Difference]:
        now, found = self._ending(), []
        for name in {**self._left, **now}:
            old, new, path = self._left.get(name), now.get(name), self.restorer.written.get(name, "")
            if (old and old.by != "program") or path in self.restorer.incomplete:
                continue
            if old is None:
                found.append(_Difference(name, f"wrote {name}, which the recorded run did not"))
            elif new is None or (old.digest and not new.digest):
                verb = "write" if old.digest else "delete"
                found.append(_Difference(name, f"did not {verb} {name}, as the recorded run did"))
            elif old.digest != new.digest:
                real = self._describe(path, path)
                was = real.text if real.digest == old.digest else old.text
                found.append(_Difference(name, f"wrote something else to {name}", was, new.text))
        return found

    def _name_hidden_edits(self) -> None:
        """An edit to a file that the session holds has no effect on a replay, which the user may not expect."""
        edited = [
            name
            for name, path in self.restorer.restored.items()
            if (left := self._left.get(name)) and left.by == "others" and (left.sha256 or not left.digest)
            if (real := self._describe(path, path)).digest and real.digest != left.digest
        ]
        if edited and not self._port.manifest.capture.files:
            listed = ", ".join(_capped(edited, "and {} more"))
            self.remarks.append(f"A tool or a child changed these, so the replay used the session's copy: {listed}")

    def _name_hidden_files(self) -> None:
        """Name the files that were added to a held folder since the recording, which the replay did not list."""
        manifest, restorer = self._port.manifest, self.restorer
        paths = (disk.child_of(one, name) for one in restorer.listings for name in disk.names_in(one))
        newer = (path for path in paths if (now := status_of(path)) and now.st_ctime > (manifest.ended or inf))
        hidden = sorted(self._names.of(path) for path in newer if not self._is_known(path))
        if hidden and not manifest.capture.files:
            listed = ", ".join(_capped(hidden, "and {} more"))
            self.remarks.append(f"The run changed their folder, so the replay listed it without these: {listed}")

    def _is_known(self, path: str) -> bool:
        listed = self.restorer.listings[parent_of(path)]
        return path.rpartition("/")[2] in listed or self._names.of(path) in self.restorer.versions

    # Writing

    def publish(self, paths: Iterable[str], *, matched: bool = True, live: bool = False) -> None:
        """`live` is for a fork, whose run goes on."""
        opened = disk.open_files()
        for path in paths:
            place, name = self._overlay.stand_in(path), self._names.of(path)
            beside_database = path.endswith(databases.SIDE_FILES) and status_of(place.rpartition("-")[0])
            if beside_database or self._names.temporary_above(path):
                continue
            try:
                why = self._publish(path, place, name, matched, live)
            except OSError as error:
                why = f"it cannot be written ({error.strerror})"
            if why == "":
                for descriptor in disk.descriptors_of(place, opened) if path not in self.restorer.databases else ():
                    _reopen(descriptor, path)
            elif why is not None and kind_of(status_of(place)) == "file":
                self._hold_back(place, name, why)
        self.remarks += _capped(self._held_back, f"{{}} more files were held back, in {self._kept}")
        self._held_back = []

    def _publish(self, path: str, place: str, name: str, matched: bool, live: bool) -> str | None:
        """Returns why not, nothing if it is written, or None if there is nothing to write or to say."""
        kind, real_kind, recorded = kind_of(status_of(place)), kind_of(status_of(path)), self._left.get(name)
        if kind != "file":
            wanted = kind == "folder" or (kind == "link" and not self._port.foreign)
            if wanted and real_kind == "absent" and name in self.restorer.written and not self._refusal(path, matched):
                os.makedirs(parent_of(path), exist_ok=True)
                os.mkdir(path) if kind == "folder" else os.symlink(os.readlink(place), path)
            return None
        new, real = self._describe(path, place), self._describe(path, path)
        as_recorded = bool(recorded and recorded.sha256 and recorded.sha256 == real.sha256)
        if new.sha256 and new.sha256 == real.sha256:
            return "" if live else None
        if recorded and not live and as_recorded and new.digest == recorded.digest:
            return None
        if recorded and not live and recorded.by != "program" and new.digest != recorded.digest:
            # The real one has what tools and children added, and this one may not.
            shared = "it is a log" if recorded.by == "logging" else "tools or children wrote to it too"
            return None if matched and real_kind != "absent" else shared
        if why := self._refusal(path, matched):
            return why
        if path in self.restorer.incomplete:
            return "the session does not hold what was in it"
        if _has_placeholder(place):
            return "it has a placeholder for a secret"
        if contents.is_credential_file(name):
            return "it holds credentials"
        if _is_database(path) or (real_kind != "absent" and path in self.restorer.databases and not live):
            return "a replay does not replace a database"
        if real_kind != "absent":
            if real_kind != "file" or not real.sha256 or not (as_recorded or real.sha256 == self._earlier(path)):
                return "the real one is not as the recording left it"
            copy_file(path, self._keep("replaced", name))
        self._write(place, path, replace=real_kind != "absent")
        with open(self._keep("written", sha256(os.fsencode(path)).hexdigest()), "w") as file:
            file.write(new.sha256)
        return ""

    def _refusal(self, path: str, matched: bool) -> str | None:
        port = self._port
        if not port.settings.write_back:
            return "write-back is off"
        if port.manifest.capture.files:
            return "the session was recorded with --files"
        if not matched:
            return "the replay diverged"
        if port.foreign and not disk.is_within(path, self._names.root):
            return "it is outside the working folder, and the session came from a file"
        if port.foreign and self.restorer.links_restored:
            return "the session came from a file, and holds links"
        if os.path.realpath(parent_of(path)) != parent_of(path):
            return "a folder on its path has become a link"
        return None

    def _earlier(self, path: str) -> str:
        """What an earlier replay of this session wrote there."""
        with suppress(OSError), open(self._keep("written", sha256(os.fsencode(path)).hexdigest())) as file:
            return file.read()
        return ""

    def _copy_out(self, place: str, target: str) -> None:
        copy_file(place, target)
        if (log := status_of(place + "-wal")) and log.st_size:
            with open(target, "wb") as file, suppress(databases.Unreadable):
                file.write(databases.read(place))

    def _write(self, place: str, path: str, *, replace: bool) -> None:
        """The file appears whole or not at all."""
        os.makedirs(parent_of(path), exist_ok=True)
        draft = disk.child_of(parent_of(path), f".retape-{os.urandom(6).hex()}")
        try:
            os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
            self._copy_out(place, draft)
            os.chmod(draft, S_IMODE(os.stat(path if replace else place).st_mode) & 0o777)
            if not replace:
                # This fails if someone has made the file meanwhile.
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def _hold_back(self, place: str, name: str, why: str) -> None:
        try:
            self._copy_out(place, kept := self._keep("held-back", name))
            self._held_back.append(f"{name} was not written, because {why}. The replay's is at {kept}")
        except OSError as error:
            self._held_back.append(f"{name} was not written, because {why}, and cannot be kept: {error.strerror}")

    def _keep(self, part: str, name: str) -> str:
        """A path in the folder that is kept for this session in this working folder."""
        if not self._kept:
            private = os.path.join(self._names.temp, f"retape-kept-{os.getuid()}")
            with suppress(FileExistsError):
                os.mkdir(private, 0o700)
            status = os.lstat(private)
            if not S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
                raise PermissionError(0, f"{private} is not private")
            key = sha256(os.fsencode(self._owner)).hexdigest()[:12]
            self._kept = os.path.join(private, key)
        plain = {"~": "home", "<temp>": "temp", "": "root"}
        first, slash, rest = name.partition("/")
        path = os.path.join(self._kept, part, plain.get(first, first) + slash + rest)
        os.makedirs(parent_of(path), exist_ok=True)
        return path


def _reopen(descriptor: int, path: str) -> None:
    """Have what the program still writes to an open file go to the real one."""
    from fcntl import F_GETFL, fcntl

    with suppress(OSError):
        real = os.open(path, fcntl(descriptor, F_GETFL) & (os.O_ACCMODE | os.O_APPEND))
        os.lseek(real, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(real, descriptor, inheritable=os.get_inheritable(descriptor))
        os.close(real)
