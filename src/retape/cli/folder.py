"""The private folder through which the command and the program's process talk."""

import os


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path
        # Locked until it is written.
        self.job = os.path.join(path, "job")
        # Made by the first Python process, which is the program. Any later one is guarded.
        self.claim = os.path.join(path, "claim")
        self.notes = os.path.join(path, "notes")
        self.result = os.path.join(path, "result")
        self.missing = os.path.join(path, "missing")

    @classmethod
    def new(cls) -> "Folder":
        import tempfile

        folder = cls(tempfile.mkdtemp(prefix="retape-"))
        open(folder.notes, "w").close()
        return folder

    def remove(self) -> None:
        import shutil

        shutil.rmtree(self.path, ignore_errors=True)
