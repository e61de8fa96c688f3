"""Any program that reads one `{"text": …}` line for each user turn, and writes one when the turn ends."""

import os
import re
from typing import Any

from retape.drift import programs
from retape.drift.process import Process, TurnFailed
from retape.drift.runtimes.base import Runtime, Variant, words_of
from retape.launch.jail import Scratch
from retape.wire.dialects.loose import as_text

_SETTING = re.compile(r"(\w+)=(.*)", re.DOTALL)


class Lines(Runtime):
    def start(self, process: Process, scratch: Scratch, provider: dict[str, str]) -> None:
        self.spawn(process, [], self.environ(scratch, provider))

    def turn(self, process: Process, text: str, state: dict[str, Any]) -> str:
        process.send({"text": text})
        while "text" not in (answer := process.receive()) and not answer.get("error"):
            pass
        if answer.get("error"):
            raise TurnFailed(f"reported an error: {as_text(answer['error'])}")
        return as_text(answer["text"])


class Command(Lines):
    def __init__(self, variant: Variant) -> None:
        words = words_of(variant.command or "")
        self._environ = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        # The jail has to show the program that comes after `env` and its settings.
        if os.path.basename(words[0]) == "env" and words[1:] and not words[1].startswith("-"):
            del words[0]
        while words[1:] and (setting := _SETTING.fullmatch(words[0])):
            self._environ[setting[1]] = setting[2]
            del words[0]
        super().__init__(variant, programs.locate(words))
        if words[1:2] == ["-m"]:
            # `python -m` looks in the working folder, and will run in another.
            self._environ["PYTHONPATH"] = os.getcwd()
            self.program.mounts.extend(programs.sources(os.getcwd(), ".py"))

    def environ(self, scratch: Scratch, provider: dict[str, str]) -> dict[str, str]:
        return self._environ | super().environ(scratch, provider)
