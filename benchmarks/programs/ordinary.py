"""Ordinary programs, of which the variable WORK names one. Each imports only what it needs."""

import os


def _ask(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


def _at_once(count, times, call):
    import asyncio

    import openai

    async def repeat(client):
        for _ in range(times):
            await call(client)

    async def main():
        client = openai.AsyncOpenAI(max_retries=0)
        await asyncio.gather(*(repeat(client) for _ in range(count)))

    asyncio.run(main())


def calls():
    _at_once(20, 25, lambda client: client.chat.completions.create(**_ask("quick")))


def streams():
    async def read(client):
        assert len([chunk async for chunk in await client.chat.completions.create(**_ask("short"), stream=True)]) > 50

    _at_once(200, 1, read)


def tasks():
    import asyncio

    async def work():
        for _ in range(10):
            await asyncio.sleep(0.001)

    async def main():
        await asyncio.gather(*(work() for _ in range(1000)))

    asyncio.run(main())


def readings():
    import random
    import time

    for _ in range(300_000):
        time.time(), random.random()


def argument():
    import retape

    search = retape.tool(lambda index, query: 1)
    index = [{"id": number, "vector": [0.1] * 16} for number in range(5000)]
    for query in range(100):
        search(index, query)


def down():
    import httpx2

    with httpx2.stream("GET", os.environ["BLOBS"]) as response:
        assert sum(map(len, response.iter_bytes())) == 100_000_000


def up():
    import httpx2

    with open(os.environ["BLOB"], "rb") as file:
        httpx2.post(os.environ["BLOBS"], content=file, timeout=600).raise_for_status()


def _orders(convert):
    from sqlalchemy import create_engine
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    import retape

    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)

    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with Session(engine) as session, session.begin():
        session.add(Order(id=1))

    @retape.tool
    def load():
        with Session(engine) as session:
            return convert(session.get(Order, 1))

    for _ in range(100):
        load()


def row():
    _orders(lambda order: order)


def row_as_dict():
    _orders(lambda order: {"id": order.id})


def one_call():
    import openai

    openai.OpenAI().chat.completions.create(**_ask("quick"))


globals()[os.environ["WORK"]]()
