"""Where a runtime runs: a scratch home and workspace, by default inside a bubblewrap jail.

The jail shows the system's programs and the runtime's own, read-only, and nothing else of the machine. Its network has
only its own loopback, where one port leads to the provider. Its paths are the same in every run.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from retape.base.system import bubblewrap
from retape.model.errors import RetapeError

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

_ETC = {
    "passwd": "user:x:1000:1000::/home/user:/bin/bash\n",
    "group": "user:x:1000:\n",
    "hosts": "127.0.0.1 localhost retape\n",
}
_LARGEST_FILE = 2**24


@dataclass(frozen=True)
class Scratch:
    """`root` is on this machine. `home`, `workspace` and `temp` are as the runtime sees them."""

    root: str
    jailed: bool

    @property
    def home(self) -> str:
        return "/home/user" if self.jailed else f"{self.root}/home"

    @property
    def workspace(self) -> str:
        return "/workspace" if self.jailed else f"{self.root}/workspace"

    @property
    def temp(self) -> str:
        return "/tmp" if self.jailed else f"{self.root}/tmp"

    def write_home(self, name: str, text: str) -> None:
        """Write a file in the home folder. Do so only before the runtime starts, since it could leave a link."""
        path = os.path.join(self.root, "home", name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def contents(self, path: str) -> str:
        """The text of a file of the workspace, or nothing. No link leads out of the workspace."""
        top = f"{self.root}/workspace/"
        with suppress(OSError, ValueError):
            real = os.path.realpath(os.path.join(top, path.removeprefix(f"{self.workspace}/")))
            if real.startswith(top) and os.path.isfile(real):
                with open(real, encoding="utf-8", newline="") as file:
                    return file.read(_LARGEST_FILE)
        return ""

    def jail(self, mounts: Iterable[str]) -> list[str]:
        """The words to put before a command."""
        folders = {self.home: "home", self.workspace: "workspace", self.temp: "tmp"}
        writable = {inside: f"{self.root}/{name}" for inside, name in folders.items()}
        readable = {f"/etc/{name}": f"{self.root}/{name}" for name in _ETC}
        return bubblewrap.jail(writable, readable, mounts, self.workspace)


def require_jail() -> None:
    if cause := bubblewrap.why_no_jail({"PATH": SYSTEM_PATH}):
        raise RetapeError(
            f"a transcript's commands really run, so runtimes need a jail, and {cause}. "
            "To run them unconfined, with your files and network in reach, give --no-sandbox."
        )


@contextmanager
def scratch(workspace: str | None, *, jailed: bool) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="retape-drift-", ignore_cleanup_errors=True) as folder:
        root = os.path.realpath(folder)
        for name in ("home", "workspace", "tmp"):
            os.mkdir(f"{root}/{name}")
        for name, text in _ETC.items():
            with open(f"{root}/{name}", "w") as file:
                file.write(text)
        if workspace is not None:
            try:
                shutil.copytree(workspace, f"{root}/workspace", symlinks=True, ignore=_not_copied, dirs_exist_ok=True)
            except OSError as error:
                raise RetapeError(f"cannot copy the workspace {workspace}: {error}") from None
        yield Scratch(root, jailed)


def _not_copied(folder: str, names: list[str]) -> list[str]:
    def is_special(path: str) -> bool:
        return not (os.path.islink(path) or os.path.isfile(path) or os.path.isdir(path))

    ours = (".retape", ".runtimes", "retape-drift-")
    return [name for name in names if name.startswith(ours) or is_special(os.path.join(folder, name))]
