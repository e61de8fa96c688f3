"""What every runtime offers, and the settings that make a variant of one."""

import os
import shlex
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from retape.drift import programs
from retape.drift.process import Process
from retape.launch.jail import SYSTEM_PATH, Scratch
from retape.model.errors import InvalidInput

_DEFAULT_MODEL = "gpt-5.5"


class Variant(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table under `[tool.retape.runtimes]`. `command` is the program of `base`, or with no base, any program."""

    base: str | None = None
    command: str | None = None
    model: str | None = None
    prompt: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    mounts: tuple[str, ...] = ()
    config: dict[str, Any] = {}


def words_of(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidInput(f"cannot read the command {command!r}: {error}") from None
    if not words:
        raise InvalidInput("a runtime's command is empty")
    return words


class Runtime(ABC):
    """One object serves many sessions at once, so what belongs to a session lives in its process or `state`."""

    def __init__(self, variant: Variant, program: programs.Program) -> None:
        self.variant = variant
        self.program = program

    def prepare(self, scratch: Scratch, provider: dict[str, str]) -> None:  # noqa: B027
        """Write the files that it needs in its home. `provider` holds the variables that lead to the provider."""

    @abstractmethod
    def start(self, process: Process, scratch: Scratch, provider: dict[str, str]) -> None: ...

    @abstractmethod
    def turn(self, process: Process, text: str, state: dict[str, Any]) -> str:
        """Send a user turn, and return what the runtime tells its user. `state` is empty for a new process."""

    def environ(self, scratch: Scratch, provider: dict[str, str]) -> dict[str, str]:
        users = [] if scratch.jailed else os.get_exec_path()
        path = os.pathsep.join([*self.program.folders, *users, SYSTEM_PATH])
        fixed = {"TZ": "UTC", "LANG": "C.UTF-8", "USER": "user", "SHELL": "/bin/bash", "DO_NOT_TRACK": "1"}
        asked = {"RETAPE_MODEL": self.variant.model, "RETAPE_PROMPT": self.variant.prompt}
        given = {name: value for name, value in asked.items() if value} | self.variant.env
        return fixed | {"PATH": path, "HOME": scratch.home, "TMPDIR": scratch.temp} | provider | given

    def spawn(self, process: Process, arguments: list[str], environ: dict[str, str]) -> None:
        command = [*self.program.command, *arguments, *self.variant.args]
        process.start(command, environ, [*self.program.mounts, *self.variant.mounts])


class Packaged(Runtime):
    """A maker's own program, installed from npm."""

    executable: ClassVar[str]
    package: ClassVar[str]

    def __init__(self, variant: Variant) -> None:
        if variant.command is None and programs.find(self.executable) is None:
            raise InvalidInput(
                f"{self.executable} is not installed. With Node 22.19 or later, run: npm install -g {self.package}\n"
                "In a checkout of retape, `make runtimes` installs it."
            )
        super().__init__(variant, programs.locate(words_of(variant.command or self.executable)))
        self.model = variant.model or _DEFAULT_MODEL
