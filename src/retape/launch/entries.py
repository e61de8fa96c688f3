"""Launches a server whose entries are recorded, and says which command runs a session again."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from retape.base import boot, machine
from retape.base.settings import Settings, is_entry
from retape.launch import process
from retape.launch.folder import Folder
from retape.launch.launcher import check_flags
from retape.model.errors import InvalidInput
from retape.model.manifest import Manifest

_HOST = "retape.launch.entry_host"


class Served(NamedTuple):
    status: int
    # The entries that any of the command's processes defined.
    found: set[str]
    stored: int
    dropped: int


def serve(settings: Settings, store: str, manifest: Manifest, command: Sequence[str]) -> Served:
    """Every Python process of the command records, since a server's workers may be forked or started anew."""
    from retape.entries.recorder import Orders

    check_flags(command)
    folder = Folder.new()
    try:
        orders = Orders(settings=msgspec.structs.replace(settings, store=None), manifest=manifest, tally=folder.notes)
        given = {boot.ENTRIES_VARIABLE: msgspec.json.encode(orders).decode(), "RETAPE_STORE": store}
        given |= {"PYTHONPATH": boot.python_path(), "PYTHONHASHSEED": process.recording_seed()}
        status = process.wait(process.start(command, os.environ | given))
        found, stored, dropped = set(), 0, 0
        with open(folder.notes, errors="replace") as file:
            for line in file:
                match line.split():
                    case [name]:
                        found.add(name)
                    case [more_stored, more_dropped]:
                        stored, dropped = stored + int(more_stored), dropped + int(more_dropped)
        return Served(status, found, stored, dropped)
    finally:
        folder.remove()


def allowed_entry(manifest: Manifest, settings: Settings, *, bundle: bool = False) -> str | None:
    """The session's entry, if it may be imported: the user has named it, or recorded it on this machine."""
    entry = manifest.entry
    if entry is None or not is_entry(entry):
        return None
    is_own_fork = manifest.command[-2:] == (_HOST, entry) and not (bundle or manifest.source)
    return entry if entry in settings.entries or is_own_fork or _is_own(manifest, bundle) else None


def _is_own(manifest: Manifest, bundle: bool) -> bool:
    foreign = bundle or manifest.source is not None or manifest.capture.foreign
    return not foreign and manifest.environment.host == machine.host()


def entry_refused(entry: str) -> str:
    why = "the session came from a file or another machine, and retape does not import what it names unless you do"
    return f"{why}. If you trust it, add --entry {shlex.quote(entry)}, or list it under entries in [tool.retape]"


def program_of(manifest: Manifest, settings: Settings, typed: Sequence[str], *, bundle: bool = False) -> Sequence[str]:
    """The command that runs a session again: the one that was `typed`, or else one that is safe to run unasked.

    A single `module:function` may be typed for a command. If there is no command, this raises InvalidInput.
    """
    entry = allowed_entry(manifest, settings, bundle=bundle)
    if typed and not (len(typed) == 1 and is_entry(typed[0])):
        return typed
    if typed and manifest.entry is None:
        raise InvalidInput("this session is of a whole program, and not one call of an entry")
    if entry := typed[0] if typed else entry:
        python = manifest.environment.paths.get("python", "") if _is_own(manifest, bundle) else ""
        return python if os.path.isfile(python) else sys.executable, "-m", _HOST, entry
    if manifest.entry is not None and (bundle or manifest.source or not manifest.command):
        raise InvalidInput(entry_refused(manifest.entry))
    if not manifest.command:
        raise NoCommand(f"{'imported, with ' * bool(manifest.source)}no command. Say what to run: -- python agent.py")
    if bundle or manifest.source:
        raise NoCommand("the command came from a file, so it runs only if you type it after --")
    return manifest.command


class NoCommand(InvalidInput):
    """A session of a whole program has no command that may be run unasked."""
