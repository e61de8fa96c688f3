"""Finds a runtime's program, and the least that a jail must show of this machine for it to run."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from retape.model.errors import InvalidInput

_PYTHON = re.compile(r"python[\d.]*")
_ASK_PYTHON = "import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix, sys.path]))"
_SOURCES = {".py": (".py",), ".sh": (".sh",)} | dict.fromkeys(
    (".js", ".mjs", ".cjs", ".ts"), (".js", ".mjs", ".cjs", ".ts")
)


class Program(NamedTuple):
    """`folders` go before the system's on PATH."""

    command: list[str]
    mounts: list[str]
    folders: list[str]


def find(name: str) -> str | None:
    """A program in a `.runtimes` folder at or above the working folder or retape's source, or else on PATH."""
    places = [Path.cwd(), *Path.cwd().parents, Path(__file__).parents[3]]
    # In a shared folder such as /tmp, anyone could have made one.
    ours = [
        each for place in places if (each := place / ".runtimes").is_dir() and each.stat().st_uid in (0, os.getuid())
    ]
    folders = [str(each / inner) for each in ours for inner in ("node_modules/.bin", "node/bin")]
    found = shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)]))
    return found and os.path.abspath(found)


def locate(words: list[str]) -> Program:
    """A command with its paths made absolute, since it will run in another folder."""
    first = find(os.path.expanduser(words[0]))
    if first is None:
        raise InvalidInput(f"cannot run {words[0]}: there is no such program, or it is not executable")
    command = [first, *(os.path.abspath(word) if os.path.isfile(word) else word for word in words[1:])]
    files = [word for word in command if os.path.isfile(word)]
    mounts = [path for file in files for path in _beside(file)]
    if _PYTHON.fullmatch(os.path.basename(first)):
        command[0], needed = python(first)
        return Program(command, mounts + needed, [os.path.dirname(command[0])])
    if interpreter := _interpreter(first):
        inner = locate(interpreter)
        command = [*inner.command, os.path.realpath(first), *command[1:]]
        return Program(command, mounts + inner.mounts, inner.folders)
    return Program(command, mounts + _installation(first), [os.path.dirname(first)])


def _interpreter(path: str) -> list[str]:
    with open(path, "rb") as file:
        line = file.readline(512)
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return [word for word in words[1:] if word != "-S"] if words and words[0].endswith("/env") else words


@cache
def python(program: str = sys.executable) -> tuple[str, list[str]]:
    """The interpreter behind a name, which may be a shim's, with its libraries and editable packages."""
    try:
        asked = subprocess.run([program, "-I", "-c", _ASK_PYTHON], capture_output=True, check=True, timeout=60)
        executable, prefix, base, paths = json.loads(asked.stdout)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise InvalidInput(f"cannot run {program}: {error}") from None
    mounts = [*_prefix(prefix), *_prefix(base), *_installation(executable)]
    others = [path for path in paths if not path.startswith((prefix + "/", base + "/"))]
    return executable, mounts + [source for path in others for source in sources(path, ".py")]


def _prefix(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in ("bin", "lib", "lib64", "ssl", "pyvenv.cfg")]


def _installation(program: str) -> list[str]:
    """The program, each link on the way to it, and the libraries installed with them."""
    mounts = [program]
    prefix = Path(program).parent.parent
    if Path(program).parent.name == "bin" and (prefix / "lib").is_dir() and prefix not in (Path("/"), Path.home()):
        mounts += _prefix(str(prefix))
    if os.path.islink(program):
        mounts += _installation(os.path.normpath(os.path.join(os.path.dirname(program), os.readlink(program))))
    return mounts


def _beside(file: str) -> list[str]:
    real = Path(os.path.realpath(file))
    if packages := [folder for folder in real.parents if folder.name == "node_modules"]:
        return [file, str(packages[-1])]
    return [file, str(real), *sources(str(real.parent), real.suffix)]


def sources(folder: str, suffix: str) -> list[str]:
    """The code in a folder that a script of this kind could import. Its other files, such as `.env`, stay hidden."""
    if suffix not in _SOURCES or not os.path.isdir(folder):
        return []
    entries = [entry.path for entry in os.scandir(folder)]
    found = [path for path in entries if path.endswith(_SOURCES[suffix])]
    if suffix == ".py":
        return found + [path for path in entries if os.path.isfile(os.path.join(path, "__init__.py"))]
    packages = [os.path.join(folder, name) for name in ("package.json", "node_modules")]
    return found if suffix == ".sh" else found + packages
