"""What the mock provider is told to say, in no particular dialect."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from retape.model.conversation import ModelRequest, ToolCall, Usage


@dataclass(frozen=True)
class Reply:
    """One response. With a `status` of 400 or more it is that provider's error, and `text` is the message."""

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    """A call with no id is given a random one."""
    reasoning: str = ""
    _: KW_ONLY
    delay: float = 0.0
    """Seconds before the response begins."""
    chunk_delay: float = 0.0
    """Seconds between the chunks of a stream."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    usage: Usage | None = None
    """Left out, it is estimated from the lengths of the request and the reply."""


Script = Sequence[Reply] | Callable[[ModelRequest], Reply]
