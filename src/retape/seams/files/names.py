"""What a session calls a path, so that it means the same file in another folder and on another machine."""

import os
import sys
from types import FrameType

from retape.base import frames, machine
from retape.model.frozen import printable
from retape.model.patterns import deferred
from retape.seams.files.disk import child_of, is_within, parent_of

TEMP = "<temp>"
_PYTEST = deferred(r"^<temp>/pytest-of-[^/]+/pytest-\d+(?:/popen-gw\d+)?")
# What these read and write is code, or is about code.
CODE_READERS = frozenset(
    {"importlib", "_frozen_importlib", "_frozen_importlib_external", "importlib_metadata", "zipimport"}
    | {"site", "linecache", "inspect", "traceback", "warnings", "sysconfig", "pdb", "bdb", "_pytest", "coverage"}
)
_LOGGERS = ("logging", "loguru._file_sink")
_STANDARD = os.path.dirname(os.__file__) + "/"


class Names:
    def __init__(self) -> None:
        found = {role: os.path.realpath(folder) for role, folder in machine.paths().items()}
        self.root, self.temp = found["cwd"], found["temp"]
        roots = {self.temp: TEMP, found["home"]: "~", self.root: "."}
        self._roots = sorted(roots.items(), key=lambda item: -len(item[0]))
        # What `tempfile` has named, with the last part that it had in the recording.
        self.temporary: dict[str, str] = {}

    def of(self, path: str) -> str:
        if made := self.temporary_above(path):
            return printable(f"{self.of(parent_of(made))}/{self.temporary[made]}{path[len(made) :]}".removeprefix("./"))
        for folder, name in self._roots:
            if is_within(path, folder):
                rest = path[len(folder) :].lstrip("/")
                plain = name == "." and not rest.startswith(("~", "<"))
                whole = (rest if plain else child_of(name, rest)) if rest else name
                return printable(_PYTEST.sub(f"{TEMP}/pytest", whole) if name == TEMP else whole)
        return printable(path)

    def temporary_above(self, path: str) -> str | None:
        """The temporary file or folder that this path is, or is in."""
        while self.temporary and path != "/":
            if path in self.temporary:
                return path
            path = parent_of(path)
        return None

    def is_near(self, path: str) -> bool:
        """Whether it is in the working, home or temporary folder."""
        return any(is_within(path, folder) for folder, _ in self._roots)

    def is_above(self, path: str) -> bool:
        """Whether it is one of those folders or holds one, and so is there in every run."""
        return any(is_within(folder, path) for folder, _ in self._roots)


def is_system(path: str) -> bool:
    return path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/")


def is_code(path: str) -> bool:
    return path.endswith((".py", ".pyc"))


def is_installed(path: str) -> bool:
    """Whether it is part of Python, of a package, or of retape's store."""
    of_package = "/site-packages/" in path or "/dist-packages/" in path
    return of_package or path.startswith(_STANDARD) or "/__pycache__/" in path or "/.retape/" in path


def is_logging() -> bool:
    return any(frames.module_of(frame) in _LOGGERS for frame in frames.stack(sys._getframe(1)))


def is_tooling(*, alone: bool) -> bool:
    """Whether the call is an import's, a traceback's, a debugger's or pytest's, and so none of the program's.

    `alone` is the answer if only the standard library is on the stack, as in a pool's thread or before the main script.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = frames.module_of(frame).partition(".")[0]
        # The latter tries whether it can write, under a random name.
        if package in CODE_READERS or frame.f_code.co_name == "_get_default_tempdir":
            return True
        if package != "retape" and package not in sys.stdlib_module_names:
            return False
        frame = frame.f_back
    return alone
