"""What the analyzer finds. Times and durations are in seconds, and the field names are the keys of its JSON."""

import msgspec


class _Part(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Summary(_Part, frozen=True, kw_only=True):
    total_events: int
    time_span: float
    first_event: float | None
    last_event: float | None
    event_types: dict[str, int]
    sessions_involved: list[str]


class Repeated(_Part, frozen=True, kw_only=True):
    sequence: list[str]
    count: int


class Loop(_Part, frozen=True, kw_only=True):
    """The same calls, with the same arguments, made `count` times in a row from event `seq`."""

    session: str
    seq: int
    tools: list[str]
    arguments: list[str]
    count: int


class Patterns(_Part, frozen=True, kw_only=True):
    most_active_session: str | None
    # Events a second, and 0 when no time passed.
    average_event_rate: float
    common_event_sequences: list[Repeated]
    loops: list[Loop]


class Operation(_Part, frozen=True, kw_only=True):
    session: str
    seq: int
    timestamp: float
    type: str
    name: str
    duration: float


class Failure(_Part, frozen=True, kw_only=True):
    session: str
    seq: int
    timestamp: float
    type: str
    error: str


class Latency(_Part, frozen=True, kw_only=True):
    count: int
    mean: float
    p50: float
    p90: float
    p95: float
    p99: float
    max: float


class Performance(_Part, frozen=True, kw_only=True):
    """The two lists are cut to a length, and the two counts are not."""

    slow_threshold: float
    slow_count: int
    slowest_operations: list[Operation]
    error_count: int
    error_events: list[Failure]
    model_latency: dict[str, Latency]
    tool_latency: dict[str, Latency]
    time_to_first_token: dict[str, Latency]
    # How many of the model latencies are of a transcript's replies, each timed from the event before it.
    estimated_latencies: int = 0


class Tokens(_Part, frozen=True, kw_only=True):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    total_tokens: int


class Conversation(_Part, frozen=True, kw_only=True):
    user_turns: int
    model_calls: int
    tool_calls: int
    http_calls: int
    tool_names: dict[str, int]
    token_usage: Tokens
    tokens_by_model: dict[str, Tokens]
    # None if the price or the tokens of any call are unknown.
    cost_usd: float | None = None
    cost_by_model: dict[str, float | None] = {}


class Findings(_Part, frozen=True, kw_only=True):
    summary: Summary
    patterns: Patterns
    performance: Performance
    conversation: Conversation
