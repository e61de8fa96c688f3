"""Bundles: damaged as they are, or changed and hashed again so that they pass for good, and then put to every use."""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

import retape
from retape.base.settings import Settings
from retape.cli.app import group
from retape.engine.replay.run import Replay
from retape.model.frozen import encode
from retape.model.hashes import Totals
from retape.store.bundle import read_bundle, write_bundle
from retape.store.compression import zstd
from support.fuzz.mutation import damaged, mutated

SAMPLE = Path(__file__).with_name("every_kind.jsonl")
SESSION = read_bundle(SAMPLE)
LINES = [json.loads(line) for line in SAMPLE.read_bytes().splitlines()[:-1]]
EVENTS = json.loads(encode(SESSION.events))
PATH = Path("run.jsonl")


def command(*arguments):
    with suppress(SystemExit):
        group.main([*map(str, arguments)], standalone_mode=False)


def _damaged_bytes(chance):
    content = SAMPLE.read_bytes()
    PATH.write_bytes(damaged(chance, zstd.compress(content) if chance.random() < 0.3 else content))
    assert read_bundle(PATH) == SESSION


def _changed_lines(chance):
    lines, at = list(LINES), chance.randrange(len(LINES))
    lines[at] = mutated(chance, lines[at], LINES)
    content = "".join(json.dumps(line) + "\n" for line in lines).encode()
    PATH.write_bytes(content + encode({"sha256": sha256(content).hexdigest()}))
    read_bundle(PATH)


def _changed_rows(chance):
    write_bundle(PATH, SESSION.manifest.with_(format_version=2), SESSION.events)
    *lines, last = PATH.read_bytes().splitlines(keepends=True)
    rows = json.loads(last)["varying"]
    rows = json.dumps(mutated(chance, rows, rows)).encode()
    content = b"".join(lines)
    PATH.write_bytes(content + b'{"sha256":"%b","varying":%b}' % (sha256(content + rows).hexdigest().encode(), rows))
    read_bundle(PATH)


def _changed_session(chance):
    events, manifest, totals = list(SESSION.events), SESSION.manifest, Totals()
    try:
        if chance.random() < 0.2:
            manifest = msgspec.convert(mutated(chance, json.loads(encode(manifest))), retape.Manifest)
        else:
            for at in chance.sample(range(len(events)), chance.choice([1, 1, 3])):
                part = EVENTS[at] | {"payload": mutated(chance, EVENTS[at].get("payload", {}), EVENTS)}
                fields = part if chance.random() < 0.7 else mutated(chance, EVENTS[at], EVENTS) | {"seq": at}
                events[at] = msgspec.convert(fields, retape.Event)
    except (msgspec.ValidationError, TypeError):
        # No session could hold that.
        _changed_session(chance)
        return
    for event in events:
        totals.add(event)
    write_bundle(PATH, totals.seal(manifest), events)
    session = read_bundle(PATH)
    assert encode(session.events) == encode(events)
    uses = [["show"], ["show", "--json"], ["show", "--outline"], ["analyze"], ["diff", SAMPLE]]
    for arguments in [*uses, chance.choice([["play", "--no-delay"], ["export", "-o", "run.html"]])]:
        with suppress(retape.RetapeError):
            command(*arguments, PATH)
    with retape.open_store(":memory:") as store:
        store.verify(store.add(*session).id)
    Replay(session, Settings(), print)


def attempt(chance):
    chance.choice([_damaged_bytes, _changed_lines, _changed_rows, _changed_session])(chance)
