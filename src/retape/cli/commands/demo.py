"""`retape demo`"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from retape.base.terminal import paint
from retape.cli.options import examples
from retape.model.conversation import ModelRequest, ToolCall
from retape.model.errors import RetapeError

EXAMPLES = ("retape demo",)


def _model(request: ModelRequest) -> object:
    from retape.server.mock import Reply

    results = [result for message in request.messages for result in message.tool_results]
    if not results:
        return Reply(tool_calls=[ToolCall(name="search_flights", arguments={"to": "Lisbon"})])
    cheapest = min(json.loads(results[0].content), key=lambda offer: offer["price"])
    if len(results) == 1:
        return Reply(tool_calls=[ToolCall(name="book", arguments={"flight": cheapest["flight"]})])
    return Reply(f"You fly with {cheapest['flight']}, for {cheapest['price']} euros.")


def _retape(folder: Path, line: str, expected: int, **variables: str) -> str:
    print(paint(f"$ retape {line}", "dim"), flush=True)
    own = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "RETAPE_")) and "proxy" not in k.lower()}
    # The demo's `python` is this one, which has retape.
    arguments = [sys.executable if word == "python" else word for word in line.split()]
    done = subprocess.run(
        [sys.executable, "-m", "retape", *arguments],
        cwd=folder,
        env=own | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(done.stdout + paint(done.stderr, "red" if done.returncode else "green"), flush=True)
    if done.returncode != expected:
        raise RetapeError(f"the demo expected that command to exit with {expected}, not {done.returncode}")
    return done.stdout


@click.command(epilog=examples(EXAMPLES))
def command() -> None:
    """Record a small agent against a mock provider, replay it, change its prompt, and find a bug. Needs no key."""
    from retape.server.mock import MockProvider

    with tempfile.TemporaryDirectory(prefix="retape-demo-") as name:
        folder = Path(name)
        source = Path(__file__).with_name("demo_agent.py").read_text()
        (folder / "agent.py").write_text(source)

        print(paint("1. Record an unmodified agent. It talks to a mock provider, and books a flight.", "bold"))
        with MockProvider(_model) as provider:  # type: ignore[arg-type]
            recorded = _retape(folder, "record --name trip --tool agent:book -- python agent.py", 0, **provider.environ)

        print(paint("2. Replay it, with the provider stopped and no API key.", "bold"))
        replayed = _retape(folder, "replay trip", 0)
        bookings = len((folder / "bookings.txt").read_text().splitlines())
        if replayed != recorded or bookings != 1:
            raise RetapeError(
                f"the demo's replay was not faithful: it printed something else, or made {bookings} bookings"
            )
        print("The same output, with the same id, time and prices. The flight was booked only once.\n")

        print(paint('3. Change "cheapest" to "fastest" in the prompt, and replay again.', "bold"))
        (folder / "agent.py").write_text(source.replace("cheapest", "fastest"))
        _retape(folder, "replay trip", 1)

        print(paint("4. Change it back, and find out what the agent does when the provider fails.", "bold"))
        (folder / "agent.py").write_text(source)
        _retape(folder, "explore trip --faults 500", 1)
        print("It starts again after an error, so it would book twice. That was found offline, and booked nothing.\n")
    print("Now record your own agent: retape record -- python agent.py")
