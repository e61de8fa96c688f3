import asyncio
import datetime
import signal
import threading
import warnings
from dataclasses import dataclass

import msgspec
import pydantic
import pytest
from support.flows import Note, Tick, counter

import retape
from retape.model.errors import Damaged, InvalidInput, StoreError
from retape.workflow import HandlerError, UserInput, Workflow, event


@pytest.fixture
def store(tmp_path):
    with retape.open_store(tmp_path / "sessions.db") as opened:
        yield opened


def notes(store=None, **options):
    """Keeps its notes. A note such as `a>b,c` emits the notes b and c."""
    flow = Workflow("notes", initial_state=(), store=store, **options)
    flow.on(UserInput)(lambda event, state: (state, [Note(text) for text in event.payload.text.split()]))

    @flow.on(Note)
    def note(event, state):
        text, _, more = event.payload.text.partition(">")
        if text == "boom":
            raise RuntimeError(f"cannot take {object()}")
        return (*state, text), [Note(each) for each in more.split(",") if each]

    return flow


def test_a_recorded_run_loads_as_the_same_events_and_states(store):
    flow = counter(store)
    result = flow.run("Hello", record=True, session_id="s1")
    assert (result.state, result.session_id, result.stop_reason) == (10, "s1", "until")
    assert [e.type for e in result.events] == ["user:input"] + ["counter:tick"] * 5
    assert [(e.payload, e.caused_by) for e in result.pending] == [(Tick(1), 5)]
    tape = flow.load("s1")
    assert tape.events == result.events == result.tape.events
    assert [tape.state_at(at) for at in range(-1, 6)] == [0, 5, 6, 7, 8, 9, 10]
    assert tape.step_to(5).step_back().state == 9
    assert [(e.seq, e.caused_by, e.payload) for e in store.load("s1").events[:2]] == [
        (0, None, {"text": "Hello"}),
        (1, 0, {"amount": 1}),
    ]
    assert store.manifest("s1").state == "complete"


def test_events_are_first_in_first_out_and_know_their_cause():
    result = notes().run("a>c,d b>e")
    assert (result.state, result.stop_reason, result.pending) == (("a", "b", "c", "d", "e"), "empty", ())
    assert [e.caused_by for e in result.events] == [None, 0, 0, 1, 1, 2]


def test_max_events_stops_a_run_and_leaves_the_rest_pending():
    result = notes(max_events=2).run("a b c")
    assert (result.state, result.stop_reason) == (("a",), "max_events")
    assert [e.payload.text for e in result.pending] == ["b", "c"]
    assert notes(max_events=4).run("a b c").stop_reason == "empty"


def test_each_run_gets_an_id_and_none_is_stored_unless_asked(store):
    flow = counter(store)
    assert flow.run("a").session_id != flow.run("a").session_id
    assert store.count() == 0
    assert flow.load(flow.run("a", record=True).session_id).length == 10


def test_a_flag_cancels_a_run_which_can_then_be_resumed(store):
    flow, cancel, seen = counter(store), threading.Event(), []
    flow.observe("*", lambda event, state: (seen.append(state), state == 4 and cancel.set()))
    cut = flow.run("ab", record=True, session_id="cut", cancel=cancel)
    assert (cut.state, cut.stop_reason, len(cut.pending)) == (4, "cancelled", 1)
    assert store.manifest("cut").state == "interrupted"
    whole = flow.resume("cut", session_id="whole")
    assert (whole.state, whole.stop_reason, seen) == (10, "until", [2, 3, 4, 5, 6, 7, 8, 9, 10])
    assert flow.load("whole").events == whole.events
    assert whole.events[:3] == cut.events
    assert (store.verify("whole").parent, flow.load("cut").length) == ("cut", 3)


def test_resuming_a_finished_run_makes_no_session(store):
    flow = counter(store)
    first = flow.run("ab", record=True)
    again = flow.resume(first.session_id)
    assert (again.state, again.session_id, store.count()) == (10, first.session_id, 1)


def test_a_resumed_run_gets_max_events_more_and_can_itself_be_resumed(store):
    flow = counter(store, max_events=4)
    result = flow.run("", record=True)
    states = [result.state]
    while result.stop_reason == "max_events":
        result = flow.resume(result.session_id)
        states.append(result.state)
    assert states == [3, 7, 10]
    assert flow.load(result.session_id).events == result.events


def test_a_run_is_not_resumed_by_handlers_that_give_other_events(store):
    counter(store, max_events=3).run("", record=True, session_id="s")
    changed = Workflow("count", initial_state=0, store=store)
    changed.on(UserInput)(lambda event, state: (state, [Note("x")]))
    with pytest.raises(InvalidInput, match="its event 1 is counter:tick, and the workflow now gives note:added"):
        changed.resume("s")
    with pytest.raises(InvalidInput, match="not one that the workflow 'notes' recorded"):
        notes(store).resume("s")
    assert store.count() == 1


def test_a_killed_run_keeps_every_event_that_it_handled(project):
    project.write(
        "flow.py",
        """
        import os, sys
        from dataclasses import dataclass
        from retape.workflow import UserInput, Workflow, event

        @event("tick")
        @dataclass
        class Tick:
            n: int

        flow = Workflow("count", initial_state=0, store="s.db", until=lambda state: state >= 55)
        flow.on(UserInput)(lambda event, state: (state, [Tick(1), Tick(2)]))
        flow.on(Tick)(lambda event, state: (state + event.payload.n, [Tick(event.payload.n + 2)]))
        if sys.argv[1] == "start":
            flow.observe("tick", lambda event: event.payload.n == 5 and os.kill(os.getpid(), 9))
            flow.run("go", record=True, session_id="s")
        print(flow.load("s").state_at(99), [e.payload.n for e in flow.resume("s").events[1:]])
        print("retape.seams.install" in sys.modules)
        """,
    )
    project.run("python", "flow.py", "start", code=-signal.SIGKILL)
    assert project.run("python", "flow.py", "resume").stdout == f"15 {list(range(1, 11))}\nFalse\n"


def test_each_event_is_committed_before_anything_acts_on_it(store):
    flow, loaded = counter(store), []
    with retape.open_store(store.path) as other:
        flow.observe("*", lambda event: loaded.append(counter(other).load("s")))
        flow.run("12345678", record=True, session_id="s")
    assert [(tape.length, tape.status) for tape in loaded] == [(1, "recording"), (2, "recording"), (3, "recording")]


@pytest.mark.parametrize("with_agent", [False, True])
def test_a_store_failure_stops_the_run(store, with_agent):
    flow, seen = counter(store), []
    if with_agent:
        flow.agent(print, on=Note, emits=[])
    flow.observe("*", lambda event, state: (seen.append(state), state == 3 and store.close()))
    with warnings.catch_warnings(action="ignore", category=retape.RetapeWarning), pytest.raises(StoreError):
        flow.run("a", record=True, session_id="s")
    assert seen == [1, 2, 3]
    with counter(store.path) as reopened:
        assert reopened.load("s").length == 3
        assert reopened.resume("s").state == 10


def test_a_failing_handler_leaves_the_state_and_the_session_loads(store):
    flow = notes(store)
    result = flow.run("a boom b", record=True)
    assert result.state == ("a", "b")
    error = result.events[-1]
    assert (error.type, error.caused_by) == ("handler:error", 2)
    assert error.payload == HandlerError("note", "note:added", "RuntimeError: cannot take <object object>")
    with warnings.catch_warnings(action="error"):
        tape = flow.load(result.session_id)
        assert [tape.state_at(at) for at in (1, 2, 4)] == [("a",), ("a",), ("a", "b")]


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [
        ((1, [Tick("1")]), "a counter:tick event is not valid: Expected `int`, got `str` - at `amount`"),
        ((1, [Tick(True)]), "Expected `int`, got `bool`"),
        ((1, [Note("fine"), Note(object())]), "cannot be written as JSON"),
        ((1, [Note("\ud800")]), "surrogates not allowed"),
        ((1, [{"type": "note:added"}]), "dict is not an event class"),
        ((1, Tick(1)), "a handler returns (state, [new events])"),
        (1, "a handler returns (state, [new events]), not 1"),
    ],
)
def test_what_a_handler_returns_is_validated(store, returned, complaint):
    flow = Workflow("w", initial_state=0, store=store)
    flow.on(UserInput)(lambda event, state: returned)
    result = flow.run("x", record=True)
    assert [e.type for e in result.events] == ["user:input", "handler:error"]
    assert complaint in result.events[1].payload.error
    assert result.state == flow.load().state_at(1) == 0


def test_a_failing_error_handler_does_not_loop():
    flow = notes()
    flow.on(HandlerError)(lambda event, state: 1 / 0)
    assert [e.type for e in flow.run("boom").events] == ["user:input", "note:added", "handler:error"]


def test_structs_and_pydantic_models_are_events_and_come_back_typed(store):
    @event("order:placed")
    class Placed(pydantic.BaseModel):
        when: datetime.date
        count: int = pydantic.Field(gt=0)

    @event("order:packed")
    class Packed(msgspec.Struct):
        order: Placed
        sizes: tuple[int, ...]
        label: bytes

    placed = Placed(when=datetime.date(2030, 1, 31), count=2)
    flow = Workflow("orders", initial_state=None, store=store)
    flow.on(UserInput)(lambda event, state: (state, [placed]))
    flow.on(Placed)(lambda event, state: (state, [Packed(event.payload, [1, 2], b"\xff")]))
    flow.on(Packed)(lambda event, state: (event.payload, []))
    assert flow.run("x", record=True).state == flow.load().state_at(2) == Packed(placed, (1, 2), b"\xff")
    placed.count = 0
    assert "greater than 0" in flow.run("x").events[1].payload.error


def test_observers_hear_by_pattern_and_cannot_break_the_run(caplog):
    flow, heard = Workflow("w", initial_state={"notes": []}), []
    flow.on(UserInput)(lambda event, state: (state, [Note("a"), Tick(1), Note("b")]))
    flow.on(Note)(lambda event, state: ({"notes": [*state["notes"], event.payload.text]}, []))
    flow.observe("*", lambda event: 1 / 0)
    flow.observe("*", lambda event, state: state["notes"].append("vandal"))
    leave = flow.observe("note:*", lambda event: (heard.append(event.payload.text), leave()))

    @flow.observe(["*:tick", UserInput])
    async def slow(event):
        await asyncio.sleep(0)
        heard.append(event.type)

    with warnings.catch_warnings(action="error"):
        assert flow.run("x").state == {"notes": ["a", "b"]}
    assert heard == ["user:input", "a", "counter:tick"]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 4


def test_async_runs_share_a_loop_and_a_cancelled_task_leaves_an_interrupted_session(store):
    async def main():
        endless = counter(store, goal=10**9, max_events=None)
        task = asyncio.create_task(endless.arun("", record=True, session_id="endless"))
        results = await asyncio.gather(*(counter(store).arun("a" * n, record=True) for n in (1, 7)))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return results, await counter(store, goal=100).aresume("endless")

    results, resumed = asyncio.run(main())
    assert [(r.state, len(r.events)) for r in results] == [(10, 10), (10, 4)]
    assert (store.manifest("endless").state, resumed.state) == ("interrupted", 100)


def test_an_event_with_no_handler_is_skipped_with_one_warning_for_its_type(store):
    notes(store).run("a b c", record=True, session_id="s")
    bare = Workflow("other", initial_state=7, store=store)
    bare.on(UserInput)(lambda event, state: (state + 1, [Tick(1)]))
    with pytest.warns(retape.RetapeWarning) as caught:
        tape = bare.load("s")
        assert (tape.length, tape.state_at(3)) == (4, 8)
    assert [str(each.message) for each in caught] == ["note:added events have no handler, and are skipped"]
    assert caught[0].filename == __file__


def test_an_event_that_no_longer_fits_its_class_is_named(store):
    counter(store).run("a", record=True, session_id="s")

    @event("counter:tick")
    @dataclass
    class Renamed:
        size: int

    flow = Workflow("count", initial_state=0, store=store)
    flow.on(Renamed)(lambda event, state: (state, []))
    with pytest.raises(InvalidInput, match=r"event 1 \(counter:tick\) is not a valid Renamed: .*`size`"):
        flow.load("s")


def test_an_altered_session_does_not_load(store):
    counter(store).run("a", record=True, session_id="s")
    store._database.rows("UPDATE events SET timestamp = 5 WHERE seq = 2")
    with pytest.raises(Damaged, match="integrity"):
        counter(store).load("s")


def test_secrets_are_not_stored(store):
    result = notes(store).run("sk-proj-Abcdefghijklmnop0123456789", record=True)
    assert result.state == ("sk-proj-Abcdefghijklmnop0123456789",)
    assert [e.payload["text"] for e in store.events()] == ["__redacted_api_key__"] * 2


def test_mistakes_are_clear_errors(store):
    flow = counter(store)
    flow.run("a", record=True, session_id="s")
    for mistake, complaint in [
        (lambda: flow.run("a", record=True, session_id="s"), "already holds a session 's'"),
        (lambda: flow.run("a", record=True, session_id=""), "a session id is printable text"),
        (lambda: flow.run(5), "user:input event is not valid"),
        (lambda: flow.load("nope"), "no session 'nope'"),
        (lambda: flow.load("s", run=1), "holds runs 0 to 0"),
        (lambda: counter().run("a", record=True), "has no store, so it cannot record"),
        (lambda: counter().load("s"), "has no store, so it cannot load"),
        (lambda: flow.on(Tick)(print), "counter:tick already has the handler tick"),
        (lambda: flow.on(int)(print), "int is not an event class"),
        (lambda: flow.on(Note)(asyncio.sleep), "must be a plain function"),
        (lambda: flow.on(print), "name the event class"),
        (lambda: counter(max_events=0), "max_events is a whole number"),
        (lambda: event("a:b")(type("Bare", (), {})), "Put it above @dataclass"),
        (lambda: event("a:*"), "no spaces or wildcards"),
        (lambda: event("system:turn"), "retape's own"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            mistake()
    assert (store.count(), store.verify("s").event_count) == (1, 10)


def test_closing_closes_the_store_and_agents_and_leaves_tapes_usable(store):
    class Client(list):
        def __call__(self, prompt): ...

        def close(self):
            self.append("closed")

    with counter(store) as flow:
        flow.agent(client := Client(), on=Note, emits=[])
        tape = flow.load(flow.run("a", record=True).session_id)
    flow.close()
    assert (client, tape.state_at(9)) == (["closed"], 10)
    with pytest.raises(StoreError):
        store.count()
    with pytest.raises(InvalidInput, match="is closed"):
        flow.run("a")
