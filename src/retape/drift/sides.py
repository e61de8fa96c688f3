"""Plays one transcript on one side: through a fresh session of a runtime, or as it was recorded."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from retape.drift import tools
from retape.drift.cells import Cell, Played, Result, Said
from retape.drift.masks import Mask
from retape.drift.observer import Observer, calls_of
from retape.drift.process import Lost, Process, TurnFailed
from retape.drift.providers import Endpoint, Live, Scripted
from retape.drift.runtimes.base import Runtime
from retape.drift.transcripts import ScriptedTurn, Transcript
from retape.launch import jail
from retape.model.conversation import Message, Part, Text


@dataclass(frozen=True)
class Conditions:
    """What is the same for both sides of a transcript. Without an `endpoint`, the provider plays the transcript."""

    workspace: str | None
    jailed: bool
    endpoint: Endpoint | None
    timeout: float
    since: float
    on_turn: Callable[[], None]
    stop: threading.Event


def play(runtime: Runtime | None, transcript: Transcript, conditions: Conditions) -> list[Played]:
    folders = {transcript.folder: "<workspace>"}
    if runtime is None:
        played = [_recorded(number, turn, transcript.folder) for number, turn in enumerate(transcript.turns, 1)]
        for _ in played:
            conditions.on_turn()
    else:
        with jail.scratch(conditions.workspace, jailed=conditions.jailed) as scratch:
            played = _run(runtime, transcript, scratch, conditions)
        folders = {scratch.workspace: "<workspace>", scratch.home: "<home>", scratch.temp: "/tmp"} | folders
    mask = Mask(folders, conditions.since)
    for each in played:
        each.cell.final_text = mask(each.cell.final_text)
        for call in each.cell.tool_calls:
            call.arguments = mask(call.arguments)
            if call.result is not None:
                call.result = Result(mask(call.result.output), call.result.is_error, call.result.exit_code)
    return played


def _run(runtime: Runtime, transcript: Transcript, scratch: jail.Scratch, conditions: Conditions) -> list[Played]:
    observer, endpoint = Observer(scratch.workspace), conditions.endpoint
    provider = Live(observer, endpoint) if endpoint else Scripted(observer, scratch, transcript.folder)
    played: list[Played] = []
    process: Process | None = None
    state: dict[str, Any] = {}
    with provider.server:
        runtime.prepare(scratch, provider.environ)
        try:
            for number, turn in enumerate(transcript.turns, 1):
                observer.begin(number, turn.prompt)
                provider.begin(turn.steps)
                if process is None:
                    fresh, state = Process(scratch, provider.server, conditions.stop), {}
                    runtime.start(fresh, scratch, provider.environ)
                    process = fresh
                    observer.restarted()
                process.allow(conditions.timeout)
                text, errors = "", []
                try:
                    text = runtime.turn(process, turn.prompt, state)
                except TurnFailed as error:
                    errors.append(str(error))
                    if isinstance(error, Lost):
                        process.close()
                        process = None
                played.append(observer.end(text, errors))
                conditions.on_turn()
        finally:
            if process is not None:
                process.close()
    return played


def _recorded(number: int, turn: ScriptedTurn, folder: str) -> Played:
    cell = Cell(number, turn.prompt, final_text=turn.steps[-1].text, usage=turn.recorded.usage, seconds=turn.seconds)
    cell.structure = ["user", *["assistant", "tool"] * (len(turn.steps) - 1), "assistant"]
    # An error that the agent recovered from did not fail the turn.
    cell.errors = [] if cell.final_text else turn.recorded.errors[-1:]
    said = []
    for step in turn.steps:
        parts: tuple[Part, ...] = (*[Text(step.text)] * bool(step.text), *(use.call for use in step.tools))
        said.append(Said(turn.started, Message("assistant", parts)))
        for use in step.tools:
            cell.tool_calls += calls_of(use, tools.neutral(use.call, folder))
            if use.result is not None:
                said.append(Said(turn.started, Message("tool", (use.result,))))
    said[-1].usage = cell.usage
    return Played(cell, turn.started, said)
