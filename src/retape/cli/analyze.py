"""`retape analyze`"""

import sys
from typing import Annotated

import typer

from retape.analysis.analyzer import analyze
from retape.cli.options import JsonOption, SessionOrLatest, StoreOption
from retape.cli.selecting import AllOption, SinceOption, UntilOption, selected, time_of
from retape.cli.terminal import paint, print_json
from retape.model.errors import InvalidInput

EXAMPLES = ("retape analyze", "retape analyze --all --markdown > report.md", "retape analyze triage --slow 0.2 --json")


def command(
    session: SessionOrLatest = None,
    everything: AllOption = False,
    slow: Annotated[float, typer.Option(metavar="SECONDS", help="An operation is slow if it takes longer.")] = 1.0,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many slow operations and sequences to keep.")] = 10,
    since: SinceOption = None,
    until: UntilOption = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Sum up sessions: counts, patterns, loops, latency, errors and tokens."""
    if markdown and json:
        raise InvalidInput("choose --markdown or --json, not both")
    with selected(session, everything, store) as (opened, chosen):
        analysis = analyze(opened, chosen, slow=slow, top=top, since=time_of(since), until=time_of(until))
    if json:
        print_json(analysis, indent=2)
    elif markdown:
        sys.stdout.buffer.write(analysis.to_markdown().encode() + b"\n")
    else:
        for line in analysis.to_text().split("\n"):
            print(paint(line, "bold" if line[:1].strip() else None))
