"""Runs the program under a job, and finds out how its run ended."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from retape.engine.runtime.outcome import Outcome, child_hazard
from retape.launch import job as jobs
from retape.launch import process
from retape.launch.folder import Folder
from retape.launch.job import Imports, Job
from retape.launch.process import exit_code
from retape.model.errors import InvalidInput, RetapeError, StoreError
from retape.model.manifest import Manifest
from retape.store.reading import Absent
from retape.store.store import Store

if TYPE_CHECKING:
    from retape.launch.seal.keeper import Seal


class Ended(NamedTuple):
    # Negative if a signal killed it.
    status: int
    # None if it died before it could say.
    outcome: Outcome | None
    # Where other Python processes of the command reached outside.
    notes: list[str]
    imports: Imports | None = None


def check_flags(command: Sequence[str]) -> None:
    for index, word in enumerate(command):
        if os.path.basename(word).startswith("python"):
            for flag in command[index + 1 :]:
                if not flag.startswith("-") or flag[1:2] in ("m", "c"):
                    return
                if flag[1:2] not in ("-", "W", "X") and set(flag) & set("IES"):
                    raise InvalidInput(f"Python's {flag} keeps retape out of the program. Leave it off.")


def launch(
    job: Job, command: Sequence[str], *, hash_seed: str | None, prefix: Sequence[str] = (), seal: "Seal | None" = None
) -> Ended:
    check_flags(command)
    if process.ahead and process.ahead[0].command == [*prefix, *command]:
        program = process.ahead.pop()
    else:
        program = process.Waiting([*prefix, *command], hash_seed, seal)
    with closing(program):
        return read_ending(program.folder, command, program.run(msgspec.json.encode(job)), seal)


def read_ending(folder: Folder, command: Sequence[str], status: int, seal: "Seal | None") -> Ended:
    if os.path.exists(folder.missing):
        with open(folder.missing) as file:
            python, _, why = file.read().partition("\n")
        raise InvalidInput(
            f"the program's Python, {python}, lacks retape ({why}), so the program was not run. "
            "Install retape in that environment, which needs Python 3.11 or later."
        )
    result = jobs.read_result(folder)
    if result is not None and result.error is not None:
        raise RetapeError(result.error)
    if not os.path.exists(folder.claim):
        result_of_that = "whatever it did was live and unrecorded"
        if seal is not None and seal.enforce and not seal.unavailable:
            refused = "".join(f" The seal refused this: {refusal.what}." for refusal in seal.unreported()[:1])
            result_of_that = f"nothing was replayed.{refused}".removesuffix(".")
        raise InvalidInput(
            f"{command[0]} ended with status {exit_code(status)} and started no Python that retape could enter, so "
            f"{result_of_that}. A wrapper script has to keep what is in PYTHONPATH. For a program in another "
            "language, record with --proxy."
        )
    notes = []
    if os.path.getsize(folder.notes):
        from retape.seams.process.children import read_notes

        notes = read_notes(folder.notes)
    return Ended(status, result.outcome if result else None, notes, result.imports if result else None)


def amend_ending(store: Store, manifest: Manifest, ended: Ended) -> Manifest:
    """Add to a new session what only the parent of its process knows."""
    # The program has been told already if the store has failed. And a finished session is anybody's to prune.
    with suppress(StoreError, Absent):
        store.recorder_has_gone(manifest.id)
        hazards = (*store.manifest(manifest.id).hazards, *map(child_hazard, ended.notes))
        return store.amend(manifest.id, exit_code=exit_code(ended.status), hazards=hazards)
    return manifest
