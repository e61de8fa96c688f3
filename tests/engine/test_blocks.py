"""`with retape.record()`, `replay()` and `fork()`, in the test's own process."""

import asyncio
import contextvars
import datetime
import os
import threading
import time
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pydantic
import pytest
import time_machine
from support.web import Web

import retape
from retape.engine import port

pytestmark = pytest.mark.filterwarnings("error::retape.RetapeWarning")


@pytest.fixture
def store():
    with retape.open_store(":memory:") as store:
        yield store


@retape.tool
def draw(name="a"):
    return uuid.uuid4()


@retape.tool
async def adraw(name="a"):
    await asyncio.sleep(0.001)
    return uuid.uuid4()


def test_one_pooled_client_before_during_and_after_sessions(store):
    with Web() as web, httpx2.Client() as client:
        answers = [client.get(web.url).json()["n"]]
        for name in "AB":
            with retape.record(name, store=store):
                answers.append(client.get(web.url).json()["n"])
        for name in "BA":
            with retape.replay(name, store=store):
                answers.append(client.get(web.url).json()["n"])
        answers.append(client.get(web.url).json()["n"])
    assert answers == [0, 1, 2, 2, 1, 3]
    assert [entry.action for entry in store.lifecycle("A")] == ["started", "stopped", "replayed"]


class Before(pydantic.BaseModel):
    at: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)


def test_models_with_datetimes_work_and_the_class_stays_the_same(store):
    real = datetime.datetime

    def run():
        class During(pydantic.BaseModel):
            at: datetime.datetime

        assert datetime.datetime is real
        return Before().at, During(at=datetime.datetime.now()).at, retape.tool(lambda: During(at=real.now()))().at

    with retape.record(store=store):
        recorded = run()
    with retape.replay(store=store):
        assert run() == recorded
    assert real.now() > recorded[-1]


def test_a_test_that_travels_in_time_still_does(store):
    with retape.record(store=store):
        with time_machine.travel(0, tick=False):
            assert time.time() == 0
        after = time.time()
    with retape.replay(store=store):
        assert time.time() == after


def test_a_divergence_is_raised_at_the_end_even_if_the_block_swallows_it(store):
    with retape.record(store=store):
        draw()
    with pytest.raises(retape.ReplayDiverged, match=r"arguments\.name") as raised, retape.replay(store=store):
        try:  # noqa: SIM105
            draw("b")
        except BaseException:
            pass
    assert raised.value.divergences[0].code == "event_payload_mismatch"
    assert store.lifecycle()[-1].action == "diverged"
    with pytest.raises(retape.ReplayDiverged, match="event_missing"), retape.replay(store=store):
        pass
    assert draw() != draw()


def test_the_blocks_own_error_comes_before_unused_effects(store):
    with retape.record(store=store):
        draw()
    with pytest.raises(KeyError) as raised, retape.replay(store=store):
        raise KeyError
    assert "event_missing" in raised.value.__notes__[0]


def test_many_blocks_at_once_on_one_loop_and_one_pool(store):
    async def handle(block, number):
        async with block(f"request {number}", store=store):
            ids = await asyncio.gather(adraw(), adraw(), asyncio.to_thread(draw))
            await asyncio.sleep(0.001 * number)
            return ids, time.time(), await adraw()

    async def serve(block, numbers):
        return await asyncio.gather(*(handle(block, number) for number in numbers))

    recorded = asyncio.run(serve(retape.record, range(20)))
    assert asyncio.run(serve(retape.replay, range(19, -1, -1))) == recorded[::-1]
    assert asyncio.run(serve(retape.replay, [7])) == [recorded[7]]


def test_blocks_on_many_threads(store):
    def handle(block, number):
        with block(f"request {number}", store=store), ThreadPoolExecutor(2) as pool:
            return list(pool.map(draw, "abc"))

    with ThreadPoolExecutor(4) as server:
        recorded = list(server.map(handle, [retape.record] * 12, range(12)))
        assert list(server.map(handle, [retape.replay] * 12, range(12))) == recorded


def test_a_stuck_async_block_is_reported_and_its_task_goes_on(store):
    async def main():
        async with retape.record(store=store):
            await adraw()
        with pytest.raises(retape.ReplayDiverged, match="event_missing"):
            async with retape.replay(store=store):
                await asyncio.Event().wait()
        await asyncio.sleep(0.001)
        return asyncio.current_task().cancelling()

    assert asyncio.run(main()) == 0


def test_a_thread_that_outlives_a_replay_cannot_go_live(store):
    go, results = threading.Event(), []

    def late():
        go.wait()
        try:
            results.append(draw())
        except retape.RetapeError as error:
            results.append(str(error))

    for block in (retape.record, retape.replay):
        go.clear()
        with block(store=store):
            thread = threading.Thread(target=late)
            thread.start()
        go.set()
        thread.join()
    assert isinstance(results[0], uuid.UUID)
    assert "after its replay had ended" in results[1]


def test_a_replay_puts_the_environment_back(store, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    with retape.record(store=store):
        assert os.environ["REGION"] == "north"
    monkeypatch.delenv("REGION")
    with retape.replay(store=store):
        assert os.environ["REGION"] == "north"
    assert "REGION" not in os.environ


def test_fork_and_accept(store):
    with retape.record("parent", store=store):
        first, second = draw("a"), draw("b")
    with retape.fork("parent", store=store, name="fork") as fork:
        forked = draw("a"), draw("changed")
    assert (forked[0], forked[1] == second, fork.manifest.parent) == (first, False, store.manifest("parent").id)
    with retape.replay("fork", store=store):
        assert (draw("a"), draw("changed")) == forked
    at = next(store.events("parent", types=["tool:call"])).seq
    with retape.fork("parent", store=store, at=at, result=None):
        assert draw("a") is None
    with retape.replay("parent", store=store, accept=True) as accepted:
        assert (draw("a"), draw("edited")) == (first, second)
    assert accepted.manifest.edited


def test_hazards_are_warnings(store, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with retape.record(store=store):
            (tmp_path / "out").write_text("")
    [warning] = [found for found in caught if found.category is retape.RetapeWarning]
    assert (warning.filename, "wrote" in str(warning.message)) == (__file__, True)


def test_many_hazards_take_five_lines_and_show_lists_them_all(project):
    with pytest.warns(retape.RetapeWarning) as caught, retape.record(store=project.folder / "many.db"):
        for number in range(60):
            port.here().hazard("process", f"did thing {number}!", f"Remedy {number % 6}.")
    [warning] = caught
    heading, *causes = str(warning.message).split("\n")
    assert "lists all 60" in heading
    assert [line.rpartition("; ")[2] for line in causes] == [f"and 7 more. Remedy {n}." for n in range(4)]
    shown = project.retape("show", "--store", "many.db").stdout
    assert (shown.count("did thing"), shown.count("Remedy")) == (60, 6)


def test_the_fingerprint_leaves_out_timing_ids_and_ports(store):
    def fingerprint(path):
        with Web() as web, retape.record(store=store) as block:
            time.sleep(0.001)
            httpx2.get(web.url + path).read()
        return block.manifest.fingerprint

    assert fingerprint("/stream") == fingerprint("/stream") != fingerprint("/echo")


def test_a_block_that_is_left_in_another_context_says_so(store):
    def steps(block):
        with block(store=store):
            yield

    def run(block):
        generator = steps(block)
        contextvars.copy_context().run(next, generator)
        return next(generator, None)

    with pytest.warns(retape.RetapeWarning, match="Do not yield"):
        run(retape.record)
    with pytest.raises(retape.ReplayDiverged, match="Do not yield"):
        run(retape.replay)


def test_time_machine_stops_travelling_after_the_last_block(store):
    def another():
        with retape.record(store=store):
            pass

    with retape.record(store=store):
        contextvars.Context().run(another)
        assert time_machine.escape_hatch.is_travelling()
    assert not time_machine.escape_hatch.is_travelling()
    with time_machine.travel(0, tick=False):
        with retape.record(store=store):
            assert time.time() == 0
        assert time.time() == 0
    assert time.time() > 1e9
