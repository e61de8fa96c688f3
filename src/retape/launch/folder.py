"""The private folder through which the command and the program's process talk."""

import os
from contextlib import suppress

from retape.base import system
from retape.model.errors import InvalidInput


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        # Locked until it is written.
        self.job = os.path.join(path, "job")
        # Made by the first Python process, which is the program. Any later one is guarded.
        self.claim = os.path.join(path, "claim")
        self.notes = os.path.join(path, "notes")
        self.result = os.path.join(path, "result")
        # Where a replay writes.
        self.scratch = os.path.join(path, "scratch")
        self.missing = os.path.join(path, "missing")
        # The seal's: a file that the program writes to, and a pipe that it reads.
        self.permits = os.path.join(path, "permits")
        self.refusals = os.path.join(path, "refusals")

    @classmethod
    def new(cls) -> "Folder":
        # Not by `tempfile` and `shutil`, whose imports would be a twentieth of the wait for the program.
        parent = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        folder = cls(os.path.join(parent, f"retape-{os.urandom(8).hex()}"))
        try:
            os.mkdir(folder.path, 0o700)
            open(folder.notes, "w").close()
        except OSError as error:
            raise InvalidInput(f"cannot make a folder in {parent}: {error.strerror}. Set TMPDIR to another.") from None
        return folder

    def remove(self) -> None:
        with suppress(OSError):
            system.remove_tree(self.path)
