"""Record an AI agent, replay it offline and exactly, and find where two runs part.

Importing retape patches nothing, and loads each part only when it is first used.
"""

from retape.version import VERSION as _VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from retape.analysis.analyzer import analyze as analyze
    from retape.api.blocks import fork as fork
    from retape.api.blocks import open_store as open_store
    from retape.api.blocks import record as record
    from retape.api.blocks import replay as replay
    from retape.api.checking import assert_trajectory as assert_trajectory
    from retape.api.checking import diff as diff
    from retape.api.checking import tool_calls as tool_calls
    from retape.api.recorder import Recorder as Recorder
    from retape.engine.runtime.outcome import ReplayDiverged as ReplayDiverged
    from retape.entries.decorators import entry as entry
    from retape.entries.decorators import keep as keep
    from retape.entries.decorators import tag as tag
    from retape.model.clock import DeterministicClock as DeterministicClock
    from retape.model.compare import ABSENT as ABSENT
    from retape.model.errors import Damaged as Damaged
    from retape.model.errors import InvalidInput as InvalidInput
    from retape.model.errors import RetapeError as RetapeError
    from retape.model.errors import RetapeWarning as RetapeWarning
    from retape.model.errors import StoreError as StoreError
    from retape.model.event import Event as Event
    from retape.model.manifest import Manifest as Manifest
    from retape.seams.tools.decorators import tool as tool
    from retape.seams.tools.decorators import value as value
    from retape.store.store import Store as Store
    from retape.timeline.player import Player as Player
    from retape.timeline.tape import Tape as Tape

__version__ = _VERSION

_HOMES = {
    "ABSENT": "model.compare",
    "Damaged": "model.errors",
    "DeterministicClock": "model.clock",
    "Event": "model.event",
    "InvalidInput": "model.errors",
    "Manifest": "model.manifest",
    "Player": "timeline.player",
    "Recorder": "api.recorder",
    "ReplayDiverged": "engine.runtime.outcome",
    "RetapeError": "model.errors",
    "RetapeWarning": "model.errors",
    "Store": "store.store",
    "StoreError": "model.errors",
    "Tape": "timeline.tape",
    "analyze": "analysis.analyzer",
    "assert_trajectory": "api.checking",
    "diff": "api.checking",
    "entry": "entries.decorators",
    "fork": "api.blocks",
    "keep": "entries.decorators",
    "open_store": "api.blocks",
    "record": "api.blocks",
    "replay": "api.blocks",
    "tag": "entries.decorators",
    "tool": "seams.tools.decorators",
    "tool_calls": "api.checking",
    "value": "seams.tools.decorators",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'retape' has no attribute {name!r}")
        found = globals()[name] = getattr(__import__(f"retape.{_HOMES[name]}", fromlist=[name]), name)
        return found
