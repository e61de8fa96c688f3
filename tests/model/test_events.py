"""Events, manifests, their hashes, the recorder and the deterministic clock."""

import copy
import enum
import pickle
import threading
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from support.sessions import conversation, event, sealed

import retape
from retape.model import hashes
from retape.model.errors import InvalidInput
from retape.model.manifest import Manifest


def test_an_event_cannot_be_changed_through_itself_or_through_what_it_was_made_from():
    given = {"items": [{"n": 1}]}
    made = event(0, payload=given)
    given["items"][0]["n"] = 2
    assert made.payload == {"items": [{"n": 1}]}
    with pytest.raises(AttributeError):
        made.seq = 5
    for change in (made.payload.clear, made.payload["items"].pop, made.payload["items"][0].popitem):
        with pytest.raises(TypeError, match="immutable"):
            change()
    thawed = copy.deepcopy(made.payload)
    thawed["items"][0]["n"] = 3
    assert pickle.loads(pickle.dumps(made)) == made == event(0, payload={"items": [{"n": 1}]})


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"seq": -1}, "seq"),
        ({"seq": True}, "seq"),
        ({"timestamp": float("nan")}, "timestamp"),
        ({"timestamp": 1e300}, "timestamp"),
        ({"timestamp": "noon"}, "timestamp"),
        ({"duration": -1}, "duration"),
        ({"type": ""}, "type"),
        ({"type": "a\ud800"}, "type"),
        ({"category": "other"}, "category must be one of llm, tool"),
        ({"caused_by": 2**70}, "caused_by"),
        ({"payload": [1]}, "payload must be a mapping"),
        ({"payload": {"a": [0, {"b": object()}]}}, r"payload\.a\[1\]\.b is a object"),
        ({"payload": {"a": {1: 2}}}, r"payload\.a\.1 has a key"),
        ({"payload": {"a": float("inf")}}, r"payload\.a is inf"),
        ({"payload": {"a": 10**5000}}, r"payload\.a has more digits"),
        ({"payload": {"a": nested(5000)}}, "nested more than 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(fields, named):
    with pytest.raises(InvalidInput, match=named):
        event(**{"seq": 0, **fields})


def test_an_enum_in_a_payload_is_its_value():
    assert event(0, payload={"mode": enum.StrEnum("Mode", ["fast"]).fast}).payload == {"mode": "fast"}


@pytest.mark.parametrize("end", ["complete", "failed", "interrupted"])
def test_a_session_leaves_recording_once(end):
    manifest = Manifest(id="a").with_(state=end)
    for other in {"recording", "complete", "failed", "interrupted"} - {end}:
        with pytest.raises(InvalidInput, match=f"is {end}, so it cannot become {other}"):
            manifest.with_(state=other)
    with pytest.raises(InvalidInput, match="state must be one of"):
        Manifest(id="a").with_(state="paused")


def test_the_manifest_sums_up_its_events():
    manifest = sealed([*conversation(3), event(6)]).manifest
    assert (manifest.event_count, manifest.counts, manifest.models) == (7, {"llm": 6, "state": 1}, ("m",))
    assert (manifest.input_tokens, manifest.output_tokens) == (30, 6)


def test_the_fingerprint_leaves_out_timing_and_ids_and_the_integrity_hash_does_not():
    events = conversation(2)
    first = sealed(events).manifest
    later = [msgspec.structs.replace(each, timestamp=each.timestamp + 5) for each in events]
    for other in (sealed(later).manifest, sealed(events, id="other").manifest):
        assert other.fingerprint == first.fingerprint
        assert other.integrity != first.integrity
    assert sealed(conversation(2, word="else")).manifest.fingerprint != first.fingerprint


def test_a_field_added_to_the_manifest_leaves_old_hashes_as_they_are(monkeypatch):
    class Later(Manifest, frozen=True, kw_only=True):
        colour: str = ""

    before = hashes.integrity(Manifest(id="a", started=5.0), b"")
    assert hashes.integrity(Manifest(id="a", started=5), b"") == before
    monkeypatch.setattr(hashes, "Manifest", Later)
    assert hashes.integrity(Later(id="a", started=5.0), b"") == before
    assert hashes.integrity(Later(id="a", started=5.0, colour="red"), b"") != before


def test_the_clock_steps_from_its_start():
    clock = retape.DeterministicClock("2030-01-01T00:00:00Z", timedelta(minutes=1))
    assert clock.now() == datetime(2030, 1, 1, tzinfo=UTC)
    assert [clock(), clock()] == [1893456060, 1893456120]


@pytest.mark.parametrize("start", ["soon", "2030-01-01T00:00", datetime(2030, 1, 1), float("nan"), 1e30, True, None])
def test_the_clock_refuses_a_bad_start_when_it_is_built(start):
    with pytest.raises(InvalidInput, match="start"):
        retape.DeterministicClock(start)


@pytest.mark.parametrize("step", [-1, float("inf"), "1"])
def test_the_clock_refuses_a_bad_step(step):
    with pytest.raises(InvalidInput, match="step"):
        retape.DeterministicClock(0, step)


def test_seq_rises_while_the_recorder_is_disabled_or_filtering():
    seen = []
    recorder = retape.Recorder(clock=retape.DeterministicClock(10), categories=["tool"], sinks=[seen.append])
    recorder.emit("tool:a")
    recorder.emit("user:b")
    recorder.enabled = False
    recorder.emit("tool:c")
    recorder.enabled = True
    recorder.emit("d", category="tool")
    assert [(each.seq, each.timestamp, each.type) for each in recorder.events] == [(0, 10, "tool:a"), (3, 13, "d")]
    assert tuple(seen) == recorder.events


def test_a_failing_sink_does_not_stop_the_others_and_a_sink_can_be_detached():
    seen, recorder = [], retape.Recorder()
    detach = recorder.attach(lambda _: 1 / 0)
    recorder.attach(seen.append)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        recorder.emit("a")
    detach()
    recorder.emit("b")
    assert [each.type for each in seen] == ["a", "b"]


def test_the_recorder_refuses_what_is_not_its_to_write():
    with pytest.raises(InvalidInput, match="not tools"):
        retape.Recorder(categories=["tools"])
    recorder = retape.Recorder()
    for type, fields in [("system:turn", {}), ("a", {"correlation_id": "effect-1"}), ("a", {"payload": {"x": {1}}})]:
        with pytest.raises(InvalidInput):
            recorder.emit(type, **fields)
    assert recorder.emit("a").seq == 0


def test_threads_share_a_recorder():
    recorder = retape.Recorder()
    threads = [threading.Thread(target=lambda: [recorder.emit("a") for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [each.seq for each in recorder.events] == list(range(800))


def test_custom_events_go_into_the_open_recording_redacted_and_are_not_compared(project):
    project.write(
        "agent.py",
        """
        import retape
        recorder = retape.Recorder()
        first = recorder.emit("plan:made", {"password": "hunter2!", "steps": 2})
        recorder.emit("plan:done", caused_by=first.seq)
        """,
    )
    project.record()
    made, done = (each for each in project.events() if each["type"].startswith("plan:"))
    assert made["payload"] == {"password": "__redacted_password__", "steps": 2}
    assert done["caused_by"] == made["seq"]
    project.edit("agent.py", '"steps": 2', '"steps": 3')
    project.replay()
