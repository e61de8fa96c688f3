"""Record an AI agent, replay it offline and exactly, and find where two runs part.

Importing retape patches nothing, and loads each part only when it is first used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from retape.analysis.analyzer import analyze as analyze
    from retape.checking import assert_trajectory as assert_trajectory
    from retape.checking import diff as diff
    from retape.checking import tool_calls as tool_calls
    from retape.engine.outcome import ReplayDiverged as ReplayDiverged
    from retape.engine.recorder import Recorder as Recorder
    from retape.model.clock import DeterministicClock as DeterministicClock
    from retape.model.compare import ABSENT as ABSENT
    from retape.model.errors import Damaged as Damaged
    from retape.model.errors import InvalidInput as InvalidInput
    from retape.model.errors import RetapeError as RetapeError
    from retape.model.errors import RetapeWarning as RetapeWarning
    from retape.model.errors import StoreError as StoreError
    from retape.model.event import Event as Event
    from retape.model.manifest import Manifest as Manifest
    from retape.seams.blocks import fork as fork
    from retape.seams.blocks import open_store as open_store
    from retape.seams.blocks import record as record
    from retape.seams.blocks import replay as replay
    from retape.seams.tools import tool as tool
    from retape.seams.tools import value as value
    from retape.store.store import Store as Store
    from retape.timeline.player import Player as Player
    from retape.timeline.tape import Tape as Tape

__version__ = "0.1.0"

_HOMES = {
    "ABSENT": "model.compare",
    "Damaged": "model.errors",
    "DeterministicClock": "model.clock",
    "Event": "model.event",
    "InvalidInput": "model.errors",
    "Manifest": "model.manifest",
    "Player": "timeline.player",
    "Recorder": "engine.recorder",
    "ReplayDiverged": "engine.outcome",
    "RetapeError": "model.errors",
    "RetapeWarning": "model.errors",
    "Store": "store.store",
    "StoreError": "model.errors",
    "Tape": "timeline.tape",
    "analyze": "analysis.analyzer",
    "assert_trajectory": "checking",
    "diff": "checking",
    "fork": "seams.blocks",
    "open_store": "seams.blocks",
    "record": "seams.blocks",
    "replay": "seams.blocks",
    "tool": "seams.tools",
    "tool_calls": "checking",
    "value": "seams.tools",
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
