"""A flipped byte in a store is found, or changes nothing that a replay reads. RETAPE_LONG=1 flips every byte."""

import os
import random
import shutil
import struct
from collections import Counter
from contextlib import nullcontext, suppress

from support.postgres import sql
from support.sessions import conversation, event

from retape import open_store
from retape.model.errors import RetapeError
from retape.model.manifest import Manifest

LONG = bool(os.environ.get("RETAPE_LONG"))


def fill(location):
    """Sessions with plain rows, frames, a blob and a shared prefix."""
    with open_store(location) as store:
        store.add(Manifest(id="a", name="run"), [*conversation(5), event(10, payload={"text": "blob" * 20_000})])
        writer = store.create(Manifest(id="b", parent="a", forked_at=6), parent="a", prefix=6)
        writer.append(conversation(2, first=6))
        writer.close()
        return {id: store.load(id) for id in "ab"}


def judge(opening, expected):
    """Any error but retape's own, and any session that loads but is another, fails the test."""
    verdict = "harmless"
    for id, session in expected.items():
        try:
            with opening() as store:
                manifest, events = store.load(id)
            assert (manifest.with_(replay_count=0), events) == session
        except RetapeError:
            verdict = "found"
    try:
        with opening() as store:
            count = store.verify_all()
    except RetapeError:
        return "found"
    assert (verdict, count) == ("harmless", len(expected))
    return verdict


def flipped(data, at, chance):
    return data[:at] + bytes([data[at] ^ chance.choice([1, 2, 4, 8, 16, 32, 64, 128, 255])]) + data[at + 1 :]


def test_in_a_sqlite_file(tmp_path):
    expected, chance, verdicts = fill(tmp_path / "store.db"), random.Random(1), Counter()
    content, copy = (tmp_path / "store.db").read_bytes(), tmp_path / "copy" / "store.db"
    # Most of a small file is unused pages' zeros.
    used = [at for at in range(len(content)) if any(content[max(at - 8, 0) : at + 8])]
    for at in used if LONG else chance.sample(used, 200):
        copy.parent.mkdir()
        copy.write_bytes(flipped(content, at, chance))
        verdicts[judge(lambda: open_store(copy), expected)] += 1
        shutil.rmtree(copy.parent)
    print(f"{len(content)} bytes", verdicts)
    assert verdicts["found"] > verdicts["harmless"]


# How each kind of column is turned into bytes, and back.
CODECS = {
    bytes: (bytes, bytes),
    str: (str.encode, lambda data: data.decode(errors="replace").replace("\0", "\1")),
    int: (struct.Struct("q").pack, lambda data: struct.unpack("q", data)[0]),
    float: (struct.Struct("d").pack, lambda data: struct.unpack("d", data)[0]),
}
KEYS = {"logs": ["key"], "sessions": ["id"], "events": ["log", "seq"], "blobs": ["hash"]}


def test_in_a_postgresql_row(postgres_url):
    import psycopg

    expected, chance, verdicts, places = fill(postgres_url), random.Random(1), Counter(), []
    with psycopg.connect(postgres_url, autocommit=True, row_factory=psycopg.rows.dict_row) as connection:

        def change(table, row, column, value):
            where = " AND ".join(f"{key} = %s" for key in KEYS[table])
            keys = [row[key] for key in KEYS[table]]
            connection.execute(f"UPDATE retape.{table} SET {column} = %s WHERE {where}", [value, *keys])

        for table in KEYS:
            for row in connection.execute(f"SELECT * FROM retape.{table}").fetchall():
                for column, value in row.items():
                    size = 0 if value is None else len(CODECS[type(value)][0](value))
                    places += [(table, row, column, at) for at in range(size)]
        with open_store(postgres_url) as store:
            for table, row, column, at in places if LONG else chance.sample(places, 60):
                to_bytes, from_bytes = CODECS[type(row[column])]
                wrong = from_bytes(flipped(to_bytes(row[column]), at, chance))
                with suppress(psycopg.errors.UniqueViolation):
                    change(table, row, column, wrong)
                    verdicts[judge(lambda: nullcontext(store), expected)] += 1
                    change(table, {**row, column: wrong}, column, row[column])
    print(verdicts)
    assert verdicts["found"] > verdicts["harmless"]


def test_verify_exits_1_replay_refuses_and_recording_it_again_mends_a_blob(project, postgres_url):
    project.env["RETAPE_STORE"] = postgres_url
    project.write("agent.py", "import retape\nprint(len(retape.tool(lambda: 'blob ' * 20_000)()))")
    project.record("--name", "first")
    sql(postgres_url, "UPDATE blobs SET data = set_byte(data, 20, get_byte(data, 20) # 1)")
    assert "is damaged" in project.retape("verify", "--all", code=1).stdout
    refused = project.replay(code=2)
    assert "is damaged" in refused.stderr and not refused.stdout
    project.record()
    assert "2 sessions" in project.retape("verify", "--all").stdout
