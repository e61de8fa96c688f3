"""`retape scrub`"""

import os
from collections import Counter

import click

from retape.base.settings import read_settings
from retape.base.terminal import counted, print_json, say
from retape.cli.options import examples, json_option
from retape.importers.scrubbing import Scrubber
from retape.importers.source import Source
from retape.importers.stand_ins import StandIns
from retape.model.errors import InvalidInput
from retape.model.excerpt import one_line
from retape.model.frozen import printable

EXAMPLES = ("retape scrub session.jsonl -o tests/fixtures/triage.jsonl --word Acme --word 'Project Falcon'",)


@click.command(epilog=examples(EXAMPLES))
@click.argument("file", metavar="FILE")
@click.option("--output", "-o", required=True, metavar="FILE", help="Where to write the copy.")
@click.option("--word", "words", multiple=True, metavar="W", help="A name or phrase to replace too. Repeatable.")
@click.option("--list", "listed", is_flag=True, help="Print each value that was replaced, bar keys.")
@json_option
def command(file: str, output: str, words: tuple[str, ...], listed: bool, json: bool) -> None:
    """Copy a transcript, with stand-ins for keys and personal details. Patterns miss things: read the copy."""
    source = Source(file)
    if os.path.exists(output) and os.path.samefile(file, output):
        raise InvalidInput(f"{output} is the file to be scrubbed, and would be lost. Name another with -o.")
    stand_ins = StandIns(read_settings().redaction, words or ())
    stand_ins.redactor.learn_environment(os.environ)
    scrubber = Scrubber(source, stand_ins)
    scrubber.write(output)

    places: Counter[str] = Counter()
    for (kind, _), count in stand_ins.counts.items():
        places[kind] += count
    distinct = Counter(kind for kind, _ in stand_ins.counts)
    hide = stand_ins.redactor.text
    values = [
        {"kind": kind, "value": "…" if kind == "key" else hide(value), "stand_in": stand_ins.chosen[kind][value]}
        for kind, value in sorted(stand_ins.counts, key=lambda pair: pair[0].lower()) * listed
    ]
    for warning in source.tally.warnings[:20]:
        say(f"Warning: {warning}.", "yellow")
    if json:
        replaced = {kind: {"values": distinct[kind], "places": count} for kind, count in places.items()}
        report = {"output": printable(output), "replaced": replaced, "unread": scrubber.unread, "values": values}
        print_json(report, indent=2)
        return
    print(one_line(f"Wrote {output}, with {counted(places.total(), 'replacement')}.", 1000))
    for kind, count in places.most_common():
        print(f"  {kind:15} {counted(distinct[kind], 'value')} in {counted(count, 'place')}")
    for each in values:
        print(f"  {one_line(each['value'])} → {each['stand_in']}")
    if scrubber.unread:
        print(f"Copied unread: {counted(scrubber.unread, 'picture')} or other binary data.")
    print("Patterns miss things, such as names, street addresses and private code. Read the copy before you share it.")
