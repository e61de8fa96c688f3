"""One seam for each HTTP client. Each hooks the transport, below retries and redirects."""

from retape.engine.port import Port
from retape.wire.request import Headers, header


def escapes(lane: Port, url: str, headers: Headers) -> bool:
    """Whether this request opens a WebSocket or the like, which is no exchange that a session can hold."""
    if not header(headers, "upgrade") or header(headers, "upgrade") == "h2c":
        return False
    remedy = "Move the conversation into a function marked @retape.tool, or name the host with --pass-through."
    lane.refuse_on_replay("socket", f"opened a WebSocket to {url.partition('?')[0]}", remedy)
    return True
