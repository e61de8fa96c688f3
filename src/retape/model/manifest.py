"""The manifest, which describes a session, and the states that a session can be in.

A session keeps the `format_version` that it was recorded with, and so do its forks, and that decides which rules apply
to it. A new field needs a default, since defaults are left out of the integrity hash. For the same reason, a released
field keeps its name, its default and its place among the other released fields.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from retape.model.errors import InvalidInput
from retape.model.event import Event

FORMAT_VERSION = 2

State = Literal["recording", "complete", "failed", "interrupted"]
_STATES = get_args(State)
Action = Literal["started", "stopped", "replayed", "diverged", "exported"]


class _Part(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Environment(_Part, frozen=True, kw_only=True):
    """Where a run took place. `paths` holds the folders that do not count when requests are compared."""

    retape: str = ""
    python: str = ""
    platform: str = ""
    timezone: str | None = None
    hash_seed: str | None = None
    paths: dict[str, str] = {}
    # A hash that tells one machine and user from another. Only a session with an `entry` has it.
    host: str = ""


class Redaction(_Part, frozen=True, kw_only=True):
    """The rules that a session was redacted with. Replay applies the same ones before it compares."""

    profile: Literal["none", "default", "strict"] = "default"
    fields: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()


class Late(_Part, frozen=True):
    """A secret that was stored before it was recognised. It lies at this place in one of the session's texts."""

    name: str
    start: int
    end: int
    digest: str


class Hidden(_Part, frozen=True, kw_only=True):
    """What a recording has noted of the values behind its placeholders."""

    salt: str = ""
    # A value under a name such as `key` may be data. 16 bits of its salted hash tell a replay whether it has changed.
    checks: dict[str, str] = {}
    late: tuple[Late, ...] = ()


class Capture(_Part, frozen=True, kw_only=True):
    """What was asked of the recording, which a replay has to ask too."""

    tools: tuple[str, ...] = ()
    pass_through: tuple[str, ...] = ()
    files: bool = False
    # It holds the files that the run changed. With `files` too, it also holds those that it read in the working folder.
    changed_files: bool = False
    proxy: bool = False
    # The events hold no lanes or readings, so calls are matched by their content alone.
    by_content: bool = False
    # It is a fork of a bundle or of an imported session, and so is trusted no more than that is.
    foreign: bool = False
    # Each is a `PATH=VALUE` of `fork --set`, by which its model requests were changed.
    changes: tuple[str, ...] = ()


class Hazard(_Part, frozen=True, kw_only=True):
    """Something that the program did and that a replay cannot answer from the session."""

    kind: Literal["file", "socket", "native", "process", "value"]
    what: str
    location: str | None = None
    remedy: str = ""


class Manifest(_Part, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    id: str
    name: str | None = None
    notes: str = ""
    agent: str | None = None
    command: tuple[str, ...] = ()
    state: State = "recording"
    started: float = 0.0
    ended: float | None = None
    exit_code: int | None = None
    error: str | None = None
    environment: Environment = Environment()
    capture: Capture = Capture()
    redaction: Redaction = Redaction()
    hazards: tuple[Hazard, ...] = ()
    parent: str | None = None
    forked_at: int | None = None
    edited: bool = False
    # Where an imported session came from. Its command is never run unless the user types it.
    source: str | None = None
    event_count: int = 0
    counts: dict[str, int] = {}
    models: tuple[str, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    fingerprint: str = ""
    integrity: str = ""
    replay_count: int = 0
    hidden: Hidden = Hidden()
    tags: dict[str, str] = {}
    # The function, as `module:name`, of which this session is one call.
    entry: str | None = None

    @property
    def failed(self) -> bool:
        """Whether the program did. If it was the store that failed, the `state` says so."""
        return self.error is not None or bool(self.exit_code)

    @property
    def label(self) -> str:
        """What to call this session in a message or a command."""
        return self.name or self.id

    def with_(self, **changes: Any) -> "Manifest":
        """A changed copy. A session leaves `recording` once, and never changes state again."""
        state = changes.get("state", self.state)
        if state not in _STATES:
            raise InvalidInput(f"state must be one of {', '.join(_STATES)}, not {state!r}")
        if state != self.state and self.state != "recording":
            raise InvalidInput(f"session {self.id} is {self.state}, so it cannot become {state}")
        return msgspec.structs.replace(self, **changes)


_FORMAT_1_FIELDS: dict[type, str] = {
    Environment: "retape python platform timezone hash_seed paths",
    Redaction: "profile fields patterns",
    Capture: "tools pass_through files proxy by_content",
    Hazard: "kind what location remedy",
    Manifest: "format_version id name notes agent command state started ended exit_code error environment capture"
    " redaction hazards parent forked_at edited source event_count counts models input_tokens output_tokens"
    " fingerprint integrity replay_count",
}


def as_written(manifest: Manifest) -> Any:
    """What to encode. A format 1 manifest gains no empty fields, which the release that wrote it would refuse."""
    return without_defaults(manifest, _FORMAT_1_FIELDS) if manifest.format_version == 1 else manifest


def without_defaults(value: Any, kept: dict[type, str]) -> Any:
    """A manifest or a part of one as plain data. `kept` names the fields that stay even if they have their default."""
    if isinstance(value, tuple):
        return [without_defaults(item, kept) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    defaults, always = _defaults(type(value)), kept.get(type(value), "").split()
    fields = msgspec.structs.asdict(value).items()
    return {name: without_defaults(item, kept) for name, item in fields if name in always or item != defaults[name]}


@cache
def _defaults(part: type[msgspec.Struct]) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for field in msgspec.structs.fields(part)
    }


class LogEntry(_Part, frozen=True, kw_only=True):
    """A line of the lifecycle log, which is about a session and not part of it."""

    timestamp: float
    action: Action
    detail: str = ""


class Session(NamedTuple):
    manifest: Manifest
    events: Sequence[Event]
