"""The bundles that differ between a git revision and the working tree."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retape.model.errors import InvalidInput, RetapeError
from retape.model.excerpt import one_line
from retape.model.manifest import Session
from retape.store.bundle import is_bundle, read_bundle

_FILES = ("--", "*.jsonl", "*.jsonl.zst")


class Changed(NamedTuple):
    """A side is None where the file is not there. `error` says why one could not be read."""

    path: str
    old: Session | None
    new: Session | None
    error: str | None = None


def _git(*arguments: str, folder: str = ".") -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise InvalidInput(f"--git needs git, which cannot be run: {error.strerror}") from None
    if done.returncode:
        raise InvalidInput(f"git says: {one_line(done.stderr.decode(errors='replace').strip(), 300)}")
    return done.stdout


def _tree(revision: str | None) -> str:
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{revision or 'HEAD'}^{{tree}}").decode().strip()
    except InvalidInput:
        if revision:
            raise InvalidInput(f"git knows no revision {revision!r}. Give one, such as main or HEAD~1.") from None
        # Nothing has been committed yet.
        return _git("hash-object", "-t", "tree", "--stdin").decode().strip()


def changed_bundles(revision: str | None) -> Iterator[Changed]:
    """In the whole repository. Files that git does not track yet count, unless it ignores them."""
    root = os.fsdecode(_git("rev-parse", "--show-toplevel").removesuffix(b"\n"))
    tree = _tree(revision)
    listed = os.fsdecode(_git("diff", "--name-status", "--no-renames", "-z", tree, *_FILES, folder=root)).split("\0")
    untracked = os.fsdecode(_git("ls-files", "--others", "--exclude-standard", "-z", *_FILES, folder=root)).split("\0")
    statuses = dict.fromkeys(untracked[:-1], "A") | dict(zip(listed[1::2], listed[::2], strict=False))
    with tempfile.TemporaryDirectory() as folder:
        for name, status in sorted(statuses.items()):
            old, new = Path(folder, Path(name).name), Path(os.path.relpath(Path(root, name)))
            old.write_bytes(b"" if status == "A" else _git("cat-file", "--filters", f"{tree}:{name}", folder=root))
            sides = [side if side.is_file() and side.stat().st_size else None for side in (old, new)]
            if any(side and is_bundle(side) for side in sides):
                try:
                    before, after = (read_bundle(side) if side else None for side in sides)
                except RetapeError as error:
                    yield Changed(str(new), None, None, str(error).replace(str(old), f"{revision or 'HEAD'}:{name}"))
                else:
                    yield Changed(str(new), before, after)
