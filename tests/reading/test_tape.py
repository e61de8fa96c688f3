import itertools
import random
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flows import Note, Tick, add_session, counter

import retape
from retape import Event, Tape
from retape.model.compare import ABSENT
from retape.model.errors import InvalidInput
from retape.server.mock import MockProvider, Reply
from retape.store.bundle import write_bundle
from retape.timeline import fold, packed
from retape.workflow import ChatAgent


def add(event, state):
    return state + event.payload.amount, []


def sums(*amounts, handler=add, initial=0):
    return Tape(map(Tick, amounts), {Tick: handler}, initial)


def test_a_new_tape_has_its_first_event_applied_and_moves_make_new_tapes():
    tape = sums(1, 10, 100)
    assert (tape.position, tape.length, tape.state, tape.current.payload, tape.status) == (0, 3, 1, Tick(1), "idle")
    assert [tape.step().state, tape.step(2).state, tape.step(2).step_back().state, tape.state] == [11, 111, 11, 1]
    assert [tape.state_at(at) for at in (-9, -1, 0, 2, 9)] == [0, 0, 1, 111, 111]
    assert [tape.step_back().position, tape.step_to(-4).position, tape.step_to(99).step().position] == [0, 0, 2]
    assert [tape.event_at(-1), tape.event_at(1).payload, tape.event_at(3)] == [None, Tick(10), None]
    assert (tape.play().rewind().position, tape.play().rewind().status) == (0, "idle")
    with pytest.raises(AttributeError, match="immutable"):
        tape.position = 2
    with pytest.raises(InvalidInput, match="whole number"):
        tape.step_to(1.5)


def test_an_empty_tape_works():
    tape = sums(initial=7)
    for moved in (tape, tape.step(), tape.step_back(), tape.step_to(3), tape.rewind(), tape.play(print, speed=1)):
        assert (moved.position, moved.length, moved.state, moved.current, list(moved.events)) == (0, 0, 7, None, [])
    assert (tape.find(bool), tape.find_change(int, backwards=True), tape.diff(-1)) == (None, None, [])
    assert tape.check_determinism().ok


def test_playing_visits_each_position_and_can_be_paused():
    tape, seen = sums(1, 1, 1, 1, 1), []
    end = tape.play(lambda now: seen.append((now.position, now.state, now.status)))
    assert (seen[0], len(seen), end.position, end.status) == ((1, 2, "playing"), 4, 4, "paused")
    assert tape.play(lambda now: now.pause() if now.state == 3 else None).position == 2
    back = []
    assert end.play_to(1, lambda now: back.append(now.position)).position == 1
    assert (back, tape.pause().status, tape.status) == ([3, 2, 1], "paused", "idle")


def test_playing_at_a_speed_waits_for_the_recorded_gaps(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("retape.timeline.playhead.monotonic", lambda: now[0])
    monkeypatch.setattr("retape.timeline.tape.sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    events = [Event(seq=n, timestamp=at, type="a:b", category="state") for n, at in enumerate((100, 110, 140))]
    tape, times = Tape(events, {"a:b": lambda event, state: (state, [])}, 0), []
    tape.play(lambda _: times.append(now[0]), speed=10)
    assert times == [1, 4]
    with pytest.raises(InvalidInput, match="speed"):
        tape.play(speed=0)


def appends_in_place(event, state):
    state["seen"].append(event.payload.amount)
    return state, []


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 300), st.lists(st.integers(-2, 310), max_size=20), st.sampled_from([1, 20_000, 2**26]))
def test_any_order_of_seeks_gives_the_plain_fold_whatever_is_mutated(length, seeks, budget):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fold, "_BUDGET", budget)
        patch.setattr(packed, "_IN_MEMORY", budget)
        tape = sums(*range(length), handler=appends_in_place, initial={"seen": []})
        for position in seeks:
            state = tape.state_at(position)
            assert state == {"seen": list(range(min(position + 1, length)))}
            state["seen"].append("vandal")


@pytest.mark.parametrize("length", [200, 20_000])
def test_after_one_pass_a_seek_applies_a_few_events_at_any_length(length):
    calls = itertools.count()
    tape = sums(*[1] * length, handler=lambda event, state: (state + 1 + 0 * next(calls), []))
    assert tape.state_at(length) == length == next(calls)
    for position in random.Random(0).choices(range(length), k=100):
        before = next(calls)
        assert tape.step_to(position).state == position + 1
        assert next(calls) - before <= 8


def test_checkpoints_of_a_growing_state_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(fold, "_BUDGET", 500_000)
    tape = sums(*range(4000), handler=lambda event, state: ([*state, 0], []), initial=[])
    assert len(tape.state_at(4000)) == 4000
    assert sum(8 * len(saved) for saved in tape._states._saved) < 500_000


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 300), st.sets(st.integers(0, 300), max_size=3), st.integers(-1, 301))
def test_searches_find_the_nearest_position(length, marked, start):
    amounts = [int(at in marked) for at in range(length)]
    tape, hits = sums(*amounts), sorted(at for at in marked if at < length)
    forwards, backwards = (
        min((at for at in hits if at >= start), default=None),
        max((at for at in hits if at <= start), default=None),
    )
    assert tape.find(lambda state, event: event.payload.amount, start=start) == forwards
    assert tape.find(lambda state, event: event.payload.amount, start=start, backwards=True) == backwards
    assert tape.find_change(lambda state: state, start=start) == forwards
    assert tape.find_change(lambda state: state, start=start, backwards=True) == backwards


@dataclass(frozen=True)
class Basket:
    total: int = 0
    notes: list = field(default_factory=list)
    tags: dict = field(default_factory=dict)


def test_search_and_diff_look_into_the_state():
    handlers = {
        Tick: lambda event, state: (replace(state, total=state.total + event.payload.amount), []),
        "note:added": lambda event, state: (
            replace(state, notes=[*state.notes, event.payload.text], tags={1: "x"}),
            [],
        ),
    }
    tape = Tape([Tick(2), Note("a"), Tick(3), Note("b")], handlers, Basket())
    assert (tape.find(lambda state: state.total > 2), tape.find(lambda state: state.total > 9)) == (2, None)
    assert tape.step_to(3).find_change(lambda state: state.total, backwards=True) == 2
    assert tape.diff(0, 2) == [("total", 2, 5), ("notes[0]", ABSENT, "a"), ("tags[1]", ABSENT, "x")]
    assert (tape.diff(-1), tape.diff(2, 2), sums(4).diff(-1)) == ([("total", 0, 2)], [], [("", 0, 4)])


def test_a_built_tape_warns_once_of_a_missing_and_of_a_failing_handler():
    with pytest.warns(retape.RetapeWarning) as caught:
        tape = Tape(
            [Tick(0), Note("a"), Tick(2), Note("b"), Tick(0)], {Tick: lambda e, s: (s // e.payload.amount, [])}, 8
        )
        assert tape.state_at(4) == 4
    assert ["no handler" in str(caught[0].message), "ZeroDivision" in str(caught[1].message), len(caught)] == [1, 1, 2]


class Plain:
    def __init__(self, count):
        self.count, self.ratio = count, float("nan")


def test_the_determinism_check_folds_ten_times_and_passes_pure_handlers():
    calls = []
    tape = sums(1, 2, handler=lambda event, state: (calls.append(1) or Plain(state.count + 1), []), initial=Plain(0))
    assert (bool(tape.check_determinism()), len(calls)) == (True, 20)
    assert counter().run("a").tape.check_determinism().ok


def test_the_determinism_check_names_the_first_handler_at_fault():
    calls = itertools.count()

    def rolls(event, state):
        return {**state, "roll": random.random()}, []

    def emits_by_count(event, state):
        return state, [Tick(next(calls) // 9)]

    def mutates_deep(event, state):
        state["seen"].append(1)
        return dict(state), []

    def check(handler):
        handlers = {Note: lambda event, state: ({**state, "roll": 0}, []), Tick: handler}
        found = Tape([Note("a"), Tick(1), Note("b")], handlers, {"seen": []}).check_determinism()
        assert (found.ok, found.handler, found.position, found.event_type) == (
            False,
            handler.__name__,
            1,
            "counter:tick",
        )
        assert handler.__name__ in str(found)
        return found.problem, found.change.path

    assert check(rolls) == ("impure", "state.roll")
    assert check(emits_by_count) == ("impure", "events[0].amount")
    assert check(mutates_deep) == ("mutates", "state.seen[0]")


def test_a_recorded_session_opens_with_its_conversation_as_state(tmp_path):
    with retape.open_store(":memory:") as store:
        with MockProvider([Reply("Hi"), Reply("Bye")]) as provider, retape.record("chat", store=store):
            agent = ChatAgent("m", base_url=f"{provider.url}/v1")
            said = [{"role": "user", "content": "one"}]
            agent([*said, {"role": "assistant", "content": agent(said)}, {"role": "user", "content": "two"}])
        tape, session = Tape.open("chat", store=store), store.load("chat")
    assert tape.events == list(session.events)
    assert (tape.state_at(-1), [message.text for message in tape.play().state]) == ((), ["one", "Hi", "two", "Bye"])
    answered = tape.find(lambda messages: len(messages) == 2)
    assert tape.event_at(answered).type == "llm:response"
    assert [(path, after.text) for path, _, after in tape.diff(answered - 1, answered)] == [("[1]", "Hi")]
    write_bundle(tmp_path / "chat.jsonl", *session)
    assert Tape.open(tmp_path / "chat.jsonl").play().state == tape.play().state
    with pytest.raises(InvalidInput, match="no bundle at chat"):
        Tape.open("chat")
    with pytest.raises(InvalidInput, match="an open store"):
        Tape.open("chat", store="runs.db")
    with pytest.raises(InvalidInput, match="no handlers"):
        tape.check_determinism()


def test_a_workflow_loads_the_plain_events_of_any_session():
    with retape.open_store(":memory:") as store:
        add_session(
            store, "log", [(0, "counter:tick", {"amount": 4}), (1, "system:output"), (2, "counter:tick", {"amount": 3})]
        )
        assert counter(store).load("log").play().state == 7
        assert Tape(store.events("log", types="counter:*"), {Tick: add}, 1).play().state == 8
