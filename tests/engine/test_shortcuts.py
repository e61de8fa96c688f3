"""What makes large and frequent work cheap must not compare, redact or record any less."""

import asyncio
import dataclasses
import random
import time
import urllib.request

import httpx2
import pytest
from support.web import BURST, Web

import retape
from retape.model.manifest import Redaction
from retape.model.redaction import Redactor, binary

KEY = "sk-proj-abcDEF0123456789xyz"


@pytest.fixture
def store():
    with retape.open_store(":memory:") as opened:
        yield opened


@retape.tool
def search(index):
    return len(index)


def test_frequent_readings_stay_with_their_function_and_their_call(store):
    def other():
        return time.time()

    def program(extra):
        seen = []
        for number in range(12_000):
            seen.append((time.time(), time.monotonic(), random.random(), random.randrange(9)))
            if extra:
                other()
            if number % 5000 == 4999:
                seen.append((search([number]), time.time()))
        return seen

    with retape.record(store=store):
        recorded = program(extra=True)
    with retape.replay(store=store, exact=True):
        assert program(extra=False) == recorded


@dataclasses.dataclass
class Item:
    number: float


@pytest.mark.parametrize("make", [lambda number: {"number": number}, Item])
@pytest.mark.parametrize("changed", [2, 1.0, True])
def test_a_large_argument_that_changes_in_place_is_compared_anew(store, make, changed):
    def program(last):
        index = [make(1) for _ in range(1000)] + [KEY]
        search(index)
        search(index)
        getattr(index[500], "__dict__", index[500])["number"] = last
        search(index)

    with retape.record(store=store):
        program(1)
    assert KEY not in str(store.load().events)
    with retape.replay(store=store, exact=True):
        program(1)
    with pytest.raises(retape.ReplayDiverged, match=r"index\[500\]"), retape.replay(store=store):
        program(changed)


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_found_anywhere_in_binary_data(seed):
    chance = random.Random(seed)
    noise = chance.randbytes(20_000)
    at = chance.choice([0, len(noise), chance.randrange(len(noise))])
    secret, text = chance.choice([(KEY, KEY), ("hunter2x9", 'password="hunter2x9"')])
    data = noise[:at] + b"\0" + text.encode() + b"\0" + noise[at:]
    assert binary.is_binary(data)
    cut = at + 9
    redacted = b"".join(Redactor(Redaction()).chunks([data[:cut], data[cut:]]))
    assert secret.encode() not in redacted
    assert redacted.startswith(noise[:at])
    assert redacted.endswith(noise[at:])


@pytest.mark.parametrize(("secret", "text"), [(KEY, KEY), ("hunter2x9", "password=hunter2x9")])
def test_a_secret_is_found_in_a_stream_that_repeats_itself(secret, text):
    events = [f'data: {{"id":"a","text":"{said}"}}\n\n' for said in ["word"] * 50 + [text, "word", text]]
    redacted = Redactor(Redaction()).text("".join(events))
    assert secret not in redacted
    assert redacted.count('"word"') == 51


def test_a_large_binary_upload_is_compared_by_its_digest(store):
    blob = random.Random(0).randbytes(9_000_000)
    with Web() as web, retape.record(store=store):
        urllib.request.urlopen(web.url + "/digest", blob).read()
    assert len(str(store.load().events)) < 10_000
    with retape.replay(store=store):
        urllib.request.urlopen(web.url + "/digest", blob).read()
    with pytest.raises(retape.ReplayDiverged, match="sha256"), retape.replay(store=store):
        urllib.request.urlopen(web.url + "/digest", blob[:5_000_000] + b"?" + blob[5_000_001:]).read()


def test_buffered_chunks_need_no_turn_and_keep_their_order_among_tasks(store):
    async def program(url):
        seen = []

        async def read(name):
            async with client.stream("GET", url + "/burst") as response:
                async for _ in response.aiter_raw():
                    seen.append(name)
                    if len(seen) % 700 == 0:
                        await asyncio.sleep(0.001)

        async with httpx2.AsyncClient(verify=False) as client:
            await asyncio.gather(read("a"), read("b"))
        return seen

    with Web() as web, retape.record(store=store):
        recorded = asyncio.run(program(web.url))
    assert sum("at_once" in event.payload for event in store.load().events) > len(BURST)
    with retape.replay(store=store):
        assert asyncio.run(program(web.url)) == recorded


ROWS = """
import retape
from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

class Base(DeclarativeBase): ...

class Line(Base):
    __tablename__ = "lines"
    item: Mapped[str] = mapped_column(primary_key=True)
    order: Mapped[int] = mapped_column(ForeignKey("orders.id"))

class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    lines: Mapped[list[Line]] = relationship(lazy="selectin")

@retape.tool
def load():
    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with Session(engine) as session:
        session.add(Order(id=7, lines=[Line(item="tea")]))
        session.commit()
        session.expunge_all()
        return session.get(Order, 7)

order = load()
print(order.id, [line.item for line in order.lines], isinstance(order, Order))
order.id = 8
"""


def test_an_orms_row_is_stored_as_its_columns(project):
    project.write("agent.py", ROWS)
    recorded = project.record()
    assert recorded.stderr.startswith("Recorded")
    assert len(str(project.events(type="tool:result"))) < 2000
    assert project.same_again(recorded).stdout == "7 ['tea'] True\n"
