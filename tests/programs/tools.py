import asyncio
import dataclasses
import random
import subprocess
from collections import defaultdict

import pydantic

import retape


@dataclasses.dataclass(frozen=True)
class Offer:
    price: float
    tags: frozenset


class Booking(pydantic.BaseModel):
    offer: Offer
    seats: dict[int, bool]


class SoldOut(Exception):
    def __init__(self, flight, *, left):
        super().__init__(f"{flight} is sold out")
        self.left = left


def side_effect():
    with open("effects.log", "a") as file:
        file.write("ran\n")
    return random.random()


@retape.tool
def book(flight, seats=2):
    print("booking", flight, side_effect())
    if flight == "full":
        raise SoldOut(flight, left=0)
    return Booking(offer=Offer(side_effect(), frozenset("a")), seats={1: True}), defaultdict(list, {1: [b"\xff"]})


@retape.tool
def pages(count):
    subprocess.run(["echo", "from a tool's child"])
    for _ in range(count):
        print("turning")
        reply = yield side_effect()
    return reply


class Searcher:
    calls = 0

    @retape.tool
    async def search(self, query):
        self.calls += 1
        await asyncio.sleep(random.random() / 50)
        print("found", query)
        return {query: side_effect(), "nan": float("nan")}

    @retape.tool
    async def follow(self):
        for _ in range(5):
            await asyncio.sleep(0)
            yield side_effect()

    @retape.tool
    async def stubborn(self):
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            return "partial"


async def main():
    searcher = Searcher()
    print(await asyncio.gather(*map(searcher.search, "abcd")))
    print([item async for item in searcher.follow()])
    async for item in searcher.follow():
        print(item)
        break
    task = asyncio.create_task(searcher.stubborn())
    await asyncio.sleep(0.01)
    task.cancel()
    print(await task)


print(book("TP1"))
try:
    book("full")
except SoldOut as error:
    print(repr(error), error.left)
print(list(pages(2)))
reader = pages(1)
next(reader)
try:
    reader.send("thanks")
except StopIteration as stop:
    print(stop.value)
asyncio.run(main())
