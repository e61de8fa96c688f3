"""Usage: trace_server.py PHOENIX  Records a session, exports it to Phoenix, and saves the spans that Phoenix lists."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx2

import retape
from retape.mock import MockProvider, Reply, ToolCall, Usage
from retape.workflow import ChatAgent

# This runs in a network of its own, so the port is free.
URL = "http://127.0.0.1:6006"
QUIET = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_TELEMETRY_ENABLED": "false", "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false"}


def count(part: str):
    return 40


def listing(size):
    """Waits for the server to start, and to store what it was sent."""
    while server.poll() is None:
        with suppress(httpx2.TransportError):
            response = httpx2.get(f"{URL}/v1/projects/default/spans", timeout=60)
            if response.is_success and len(response.json()["data"]) >= size:
                return response.content
        time.sleep(0.5)
    sys.exit("Phoenix has stopped.")


server = subprocess.Popen([sys.argv[1], "serve"], env=os.environ | QUIET, stdout=sys.stderr)
try:
    asking = Reply(tool_calls=[ToolCall(name="count", arguments={"part": "bolts"})], usage=Usage(100, 10, 40))
    with MockProvider([asking, Reply("40.", usage=Usage(150, 5))]) as mock, retape.record("stock"):
        ChatAgent("small", tools=[count], base_url=f"{mock.url}/v1")("How many bolts?")
    listing(0)
    subprocess.run([sys.executable, "-m", "retape", "export", "stock", "--otlp", URL], check=True)
    Path("phoenix.json").write_bytes(listing(4))
finally:
    server.kill()
