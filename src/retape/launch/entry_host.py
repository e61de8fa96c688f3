"""The program that replays or forks a call of an entry: `python -m retape.launch.entry_host MODULE:FUNCTION`."""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from retape.base import frames
from retape.engine import port
from retape.engine.port import Port
from retape.engine.replay.run import Replay
from retape.entries.again import call_again, how_called
from retape.entries.call import was_cut_off
from retape.launch import program
from retape.model.errors import RetapeError


def _print(error: BaseException) -> None:
    """Without the frames that led to the user's code."""
    at = error.__traceback__
    while at is not None and at.tb_next is not None and not frames.is_user_module(at.tb_frame.f_globals):
        at = at.tb_next
    traceback.print_exception(type(error), error, at)


def _leave(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)


def main(name: str) -> None:
    if not program.running or not isinstance(run := program.running[0].run, Replay):
        sys.exit("This is for `retape replay` and `retape fork` to run.")
    running, events = program.running[0], run.index.events

    def end(error: BaseException | None) -> NoReturn:
        """The session ended with the call, so what the call has left running is no part of it."""
        with port.unrecorded():
            running.end(error)
            if error is not None and not was_cut_off(error):
                _print(error)
            _leave(error is not None or run.stopped)

    if run.trust.trusted and (folder := how_called(events).get("folder")):
        sys.path.append(os.path.abspath(folder))
    try:
        call_again(Port.main(run), name, events, end)
    except RetapeError as error:
        with port.unrecorded():
            if error.__cause__ is not None:
                _print(error.__cause__)
            running.refuse(str(error))


if __name__ == "__main__":
    main(sys.argv[1])
