"""The viewer's resources, its guards and its commands, without a browser."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.browser import add, chat
from support.project import ROOT
from support.sessions import conversation, event, quick

import retape
from retape.model.manifest import Manifest
from retape.server.loopback import LoopbackServer
from retape.store.store import Store
from retape.viewer import reading, rows
from retape.viewer.app import Viewer
from retape.viewer.library import Library
from retape.viewer.report import write_report
from retape.viewer.words import marked


@pytest.fixture
def store(project):
    with Store(str(project.store)) as opened:
        yield opened


@pytest.fixture
def client(store):
    add(store, "one", chat(8))
    with LoopbackServer(Viewer(Library(store))) as server, httpx2.Client(base_url=server.url, trust_env=False) as http:
        yield http


def plain(resource):
    return json.loads(msgspec.json.encode(resource))


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example"},
        {"Host": "127.0.0.1@evil.example"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_another_site_is_refused(client, headers):
    asked = {"url": "/api/session", "params": {"with": '["one"]'}}
    assert client.get(**asked).json()["manifest"]["id"] == "one"
    assert client.get(**asked, headers=headers).status_code == 403


def test_it_only_reads_and_explains_a_bad_request(client):
    assert {client.request(method, "/api/session").status_code for method in ("POST", "PUT", "DELETE")} == {405}
    assert client.get("/api/store").status_code == 404
    for name, arguments, words in [
        ("session", '["two"]', "no session 'two'"),
        ("page", '["one", 7]', "has no page 7"),
        ("page", '["one", -1]', "not valid"),
        ("call", '["one", 8]', "has no event 8"),
        ("states", '["one"]', "--workflow"),
        ("sessions", "[", "not valid"),
    ]:
        answer = client.get(f"/api/{name}", params={"with": arguments})
        assert (answer.status_code, words in answer.text) == (400, True), answer.text


@pytest.mark.parametrize(("name", "arguments"), [("comparison", '["one", "one"]'), ("analysis", '["one"]')])
def test_pages_are_served_while_a_whole_session_is_being_read(store, monkeypatch, name, arguments):
    add(store, "one", chat(8))
    began, answered, real = threading.Event(), threading.Event(), getattr(Library, name)

    def slowly(*given):
        began.set()
        assert answered.wait(60)
        return real(*given)

    monkeypatch.setattr(Library, name, slowly)
    with (
        LoopbackServer(Viewer(Library(store))) as server,
        httpx2.Client(base_url=server.url, trust_env=False, timeout=30) as http,
        ThreadPoolExecutor() as pool,
    ):
        slow = pool.submit(http.get, f"/api/{name}", params={"with": arguments})
        try:
            assert began.wait(60)
            assert len(http.get("/api/page", params={"with": '["one", 0]'}).json()["rows"]) == 8
        finally:
            answered.set()
        assert slow.result().status_code == 200


def test_opening_reads_no_more_of_a_long_session_than_of_a_short_one(store, monkeypatch):
    made, real = [], rows.row_of
    monkeypatch.setattr(rows, "row_of", lambda *given, **named: made.append(1) or real(*given, **named))
    counts = []
    for size in (1000, 8000):
        add(store, f"s{size}", chat(size))
        library = Library(store)
        last = library.session(f"s{size}")["lastStep"]
        assert library.page(f"s{size}", last // reading.PAGE)["rows"][-1].seq == size - 1
        counts.append(len(made))
        made.clear()
    assert counts[0] == counts[1] <= 400


def test_a_sketch_gives_way_to_the_exact_page(store):
    """The call before the last is too far back for a sketch to know what is new in the last."""
    first, *_, answer = early = list(chat(8))[:4]
    notes = [event(seq) for seq in range(4, 900)]
    again = msgspec.structs.replace(list(chat(8))[4], seq=900, correlation_id="effect-900")
    add(store, "s", [*early, *notes, again])
    library = Library(store)
    sketch = plain(library.page("s", 9))
    assert (sketch["sketch"], len(sketch["rows"][0]["messages"])) == (True, 3)
    assert library.stretch("s", 1).read == 901
    assert library.outline("s").spans[-1][4] == "m (never ended)"
    exact = plain(library.page("s", 9))
    assert not exact["sketch"]
    assert [message["parts"][0]["text"] for message in exact["rows"][0]["messages"]] == ["question 1"]
    assert library.stretch("s", 0).said == [first.seq, answer.seq]


def test_the_outline_has_every_call_and_failure_without_reading_a_conversation(store, monkeypatch):
    add(store, "s", chat(1200, failing=(299,)))
    monkeypatch.setattr("retape.store.rows.unpack", None)
    outline = Library(store).outline("s")
    assert (len(outline.spans), outline.errors, outline.types["llm:chunk"][-1]) == (300, [(1199, 2199.0)], 1198)
    assert outline.spans[-1] == (1196, "main", 2196.0, "llm", "m", 1199, 2199.0)


def test_what_a_child_agent_says_is_a_step_and_its_failed_tool_an_error(store):
    result = {"type": "tool_result", "tool_use_id": "t", "content": "No fares.", "is_error": True}
    line = json.dumps({"type": "user", "message": {"role": "user", "content": [result]}}) + "\n"
    spawn = {"command": ["claude", "--output-format", "stream-json"]}
    chunk = {"text": line, "channel": "stdout"}
    link = {"correlation_id": "effect-0"}
    add(
        store,
        "s",
        [
            event(0, "process:spawn", payload=spawn, **link),
            event(1, "process:chunk", payload=chunk, caused_by=0, **link),
        ],
    )
    library = Library(store)
    assert (library.stretch("s", 0).steps, library.stretch("s", 0).errors) == ([1], [(1, 1001.0, 1)])
    assert library.analysis("s").performance.error_count == 1


def test_a_reply_that_was_cut_short_is_shown(store):
    add(store, "s", list(chat(4))[:3], state="interrupted")
    last = Library(store).page("s", 0)["rows"][-1]
    assert (last.quiet, last.messages[0].text) == (False, "answer 0")


def test_a_session_that_is_being_recorded_grows_when_it_is_opened_again(store):
    events, library = list(chat(8)), Library(store)
    writer = store.create(Manifest(id="live"))
    writer.append(events[:4])
    assert library.session("live")["status"] == "recording"
    writer.append(events[4:])
    assert library.outline("live").steps == [0, 3]
    library.session("live")
    assert library.outline("live").steps == [0, 3, 4, 7]
    writer.close("complete")


def test_a_session_that_is_being_recorded_has_its_models_and_tokens_so_far(store):
    writer = store.create(Manifest(id="live"))
    for count, each in enumerate(conversation(2), 1):
        writer.append([each])
        manifest = store.manifest("live")
        assert (manifest.models, manifest.input_tokens, manifest.event_count) == (("m",), 10 * (count // 2), count)
    writer.close("complete")
    assert store.verify("live").output_tokens == 4


def test_forks_come_under_their_parent_and_a_cycle_loses_nobody(store):
    for id, parent in [("a", "c"), ("b", None), ("c", "a"), ("d", "c"), ("e", "e")]:
        add(store, id, [], parent=parent)
    rows = Library(store).sessions("", "", "", 0)["rows"]
    assert [(row["manifest"].id, row["depth"]) for row in rows] == [("e", 0), ("a", 0), ("c", 1), ("d", 2), ("b", 0)]


def test_a_session_that_is_pruned_while_the_list_is_made_does_not_break_it(store, monkeypatch):
    add(store, "s", [])
    store.log("s", "replayed")
    scanned = list(store.scan())
    store.delete("s")
    monkeypatch.setattr(store, "scan", lambda: iter(scanned))
    assert [row["status"] for row in Library(store).sessions("", "", "", 0)["rows"]] == ["complete"]


def test_a_replay_that_passes_clears_the_divergence(store):
    add(store, "s", [])
    store.log("s", "diverged", '[{"seq": 3}]')
    assert Library(store).session("s")["divergences"] == [{"seq": 3, "sides": None}]
    store.log("s", "replayed")
    assert Library(store).session("s")["status"] == "complete"


def test_a_divergence_is_kept_whole_and_without_secrets(store, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "fake-Zq81hTy0Lm52xWv7")
    book, new = retape.tool(lambda task: None, name="book"), "Find a quiet room. " * 40 + f"{key} Never pay."
    with retape.record("s", store=store):
        book("Find a room.")
    with pytest.raises(retape.ReplayDiverged), retape.replay("s", store=store):
        book(new)
    old, now = ("".join(text for text, _ in runs) for runs in Library(store).session("s")["divergences"][0]["sides"])
    assert (old, now[:760], now[-10:], key in now) == ("Find a room.", new[:760], "Never pay.", False)


@pytest.mark.parametrize(
    ("name", "fields", "typed"),
    [
        ("s", {"command": ("python", "a b.py")}, ""),
        ("s.jsonl", {"command": ("python", "a b.py")}, "-- python 'a b.py'"),
        ("s", {"command": ("python", "a.py"), "source": "s.jsonl"}, "-- python a.py"),
        ("s.jsonl", {"command": ("python", "\x1b[201~")}, "-- python agent.py"),
        ("s", {}, "-- python agent.py"),
        ("s.jsonl", {"entry": "app:answer"}, "--entry app:answer"),
    ],
)
def test_a_command_to_copy_has_what_would_have_to_be_typed(store, name, fields, typed):
    add(store, "s", [], **fields)
    commands = Library(store, names={"s": name}).session("s")["commands"]
    assert (commands["target"], commands["typed"], bool(commands["warning"])) == (name, typed, bool(typed))


def test_a_store_is_served_at_the_same_port_again_unless_that_is_taken(project, store):
    with ExitStack() as stack:

        def start():
            process = stack.enter_context(project.start("retape", "view", "--no-browser"))
            stack.callback(process.terminate)
            return process, process.stdout.readline()

        first, address = start()
        assert start()[1] not in (address, "")
        first.terminate()
        first.wait(60)
        assert start()[1] == address


def test_a_fifth_of_the_words_changed_is_about_a_fifth_marked():
    old = (ROOT / "docs" / "drift.md").read_text()
    new = " ".join("the" if at % 5 == 4 else word for at, word in enumerate(old.split(" ")))
    assert 0.1 < sum(len(text) for text, differs in marked(old, new)[0] if differs) / len(old) < 0.25


@quick
@given(st.text("ab .\né", max_size=40), st.text("ab .\né", max_size=40))
def test_marking_words_keeps_both_texts_and_marks_only_what_differs(old, new):
    sides = marked(old, new)
    assert ["".join(text for text, _ in runs) for runs in sides] == [old, new]
    assert any(differs for runs in sides for _, differs in runs) == (old != new)
    kept = ["".join("".join(text for text, differs in runs if not differs).split()) for runs in sides]
    assert kept[0] == kept[1]


def test_a_report_grows_with_the_conversation_and_not_with_its_square(store, tmp_path):
    sizes = []
    for calls in (0, 100, 200):
        add(store, f"s{calls}", chat(4 * calls, turns=calls, prompt=lambda number: f"{number} " * 100))
        write_report(tmp_path / "r.html", Library(store), [f"s{calls}"])
        sizes.append((tmp_path / "r.html").stat().st_size)
    assert sizes[2] - sizes[0] < 2.3 * (sizes[1] - sizes[0])


def test_no_store_is_explained_and_none_is_made(project):
    assert "retape record" in project.retape("view", "--no-browser", code=2).stderr
    assert not project.store.exists()


def test_mistakes_on_the_command_line_are_explained(project, store):
    add(store, "one", chat(4))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in [
            (("view", "--port", taken.getsockname()[1]), "is in use"),
            (("view", "two"), "The latest are: one"),
            (("view", "--workflow", "json:dumps"), "not a Workflow"),
            (("view", "--workflow", "absent:flow"), "No module named 'absent'"),
            (("export", "-o", "a.jsonl", "--compare", "one"), "for an .html file"),
        ]:
            assert words in project.retape(*arguments, code=2).stderr
