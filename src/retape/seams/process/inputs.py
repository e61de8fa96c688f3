"""All that a child is given as it starts, as the request that a replay compares.

command, executable   as given
cwd                   its folder, if that was given or the program has moved
env, unset            the variables that the program has changed or removed
options               its user, groups, umask and session, if any is given
stdin                 the content of a file that is its standard input
files                 its scripts or instructions, each with a path and a content

Content is `text`, so that it is redacted and folders in it are masked. If it is long or binary, it is a `sha256`.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fcntl import F_GETFL, fcntl
from hashlib import sha256
from stat import S_ISREG
from typing import Any

from retape.base import frames
from retape.engine import port
from retape.engine.port import Port
from retape.model.frozen import Payload
from retape.seams.process import scripts, variables
from retape.seams.process.output_files import descriptor_of
from retape.seams.process.variables import word

DEVNULL = -3
_LONGEST_TEXT = 2**20
_OPTIONS = {"umask": -1, "start_new_session": False} | dict.fromkeys(("user", "group", "extra_groups"))


def is_line(command: Any) -> bool:
    return isinstance(command, str | bytes | os.PathLike)


def _redacted_command(lane: Port, command: Any) -> str | list[str]:
    if not is_line(command):
        return lane.redactor.command([*map(word, command)])
    # A shell's line is redacted word by word, with its spaces kept.
    parts = re.split(r"(\s+)", word(command))
    parts[::2] = lane.redactor.command(parts[::2])
    return "".join(parts)


def _outline(command: str | Sequence[str]) -> tuple[str, int]:
    """The program's name and the number of words, which are the same on every machine."""
    words = command.split() if isinstance(command, str) else command
    return os.path.basename("".join(words[:1])), len(words)


def _content(descriptor: int, start: int = 0, *, text_only: bool = False) -> Payload:
    """This does not move the descriptor, which the child may share."""
    data = os.pread(descriptor, _LONGEST_TEXT + 1, start)
    with suppress(UnicodeDecodeError):
        if len(data) <= _LONGEST_TEXT and b"\0" not in data:
            return {"text": data.decode()}
    if text_only:
        return {}
    digest = sha256()
    while data:
        digest.update(data)
        data = os.pread(descriptor, _LONGEST_TEXT, start := start + len(data))
    return {"sha256": digest.hexdigest()}


def _read(path: str, *, text_only: bool = False) -> Payload:
    """This counts as the program's own read, so the session holds the file if the run goes on to change it."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return _content(file.fileno(), text_only=text_only)
    return {}


def _standard_input(given: Any) -> Payload:
    descriptor = descriptor_of(given)
    if descriptor == DEVNULL:
        return {"stdin": {"text": ""}}
    with suppress(OSError), port.unrecorded():
        is_file = descriptor is not None and descriptor > 0 and S_ISREG(os.fstat(descriptor).st_mode)
        if descriptor and is_file and fcntl(descriptor, F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            return {"stdin": _content(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR))}
    return {}


def _instructions(lane: Port, words: list[str], folder: str) -> Iterator[tuple[str, Payload]]:
    """Those outside the project are the user's own. Their text is not stored, and a change is only a notice."""
    paths, others = scripts.instructions(words, folder), []
    for path in paths:
        content = _read(path)
        paths += [found for found in scripts.imported_by(path, content.get("text", "")) if found not in paths]
        if path.startswith((folder + "/", lane.root + "/")):
            yield path, content
        else:
            others.append((path, sha256(repr(content).encode()).hexdigest()[:16]))
    now = [digest for _, digest in others]
    if scripts.is_agent(words) and lane.read("instructions", lambda: now) != now:
        named = ", ".join(frames.short_path(path) for path, _ in others) or "there are none now"
        lane.notice(f"The instructions that {os.path.basename(words[0])} reads outside the project differ: {named}.")


def _files(lane: Port, command: Any, options: Mapping[str, Any], folder: str) -> Iterator[tuple[str, Payload]]:
    words = [os.fsdecode(command)] if is_line(command) else [*map(os.fsdecode, command)]
    if options.get("shell"):
        found = scripts.in_line(words[0] if words else "", folder)
        words = words[0].split() if words else []
    else:
        found = scripts.in_words([os.fsdecode(options.get("executable") or "".join(words[:1])), *words[1:]], folder)
    for path, surely in dict(found).items():
        yield path, _read(path, text_only=not surely)
    yield from _instructions(lane, words, folder)


def _with_missing(lane: Port, files: list[Payload], recorded: list[Payload]) -> list[Payload]:
    """A replay starts no child, so it can do without a script that is not on this machine."""
    if len(files) >= len(recorded):
        return files
    here = {file["path"]: file for file in files}
    missing = [file["path"] for file in recorded if file["path"] not in here]
    lane.notice(f"A child's file is not here, and so was not compared: {', '.join(missing)}.")
    return [here.get(file["path"], file) for file in recorded]


def _renumbered(now: Any, recorded: Any, numbers: Mapping[str, str]) -> Any:
    """The recorded text in place of each that differs from it only in the numbers of passed descriptors."""
    if isinstance(now, dict) and isinstance(recorded, dict):
        return {key: _renumbered(value, recorded.get(key), numbers) for key, value in now.items()}
    if isinstance(now, list) and isinstance(recorded, list) and len(now) == len(recorded):
        return [_renumbered(*pair, numbers) for pair in zip(now, recorded, strict=True)]
    if isinstance(now, str) and isinstance(recorded, str):
        new, old = (re.split(r"(\d+)", text) for text in (now, recorded))
        if len(new) == len(old) and all(b in (a, numbers.get(a)) for a, b in zip(new, old, strict=True)):
            return recorded
    return now


def request(lane: Port, command: Any, options: Mapping[str, Any]) -> Payload:
    """`options` are those of `subprocess.Popen`."""
    cwd, env = options.get("cwd"), options.get("env")
    payload: Payload = {"command": _redacted_command(lane, command)}
    if lane.manifest.format_version == 1:
        return payload | ({} if cwd is None else {"cwd": word(cwd)}) | variables.changed_in_format_1(lane, env)
    if options.get("executable") is not None:
        payload["executable"] = word(options["executable"])
    if given := {name: str(options[name]) for name, usual in _OPTIONS.items() if options.get(name, usual) != usual}:
        payload["options"] = given
    try:
        folder = os.path.abspath(os.fsdecode(cwd or "."))
    except OSError:
        # The working folder has been deleted, which a child may not mind.
        folder = lane.root
    if cwd is not None or folder != lane.root:
        payload["cwd"] = word(folder)
    recorded = lane.expected()
    if _outline(recorded.get("command", "")) != _outline(payload["command"]):
        recorded = {}
    payload |= variables.changed(lane, env, recorded) | _standard_input(options.get("stdin"))
    if passed := [*map(str, options.get("pass_fds") or ())]:
        numbers = dict(zip(passed, lane.read("passed descriptors", lambda: passed), strict=False))
        payload = _renumbered(payload, recorded, numbers)
    found = _files(lane, command, options, folder)
    files = [{"path": word(path.removeprefix(folder + "/")), **content} for path, content in found if content]
    files = _with_missing(lane, files, recorded.get("files", []))
    return payload | ({"files": files} if files else {})
