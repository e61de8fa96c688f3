"""When the journal commits is up to the clock, and must not change what a replay gives the program."""

import random
from itertools import accumulate, pairwise

import pytest

import retape
from retape.base.settings import read_settings
from retape.engine import opening
from retape.engine.core.session_index import SessionIndex
from retape.engine.record.journal import Entry
from retape.engine.run import Recording

WORDS = [b"plain ", b"\n", b"caf\xc3\xa9 ", b" sk-proj-abcDEF0123456789 ", b" sk-proj-" + b"aB3" * 20 + b" "]


def replayed_chunks(store, bursts, commit_after, ending):
    settings = read_settings()
    manifest = opening.new_manifest(settings)
    run = Recording(manifest, settings, print, store.create(manifest))
    journal = run.commits.journal
    for number, (step, chunks) in enumerate([("request", []), *(("chunk", burst) for burst in bursts), (ending, [])]):
        entry = Entry(f"http:{step}", "system", "main", {}, 0 if number else None)
        entry.correlation, entry.stream = "effect-0", "body" if number else None
        if chunks:
            entry.data, *entry.more = chunks
        journal.add(entry)
        if number in commit_after:
            journal.commit()
    recorded = SessionIndex(store.load(run.finish().recorded.id).events).by_start[0]
    found = []
    for event in recorded.events[: len(bursts)]:
        data = recorded.data(event)
        sizes = recorded.payload(event).get("sizes", [len(data)])
        found += [data[start:end] for start, end in pairwise([0, *accumulate(sizes)])]
    return found


def cut(rng, whole):
    borders = sorted(rng.sample(range(1, len(whole)), len(whole) // rng.choice([2, 4, 12])))
    return [whole[start:end] for start, end in pairwise([0, *borders, len(whole)])]


@pytest.mark.parametrize("ending", ["response", "error", "closed"])
def test_chunk_borders_do_not_depend_on_when_commits_come(ending):
    with retape.open_store(":memory:") as store:
        for seed in range(100):
            rng = random.Random(seed)
            bursts = cut(rng, cut(rng, b"".join(rng.choices(WORDS, k=8))))
            commits = {number for number in range(len(bursts) + 1) if rng.random() < 0.5}
            expected = replayed_chunks(store, bursts, (), ending)
            assert b"sk-proj" not in b"".join(expected)
            assert replayed_chunks(store, bursts, commits, ending) == expected, seed
