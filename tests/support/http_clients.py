"""Every HTTP client behind the same two functions, for the programs of the HTTP contract. CLIENT picks one."""

import asyncio
import hashlib
import importlib
import os
import re
from contextlib import aclosing

CLIENT = os.environ["CLIENT"]
WEB = os.environ["WEB"]
IS_ASYNC = CLIENT.endswith("async") or CLIENT == "aiohttp"
library = importlib.import_module("urllib.request" if CLIENT == "urllib" else CLIENT.removesuffix("-async"))


def run(main):
    asyncio.run(main())


def digest(answer):
    return answer[0], len(answer[1]) if CLIENT != "urllib" else "", hashlib.sha256(answer[1][10:]).hexdigest()


def without_addresses(text):
    return re.sub(r"0x[0-9a-f]+|\d{5}", "", text)


def generated(parts):
    async def asynchronously():
        for part in parts:
            await asyncio.sleep(0)
            yield part

    return asynchronously() if IS_ASYNC else iter(parts)


async def exchange(method, path, body=None, timeout=30):
    """Yields the status, then each chunk."""
    url = path if "://" in path else WEB + path
    if CLIENT == "aiohttp":
        async with (
            library.ClientSession(timeout=library.ClientTimeout(timeout)) as session,
            session.request(method, url, data=body) as response,
        ):
            yield response.status
            async for chunk, _ in response.content.iter_chunks():
                if chunk:
                    yield chunk
    elif IS_ASYNC:
        async with (
            library.AsyncClient(timeout=timeout, follow_redirects=True) as client,
            client.stream(method, url, content=body) as response,
        ):
            yield response.status_code
            async for chunk in response.aiter_bytes():
                yield chunk
    elif CLIENT == "requests":
        with library.request(method, url, data=body, timeout=timeout, stream=True) as response:
            yield response.status_code
            for chunk in response.iter_content(None):
                yield chunk
    elif CLIENT == "urllib":
        try:
            response = library.urlopen(library.Request(url, body, method=method), timeout=timeout)
        except library.HTTPError as error:
            response = error
        with response:
            yield response.status
            for chunk in iter(response.read1, b""):
                yield chunk
    else:
        with library.stream(method, url, content=body, timeout=timeout, follow_redirects=True) as response:
            yield response.status_code
            for chunk in response.iter_bytes():
                yield chunk


async def call(*args, **options):
    status, *chunks = [part async for part in exchange(*args, **options)]
    return status, b"".join(chunks)


async def stream(path):
    async with aclosing(exchange("GET", path)) as parts:
        await anext(parts)
        async for chunk in parts:
            yield chunk


async def collect(path, most=None):
    chunks = []
    try:
        async with aclosing(stream(path)) as source:
            async for chunk in source:
                chunks.append(chunk)
                if len(chunks) == most:
                    break
    except Exception as error:
        chunks.append(f"failed: {type(error).__name__}")
    return chunks
