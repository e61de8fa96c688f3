"""Small programs, recorded and then explored in this process. A bug is found, and a sound program is left alone."""

import asyncio
import json
import queue
import random
import subprocess
import threading
import time
import urllib.request
import uuid
from concurrent import futures
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import httpx2
import pytest
import tenacity

import retape
from retape.mock import MockProvider, Reply
from retape.model.trials import FAULTS

pytestmark = pytest.mark.filterwarnings("ignore::retape.RetapeWarning")
client = httpx2.Client()
retrying = tenacity.retry(stop=tenacity.stop_after_delay(30), wait=tenacity.wait_random(5, 9))


@retape.tool
def work(name, seconds=0.0):
    time.sleep(seconds)
    return name


@retape.tool
async def awork(name, seconds=0.0):
    await asyncio.sleep(seconds)
    return name


def get(url, **options):
    return client.get(url, **options).raise_for_status().text


def post(url, **options):
    return client.post(url, **options).raise_for_status().text


THREE = [("a", 0.0), ("b", 0.03), ("c", 0.06)]
SOUND = []
sound = SOUND.append


@sound
def a_request_that_is_made_anew(url):
    @retrying
    def ask(topic):
        body = {"id": str(uuid.uuid4()), "at": datetime.now().isoformat(), "t": time.time(), "n": random.random()}
        post(url + "/echo", json=body | {"topic": topic}, headers={"attempt": str(ask.statistics["attempt_number"])})
        return body

    print(ask("one"), ask("two"), uuid.uuid4().hex[:12])


@sound
def a_retry_that_is_logged_and_timed(url):
    began = time.monotonic()
    for attempt in range(3):
        print("attempt", attempt)
        try:
            answer = get(url + "/done")
            break
        except httpx2.HTTPError as error:
            print("retrying after", error)
            before = time.monotonic()
            time.sleep(pause := 20 + random.random())
            assert time.monotonic() - before >= pause - 1e-6
    print(answer, f"in {time.monotonic() - began:.3f}s at {datetime.now():%H:%M:%S.%f}", object())


@sound
def a_duration_with_no_name_or_unit(url):
    began = time.perf_counter()
    answer = retrying(get)(url + "/done")
    wall = time.perf_counter() - began
    print(answer, {"wall": wall, "rounded": round(wall, 2), "thousandths": int(wall * 1000)}, f"avg {wall / 3:.3f}")


@sound
def a_retry_that_waits_for_an_event_and_for_the_clock(url):
    while True:
        with suppress(httpx2.HTTPError):
            return print(get(url + "/echo"))
        threading.Event().wait(5)
        until = time.time() + 3
        while time.time() < until:
            time.sleep(0.1)


@sound
def a_whole_step_is_retried_with_one_idempotency_key(url):
    key = uuid.uuid4().hex

    @retrying
    def step():
        return get(url + "/echo/price"), post(url + "/echo/pay", headers={"Idempotency-Key": key}), get(url + "/echo")

    print(step(), retape.value("load", random.random))


@sound
def threads_that_keep_their_order(url):
    with futures.ThreadPoolExecutor(2) as pool:
        print(list(pool.map(retrying(lambda pair: work(*pair)), THREE)))
        print(list(pool.map(retrying(lambda _: get(url + "/echo")), range(3))))


@sound
def workers_that_share_a_queue(url):
    jobs, done = queue.Queue(), []
    for job in [*THREE, ("d", 0.01), None, None]:
        jobs.put(job)

    def worker():
        done.extend(retrying(work)(*job) for job in iter(partial(jobs.get, timeout=5), None))

    threads = [threading.Thread(target=worker) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    print(sorted(done))


@sound
async def tasks_with_timeouts_a_heartbeat_and_a_watchful_eye_on_the_clock(url):
    times = []

    async def chain(name, seconds):
        for step in range(2):
            times.append((time.monotonic(), time.time()))
            async for attempt in tenacity.AsyncRetrying(wait=tenacity.wait_fixed(2)):
                with attempt:
                    await asyncio.wait_for(awork(f"{name}{step}", seconds), 30)
            await asyncio.sleep(0.005)
            assert time.monotonic() - times[-1][0] >= 0
        return name

    async def beat():
        while True:
            await asyncio.sleep(0.01)

    heart = asyncio.create_task(beat())
    print(await asyncio.gather(*(chain(*pair) for pair in THREE)))
    heart.cancel()
    assert all(list(clock) == sorted(clock) for clock in zip(*times, strict=True))


@sound
async def a_sleep_that_is_a_timeout(url):
    async def guarded(pair):
        call, limit = asyncio.create_task(retrying(awork)(*pair)), asyncio.create_task(asyncio.sleep(60))
        await asyncio.wait([call, limit], return_when=asyncio.FIRST_COMPLETED)
        limit.cancel()
        return call.result()

    print(await asyncio.gather(*map(guarded, THREE)))


@sound
async def a_loop_that_never_settles(url):
    async def rounds(name):
        count, call = 0, asyncio.create_task(retrying(awork)(name, 0.002))
        while not call.done():
            count += 1
            await asyncio.sleep(0)
        return count

    await retrying(awork)("first")
    print(await rounds("second") > 0)


@retape.tool
async def download(name, seconds):
    await asyncio.sleep(seconds)
    Path(name).write_text(f"content of {name}")


@sound
async def each_task_reads_the_file_that_its_tool_wrote(url):
    async def one(name, seconds):
        await retrying(download)(name, seconds)
        return Path(name).read_text()

    Path("result").write_text(str(await asyncio.gather(*(one(*pair) for pair in THREE))))


@sound
def a_job_that_starts_while_a_loop_is_being_closed(url):
    async def submit(pool):
        await asyncio.to_thread(retrying(work), "a")
        asyncio.get_running_loop().call_soon(pool.submit, print, "job")

    with futures.ThreadPoolExecutor() as pool:
        for _ in range(3):
            asyncio.run(submit(pool))
            print("closed")


@sound
def children(url):
    async def run(words):
        child = await asyncio.create_subprocess_shell(words, stdout=subprocess.PIPE)
        output, _ = await child.communicate()
        assert child.returncode == 0
        return output

    async def both():
        return await asyncio.gather(retrying(run)("echo a"), retrying(run)("sleep 0.05; echo b"))

    print(retrying(subprocess.run)(["cat"], input="x", text=True, capture_output=True, check=True).stdout)
    print(asyncio.run(both()))


@sound
def a_call_that_was_already_retried(url):
    print(tenacity.retry(stop=tenacity.stop_after_attempt(3))(get)(url + "/flaky"), retrying(work)("a"))


@pytest.mark.parametrize("program", SOUND)
def test_a_sound_program_is_the_same_in_every_trial(explored, program):
    results = explored(program)
    assert results
    assert [(one.summary, one.detail) for one in results if one.tried.outcome != "same"] == []


BUGS = []


def bug(outcome, words, **wanted):
    return lambda program: BUGS.append(pytest.param(program, wanted, outcome, words, id=program.__name__))


@bug("repeated", "work ran twice after a 500", faults=["500"])
def a_retry_around_too_much(url):
    retrying(lambda: (work(str(uuid.uuid4())), get(url + "/echo")))()


@bug("repeated", "/echo/pay ran twice", faults=["drop"])
def a_new_idempotency_key_for_each_attempt(url):
    @retrying
    def step():
        get(url + "/echo/price")
        post(url + "/echo/pay", headers={"Idempotency-Key": str(uuid.uuid4())})
        get(url + "/echo/receipt")

    step()


@bug("different", "the output changed", faults=["raise"])
def a_wrong_time_of_day_is_not_the_programs_own_time(url):
    minutes = 0
    with suppress(ConnectionError):
        minutes = work(90)
    print(f"Your train leaves at {9 + minutes // 60}:{minutes % 60:02}")


@bug("different", "the output changed", faults=["raise"])
def a_wrong_count_is_not_a_duration(url):
    seats = 0
    with suppress(ConnectionError):
        seats = work(4)
    print("You took", seats * 2, "seats")


@bug("different", "the output changed", faults=["raise"])
def a_wrong_amount_is_not_a_duration_in_a_program_that_times_itself(url):
    began = time.monotonic()
    try:
        price = work(2)
    except ConnectionError:
        time.sleep(5)
        price = 3
    print(f"{price / 4:.2f} to pay", time.monotonic() - began)


@bug("repeated", "true ran twice", faults=["timeout"])
def a_child_runs_again(url):
    retrying(lambda: (subprocess.run(["true"]), get(url + "/echo")))()


@bug("crashed", "CalledProcessError", faults=["raise"])
def a_child_fails(url):
    subprocess.run(["true"], check=True)


@bug("crashed", "ReadTimeout", faults=["timeout"])
async def a_crash_stops_a_child_early(url):
    child = await asyncio.create_subprocess_exec("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        get(url + "/echo")
        for line in (b"one\n", b"two\n"):
            child.stdin.write(line)
            await child.stdout.readline()
    finally:
        child.terminate()
        await child.wait()


@bug("different", "the output changed after a cut stream", faults=["cut"])
def half_a_stream_is_kept(url):
    parts = []

    @retrying
    def read():
        with client.stream("GET", url + "/done") as response:
            parts.extend(response.iter_bytes())

    read()
    print(b"".join(parts))


@bug("different", "work never ran", faults=["429"])
def a_fault_is_swallowed(url):
    with suppress(httpx2.HTTPError):
        work(get(url + "/done"))


@bug("unanswered", "the session lacks", faults=["429"])
def a_fallback(url):
    try:
        get(url + "/echo/best")
    except httpx2.HTTPError:
        get(url + "/echo/second-best")


@bug("unanswered", "the recording did not get", faults=["raise"])
async def the_loser_of_a_race_is_needed(url):
    tasks = [asyncio.create_task(awork("a")), asyncio.create_task(awork("b", 60))]
    for first in asyncio.as_completed(tasks):
        with suppress(ConnectionError):
            print(await first)
            break


@bug("hung", "waited for something that never comes", faults=["raise"])
def a_worker_never_reports(url):
    results = queue.Queue()
    with futures.ThreadPoolExecutor() as pool:
        pool.submit(lambda: results.put(work("a")))
        results.get()


@bug("hung", "kept polling", faults=["raise"])
async def a_flag_is_never_set(url):
    done = []

    async def job():
        with suppress(ConnectionError):
            done.append(await awork("a", 0.02))

    task = asyncio.create_task(job())
    while not done:
        await asyncio.sleep(0.01)
    await task


@bug("different", "the output depends on which of two calls ends first", orders=5)
def threads_print_as_they_end(url):
    with futures.ThreadPoolExecutor() as pool:
        print([job.result() for job in futures.as_completed([pool.submit(work, *pair) for pair in THREE])])


@bug("different", "the file winner depends on", orders=5)
async def the_last_write_wins(url):
    async def one(pair):
        Path("winner").write_text(await awork(*pair))

    await asyncio.gather(*map(one, THREE))


@bug("crashed", "KeyError", orders=5)
async def a_sleep_stands_in_for_a_wait(url):
    state = {}

    async def load():
        state["user"] = await awork("user")

    async def greet():
        await asyncio.sleep(0.05)
        await awork("template")
        print(state["user"])

    await asyncio.gather(load(), greet())


@bug("repeated", "awork ran twice", orders=5)
async def a_cache_is_filled_twice(url):
    cache = {}

    async def token():
        if "token" not in cache:
            cache["token"] = await awork("token")

    async def later():
        await awork("page", 0.05)
        await token()

    await asyncio.gather(token(), later())


@pytest.mark.parametrize(("program", "wanted", "outcome", "words"), BUGS)
def test_a_bug_is_found(explored, program, wanted, outcome, words):
    results = explored(program, **wanted)
    assert {one.tried.outcome for one in results} - {"same"} == {outcome}
    assert any(words in one.summary for one in results)


def test_a_fault_leaves_the_order_of_the_other_calls_alone(explored):
    async def program(url):
        @retrying
        async def in_thread(*given):
            return await asyncio.to_thread(work, *given)

        await in_thread("first")
        for run in (in_thread, retrying(awork)):
            print([await one for one in asyncio.as_completed([run(*pair) for pair in reversed(THREE)])])
        for name in "xy":
            with futures.ThreadPoolExecutor() as pool:
                jobs = [pool.submit(retrying(work), name + other, seconds) for other, seconds in THREE]
                print([job.result() for job in futures.as_completed(jobs)])

    assert [one.tried.outcome for one in explored(program, ["raise"])] == ["same"] * 13


def test_a_busy_loop_gets_its_answer_at_the_recorded_moment_after_a_fault(explored):
    async def program(url):
        await asyncio.to_thread(retrying(get), url + "/echo")
        count, call = 0, asyncio.create_task(awork("a"))
        while not call.done():
            count += 1
            await asyncio.sleep(0)
        print(count)

    assert [one.tried.outcome for one in explored(program, ["500"])] == ["same"]


def test_a_finding_is_shrunk_to_one_swap(explored):
    async def program(url):
        for number in range(6):
            ended = []

            async def one(name, seconds):
                ended.append(await awork(name, seconds))  # noqa: B023

            await asyncio.gather(one(f"fast {number}", 0), one(f"slow {number}", 0.02))
            print(ended if number == 4 else sorted(ended))

    single, several = explored(program, orders=2)
    assert (single.tried.outcome, several.tried.outcome) == ("same", "different")
    assert (single.variation.order, several.variation.order) == (1, 5)
    assert several.detail.count(" ends ") == 1


def test_each_client_meets_a_fault_in_its_own_form(explored):
    import http.client

    import aiohttp
    import requests

    met = []

    async def with_aiohttp(url):
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url) as response:
            await response.read()

    def with_a_socket(url):
        connection = http.client.HTTPConnection(url.split("/")[2])
        try:
            connection.request("GET", "/done")
            response = connection.getresponse()
            if response.status != 200:
                raise ValueError(json.load(response), response.headers["retry-after"])
            response.read()
        finally:
            connection.close()

    clients = {
        get: "HTTPStatusError HTTPStatusError ReadTimeout RemoteProtocolError RemoteProtocolError",
        lambda url: requests.get(url).raise_for_status(): (
            "HTTPError HTTPError ReadTimeout ConnectionError ChunkedEncodingError"
        ),
        lambda url: urllib.request.urlopen(url).read(): (
            "HTTPError HTTPError TimeoutError RemoteDisconnected ConnectionResetError"
        ),
        lambda url: asyncio.run(with_aiohttp(url)): (
            "ClientResponseError ClientResponseError SocketTimeoutError ServerDisconnectedError ClientPayloadError"
        ),
        with_a_socket: "ValueError ValueError TimeoutError ConnectionResetError ConnectionResetError",
    }

    def program(call, url):
        try:
            call(url + "/done")
        except Exception as error:
            met.append(type(error).__name__)
            call(url + "/done")

    for call, errors in clients.items():
        met.clear()
        results = explored(partial(program, call), FAULTS)
        assert dict(zip((one.variation.fault for one in results), met, strict=True)) == dict(
            zip(FAULTS, errors.split(), strict=False)
        )
        assert {one.tried.outcome for one in results} == {"same"}


def test_the_retries_of_urllib3_and_boto3_are_answered(explored):
    import boto3
    import requests
    from urllib3 import Retry

    def program(url):
        with requests.Session() as session:
            retry = Retry(2, status_forcelist=[429, 500], allowed_methods=None, backoff_factor=30, backoff_jitter=1)
            session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
            print(session.post(url + "/v1/messages", json={"messages": []}).json()["content"])
        print(bedrock.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "Hi"}]}])["output"])

    with MockProvider(lambda request: Reply("Hello")) as provider:
        keys = {"aws_access_key_id": "any", "aws_secret_access_key": "any"}
        bedrock = boto3.Session(**keys).client("bedrock-runtime", "us-east-1", endpoint_url=provider.url)
        assert [one.tried.outcome for one in explored(program, url=provider.url)] == ["same"] * 8


@pytest.mark.parametrize("seed", range(3))
def test_every_order_of_a_random_program_could_happen_and_comes_again(explored, seed):
    """Each task makes calls, and sleeps where its number is negative."""
    draw, orders = random.Random(seed), []
    tasks = [[draw.uniform(-0.03, 0.03) for _ in range(3)] + [0.01] for _ in range(3)]

    async def program(url):
        ended, clock, naps = [], [], []

        async def nap(seconds):
            began, earlier = time.monotonic(), [one for one in naps if one[0] < seconds]
            naps.append(own := (seconds, object()))
            await asyncio.sleep(seconds)
            naps.remove(own)
            assert time.monotonic() - began > seconds - 0.002
            assert not set(earlier) & set(naps)

        async def task(name, steps):
            for step, seconds in enumerate(steps):
                if seconds < 0:
                    await nap(-seconds)
                else:
                    ended.append(await awork(f"{name}{step}", seconds))
                    assert ended[-1] == f"{name}{step}"
                clock.append(time.monotonic())

        await asyncio.gather(*map(task, "abc", tasks))
        assert clock == sorted(clock)
        orders.append(ended)

    results = explored(program, orders=12, times=2)
    assert [(one.summary, one.detail) for one in results if one.tried.outcome != "same"] == []
    recorded, unchanged, *tried = orders
    assert recorded == unchanged
    assert tried[::2] == tried[1::2]
    assert len({tuple(order) for order in tried} - {tuple(recorded)}) > 2
