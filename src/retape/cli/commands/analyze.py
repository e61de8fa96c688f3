"""`retape analyze`"""

import sys

import click

from retape.analysis.analyzer import analyze
from retape.base.terminal import paint, print_json
from retape.cli.options import examples, json_option, session_or_latest, store_option
from retape.cli.selecting import all_option, selected, since_option, time_of, until_option
from retape.model.errors import InvalidInput

EXAMPLES = ("retape analyze", "retape analyze --all --markdown > report.md", "retape analyze triage --slow 0.2 --json")


@click.command(epilog=examples(EXAMPLES))
@session_or_latest
@all_option
@click.option(
    "--slow",
    type=float,
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="An operation is slow if it takes longer.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="How many slow operations and sequences to keep.",
)
@since_option
@until_option
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@json_option
@store_option
def command(
    session: str | None,
    everything: bool,
    slow: float,
    top: int,
    since: str | None,
    until: str | None,
    markdown: bool,
    json: bool,
    store: str | None,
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
