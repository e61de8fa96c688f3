"""What particular HTTP clients rely on."""

import asyncio
import gzip
import itertools
import urllib.request

import aiohttp
import httpx
import pytest
import requests
import vcr
from botocore.response import StreamingBody
from support.web import Web

import retape


@pytest.fixture
def web(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    with Web() as web:
        yield web


def test_closing_a_stream_at_its_last_byte_is_the_same_as_reading_on(web):
    def read(closes):
        with httpx.stream("GET", web.url + "/done") as response:
            return [*itertools.islice(response.iter_bytes(), 2 if closes else None)]

    async def aread(closes):
        async with httpx.AsyncClient() as client, client.stream("GET", web.url + "/done") as response:
            chunks = response.aiter_bytes()
            return [await anext(chunks), await anext(chunks)] if closes else [chunk async for chunk in chunks]

    for first, then in itertools.permutations([True, False]):
        with retape.record():
            recorded = read(first), asyncio.run(aread(first))
        with retape.replay():
            assert (read(then), asyncio.run(aread(then))) == recorded


def test_limits_addresses_and_timeouts_are_the_clients_own(web):
    async def with_long_header():
        async with aiohttp.ClientSession(max_field_size=2**16) as session, session.get(web.url + "/wide") as response:
            return len(response.headers["wide"])

    for block in (retape.record, retape.replay):
        with block():
            assert asyncio.run(with_long_header()) == 12000
            with httpx.stream("GET", web.url) as response:
                assert response.extensions["network_stream"].get_extra_info("server_addr") == web.server_address
            body = StreamingBody(requests.get(web.url + "/digest", stream=True).raw, 64)
            body.set_socket_timeout(5)
            assert len(body.read()) == 64


def test_a_cassette_gives_back_gzip_and_matches_a_number_in_a_form(web, project):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(web.url, data={"n": 1}) as response:
            return await response.json()

    def program():
        return gzip.decompress(urllib.request.urlopen(web.url + "/packed?as=gzip").read()), asyncio.run(post())

    with vcr.use_cassette("calls.yaml"):
        recorded = program()
    project.retape("import", "calls.yaml")
    with pytest.warns(retape.RetapeWarning, match="by their content"), retape.replay():
        assert program() == recorded
    assert len(web.seen) == 2
