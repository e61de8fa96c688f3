"""Entries of every kind: each call is a session, and replays alone with no script."""

import json

import pytest
from msgspec.structs import replace
from support.project import Project

import retape
from retape.mock import MockProvider, Reply

KEY = "sk-live-0123456789abcdefghijklmnop"
APP = """
import asyncio, dataclasses, functools, json, os, random, threading, time, urllib.request
from concurrent.futures import ThreadPoolExecutor
import retape

URL, KEY = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
cache = {}

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"Answer: {text}"}]}).encode()
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(f"{URL}/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]

@dataclasses.dataclass
class Question:
    text: str

class Desk:
    def __init__(self, tone):
        self.tone, self.lock, self.seen = tone, threading.Lock(), []

    @retape.entry
    def reply(self, text):
        with self.lock:
            self.seen.append(text)
        return ask(f"{self.tone} {text}")

desk = Desk("politely")

@retape.entry
def plain(question, *more, using=None):
    retape.tag(customer=7)
    return {"reply": ask(question.text), "more": more, "n": random.random(), "tone": using and using.tone}

@retape.entry
def fails(text):
    raise LookupError(ask(text))

@retape.entry
async def parallel(text):
    await asyncio.sleep(0.01)
    return await asyncio.gather(asyncio.to_thread(ask, "other"), asyncio.to_thread(cached, text))

@retape.entry
def stream(text):
    heard = yield ask(text)
    yield f"{heard} {time.time()}"
    yield ask("never asked")

def passing_on(function):
    return functools.wraps(function)(lambda *args: function(*args))

@retape.entry
@passing_on
async def async_stream(text):
    for word in (await asyncio.to_thread(ask, text)).split():
        yield word

@retape.entry
def cached(text):
    if text not in cache:
        cache[text] = ask(text)
    return cache[text]

async def main():
    await parallel("both")
    return [word async for word in async_stream("tea pot")]

if __name__ == "__main__":
    plain(Question("alpha"), 1, (2,), using=desk)
    try:
        fails("beta")
    except LookupError:
        pass
    desk.reply("first secret"), desk.reply("second")
    own = Desk("curtly")
    own.reply("first secret"), own.reply("third")
    items = stream("gamma")
    with ThreadPoolExecutor() as pool:
        pool.submit(next, items).result()
    items.send("hello")
    items.close()
    print(asyncio.run(main()))
    cached("both")
"""


def echo(request):
    return Reply(request.messages[-1].text.upper())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("entries") / "project")
    project.write("app.py", APP)
    with MockProvider(echo) as provider:
        env = provider.environ | {"OPENAI_API_KEY": KEY}
        bare = project.run("python", "app.py", env=env)
        assert not project.store.exists()
        ran = project.run("python", "app.py", env=env | {"RETAPE_RECORD": "1"})
    assert (ran.stdout, ran.stderr) == (bare.stdout, "")
    with retape.open_store(project.store) as store:
        project.stored = [store.load(manifest.id) for manifest in reversed(store.sessions())]
    project.ids = {session.manifest.entry.partition(":")[2]: session.manifest.id for session in project.stored}
    return project


@pytest.fixture
def app(recorded):
    yield recorded
    recorded.write("app.py", APP)


def test_each_call_is_a_session_with_its_own_data(app):
    names = "plain fails Desk.reply Desk.reply Desk.reply Desk.reply stream parallel async_stream cached"
    assert [manifest.entry for manifest, _ in app.stored] == [f"app:{name}" for name in names.split()]
    assert [manifest.error for manifest, _ in app.stored if manifest.failed] == ["LookupError: ANSWER: BETA"]
    assert app.stored[0].manifest.tags == {"customer": "7"}
    assert not any(manifest.hazards for manifest, _ in app.stored)
    texts = [repr(session) for session in app.stored]
    assert [number for number, text in enumerate(texts) if "first secret" in text] == [2, 4]
    assert not any(KEY in text for text in texts)
    for words, entry in (("alpha", "plain"), ("ANSWER:TEAPOT", "async_stream")):
        assert [one["id"] for one in json.loads(app.retape("ls", "--grep", words, "--json").stdout)] == [app.ids[entry]]


def test_a_scripts_own_variables_are_held_as_data_unless_calls_share_them(tmp_path):
    project = Project(tmp_path / "project")
    project.write(
        "jobs.py",
        """
        import dataclasses, sys, retape

        @dataclasses.dataclass
        class Job:
            words: list

        def answer(job, history):
            history.words.append(job.words[0])
            return job.words

        history = Job([])
        if __name__ == "__main__":
            if sys.argv[1:]:
                answer, mine = retape.entry(answer), Job(["two"])
                with retape.replay(sys.argv[1]):
                    answer(mine, history)
            else:
                for job in (Job(["one"]), Job(["two"])):
                    answer(job, history)
        """,
    )
    said = project.retape("record", "--entry", "jobs:answer", "--entry", "jobs:Job", "--", "python", "jobs.py").stderr
    assert "jobs:Job" in said and "Traceback" not in said
    with retape.open_store(project.store) as store:
        second = store.load(store.sessions()[0].id)
    assert "'two'" in repr(second) and "'one'" not in repr(second)
    assert "2 passed" in project.replay("--all").stderr
    project.run("python", "jobs.py", second.manifest.id)


def test_a_handler_gets_a_new_response_and_background_tasks_to_fill_in(tmp_path):
    project = Project(tmp_path / "project")
    project.write(
        "web.py",
        """
        from starlette.background import BackgroundTasks
        from starlette.responses import Response

        def answer(response, tasks):
            response.headers["x-answer"] = "yes"
            tasks.add_task(print, "later")
            return response.headers["x-answer"], len(tasks.tasks)

        if __name__ == "__main__":
            answer(Response(), BackgroundTasks())
        """,
    )
    assert "cannot" not in project.retape("record", "--entry", "web:answer", "--", "python", "web.py").stderr
    assert "1 passed" in project.replay("--all").stderr


def test_each_replays_alone_but_the_one_that_a_cache_served(app):
    report = app.folder.parent / "all.json"
    said = app.replay("--all", "--report", report, code=1).stderr
    assert "9 passed" in said and "1 diverged" in said and "notice" not in said, said
    assert "such as a cache" in app.replay(app.ids["cached"], code=1).stderr


@pytest.mark.parametrize(
    ("entry", "old", "new", "type"),
    [
        ("plain", '"more": more', '"more": more[:1]', "entry:result"),
        ("fails", "raise LookupError(ask(text))", "return ask(text)", "entry:result"),
        ("async_stream", "yield word", "yield word.lower()", "entry:item"),
    ],
)
def test_another_result_is_a_divergence(app, entry, old, new, type):
    app.edit("app.py", old, new)
    [found], _ = app.diverges(app.ids[entry])
    assert found["type"] == type


def test_a_new_exception_is_named_in_the_divergence(app):
    app.edit("app.py", '"more": more', '"more": more[9]')
    [found], _ = app.diverges(app.ids["plain"])
    assert (found["path"], found["observed"]) == ("error", "IndexError: tuple index out of range")


def test_it_can_be_stopped_in_and_forked(app):
    seq = next(event.seq for event in app.stored[0].events if event.type == "llm:request")
    assert "'alpha'" in app.replay(app.ids["plain"], "--break-at", seq, input="p text\nc\n").stdout
    app.edit("app.py", "Answer: ", "Tell: ")
    with MockProvider(echo) as provider:
        forked = app.retape("fork", app.ids["fails"], "--name", "again", env=provider.environ, code=1)
        assert "LookupError: TELL: BETA" in forked.stderr and "retape/" not in forked.stderr
    assert "failed as it did before" in app.replay("again", env=provider.environ).stderr
    app.retape("rm", "again")


def test_a_session_from_elsewhere_imports_nothing_unless_its_entry_is_named(app, tmp_path):
    manifest, events = app.stored[0]
    app.write("other.py", "raise SystemExit('it was imported')")
    elsewhere = retape.open_store(tmp_path / "shared.db")
    with elsewhere:
        elsewhere.add(manifest.with_(entry="other:plain", environment=replace(manifest.environment, host="b")), events)
    refused = app.replay("--store", elsewhere.path, code=2).stderr
    assert "--entry other:plain" in refused and "imported" not in refused
    app.retape("export", manifest.id, "-o", bundle := tmp_path / "one.jsonl")
    assert "--entry app:plain" in app.replay(bundle, code=2).stderr
    app.replay(bundle, "--entry", "app:plain")
    assert "does not define the function gone" in app.replay(bundle, "--entry", "app:gone", code=2).stderr
    app.write("pyproject.toml", '[tool.retape]\nentries = ["app:plain"]')
    app.replay(bundle)
    (app.folder / "pyproject.toml").unlink()


def test_a_block_that_calls_the_entry_compares_its_arguments(app):
    app.write(
        "check.py",
        f"""
        import retape
        for text in ("beta", "changed"):
            try:
                with retape.replay({app.ids["fails"]!r}):
                    import app
                    app.fails(text)
            except (LookupError, retape.ReplayDiverged) as error:
                print([one.path for one in getattr(error, "divergences", [])])
        """,
    )
    assert app.run("python", "check.py").stdout == "[]\n['arguments.text']\n"


def test_an_exported_test_passes_until_the_code_changes(app):
    for entry in ("parallel", "fails", "Desk.reply", "stream"):
        app.retape("export", app.ids[entry], "--as-test", f"tests/test_{entry.replace('.', '_')}.py")
    assert "exists already" in app.retape("export", "--as-test", "tests/test_fails.py", code=2).stderr
    pytest_ = ("pytest", "-q", "-p", "retape.pytest_plugin", "--disable-plugin-autoload", "-W", "error")
    assert "4 passed" in app.run(*pytest_).stdout
    app.edit("app.py", "raise LookupError(ask(text))", "return ask(text)")
    app.edit("app.py", "{self.tone} {text}", "{text} {self.tone}")
    failed = app.run(*pytest_, code=1).stdout
    assert "2 failed, 2 passed" in failed and "entry:result" in failed and "third curtly" in failed
    app.write(
        "tests/test_fails.py",
        "import pytest\n@pytest.mark.retape\ndef test_fails(retape_session):\n"
        "    assert retape_session.call_entry('app:fails') == 'ANSWER: BETA'",
    )
    app.run(*pytest_, "--retape=accept", "tests/test_fails.py")
    with MockProvider(echo) as provider:
        app.run(*pytest_, "--retape=record", "tests/test_Desk_reply.py", env=provider.environ)
    assert "4 passed" in app.run(*pytest_).stdout
