"""The model provider of the benchmarks. It prints its variables as JSON, and serves until its input is closed."""

import json
import os
import sys
from pathlib import Path

from retape.server.mock import MockProvider, Reply

questions, answers = json.loads(Path(os.environ["SCRIPT"]).read_text())
replies = dict(zip(questions, map(Reply, answers), strict=True))
replies["wait"] = Reply("hello", delay=0.2)
replies["quick"] = Reply("hello")
replies["short"] = Reply(" ".join(answers[0].split()[:50]))
# The mock provider streams a word to a chunk.
replies["stream"] = Reply(" ".join(" ".join(answers).split()[:10_000]))


def answer(request):
    provider.requests.clear()
    return replies[request.messages[-1].text]


with MockProvider(answer) as provider:
    print(json.dumps(provider.environ), flush=True)
    sys.stdin.read()
