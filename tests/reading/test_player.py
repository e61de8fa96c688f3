"""Gaps here are hours long, so a control that waited for one would hang, and no test depends on the machine's speed."""

import json
import os
import pty
import threading

import pytest
from support.flows import EPOCH, add_session

import retape
from retape import Player
from retape.model.errors import InvalidInput
from retape.server.mock import MockProvider, Reply

HOUR = 3600
PATIENCE = 60


@pytest.fixture
def store(project):
    with retape.open_store(project.store) as opened:
        add_session(opened, "a", [(0, "user:input"), (2 * HOUR, "tool:call"), (4 * HOUR, "tool:failed")])
        add_session(opened, "b", [(HOUR, "user:input"), (5 * HOUR, "llm:failed"), (3 * HOUR, "job:done")])
        add_session(opened, "service-1", [(HOUR / 2, "server:started")], source="log.jsonl")
        yield opened


def hearing(player):
    heard = []
    player.on("*", lambda event, session: heard.append(f"{session}{event.seq}"))
    return heard


def start_into_first_gap(player):
    first = threading.Event()
    player.on("*", lambda event: first.set())
    player.start()
    assert first.wait(PATIENCE)


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a player waits, or a test moves it."""
    now = [0.0]

    class Instant(threading.Condition):
        def wait(self, timeout=None):
            now[0] += timeout

    monkeypatch.setattr("retape.timeline.playhead.monotonic", lambda: now[0])
    monkeypatch.setattr("retape.timeline.player.Condition", Instant)
    return now


def test_sessions_are_merged_by_time_and_each_keeps_its_order(store):
    player, service, progress = Player(store, speed=None), [], []
    heard = hearing(player)
    player.on_service("server:*", lambda event: service.append(event.type))
    player.on("*", lambda event: progress.append(player.progress))
    assert (player.progress, player.total, player.status) == (0, 7, "idle")
    played = player.play()
    assert (heard, service) == (["a0", "b0", "a1", "a2", "b1", "b2"], ["server:started"])
    assert (progress[0], progress[-1], player.status) == (1 / 7, 1, "finished")
    assert (played.played, played.service_events, played.event_types["user:input"]) == (7, 1, 2)
    assert played.sessions == {"a": 3, "b": 3, "service-1": 1}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sessions": "b"}, "b0 b1 b2"),
        ({"types": ["*:failed", "job:*"]}, "a2 b1 b2"),
        ({"categories": ["user", "llm"]}, "a0 b0 b1"),
        ({"since": EPOCH + HOUR, "until": EPOCH + 3 * HOUR}, "b0 a1 b2"),
        ({"sessions": ["a", "b"], "offset": 1, "limit": 2}, "b0 a1"),
        ({"sessions": "a", "offset": 1, "limit": 1}, "a1"),
    ],
)
def test_every_filter_is_honoured(store, options, expected):
    player = Player(store, speed=None, **options)
    heard = hearing(player)
    player.play()
    assert (heard, player.progress) == (expected.split(), 1)


def test_gaps_follow_the_speed_and_a_slow_listener_adds_no_lag(store, clock):
    player, times = Player(store, ["a", "b"], speed=HOUR), []

    def slow(event):
        times.append(clock[0])
        clock[0] += 1.5 if len(times) == 1 else 0.25

    player.on("*", slow)
    played = player.play()
    assert times == [0, 1.5, 2, 4, 5, 5.25]
    assert (played.max_lag, played.elapsed) == (0.5, 5.5)


def test_long_gaps_can_be_capped_and_the_speed_changed_on_the_way(store, clock):
    player, times = Player(store, "a", max_gap=8), []
    player.on("*", lambda event: times.append(clock[0]))
    player.on("tool:call", lambda event: setattr(player, "speed", 4))
    player.play()
    assert times == [0, 8, 10]


def test_a_pause_stops_the_recorded_clock(store, clock):
    player, times = Player(store, "a", speed=HOUR), []

    def rest(event):
        player.pause()
        clock[0] += 100
        player.resume()

    player.on("*", lambda event: times.append(clock[0]))
    player.on("user:input", rest)
    assert (player.play().elapsed, times) == (4, [0, 102, 104])


def test_stop_ends_a_wait_at_once(store):
    player = Player(store, "a")
    start_into_first_gap(player)
    assert not player.wait(0)
    player.stop()
    assert player.wait(PATIENCE)
    assert (player.status, player.position) == ("stopped", 1)


def test_seek_ends_a_wait_at_once_and_a_paused_player_stays_paused(store):
    with Player(store, "a") as player:
        heard = hearing(player)
        start_into_first_gap(player)
        player.pause()
        player.seek_time(EPOCH + 3 * HOUR)
        with pytest.raises(TimeoutError, match=r"in 0\.05 s"):
            player.wait_for("*", 0.05)
        assert (player.status, player.position, heard) == ("paused", 2, ["a0"])
        player.resume()
        assert player.wait(PATIENCE)
    assert (heard, player.status, player.progress) == (["a0", "a2"], "finished", 1)


def test_a_listener_can_seek_backwards(store):
    player = Player(store, ["a", "b"], speed=None)
    heard = hearing(player)
    leave = player.on("job:done", lambda event: (leave(), player.seek(4)))
    assert player.play().played == 8
    assert heard[-4:] == ["b1", "b2", "b1", "b2"]


def test_waiting_for_an_event_gives_it_or_says_that_playback_has_ended(store):
    player, got = Player(store, "a", speed=None), []
    waiter = threading.Thread(target=lambda: got.append(player.wait_for("tool:*", PATIENCE)))
    waiter.start()
    while not player._waiters.subscribed:
        waiter.join(0.001)
    player.play()
    waiter.join()
    assert [event.type for event in got] == ["tool:call"]
    with pytest.raises(TimeoutError, match="before the end"):
        player.wait_for("*")


def test_a_listener_that_raises_is_counted_and_playback_goes_on(store, caplog):
    player = Player(store, "a", speed=None)
    player.on("tool:*", lambda event: 1 / 0)
    heard = hearing(player)
    assert (player.play().listener_errors, heard, len(caplog.records)) == (2, ["a0", "a1", "a2"], 2)


def test_mistakes_are_clear_errors(store):
    for speed in (0, -1, float("nan"), "2"):
        with pytest.raises(InvalidInput, match="speed must be more than 0"):
            Player(store, speed=speed)
    with pytest.raises(InvalidInput, match="no events match"):
        Player(store, types="nothing:*").start()
    with Player(store).start() as player:
        with pytest.raises(InvalidInput, match="already playing"):
            player.start()
        player.stop()
        assert player.wait(PATIENCE)


def test_the_command_prints_what_is_selected(project, store):
    lines = project.retape("play", "--all", "--no-delay", "--type", "*:failed", "--json").stdout.splitlines()
    assert [(e["session"], e["type"]) for e in map(json.loads, lines)] == [("a", "tool:failed"), ("b", "llm:failed")]
    played = project.retape(
        "play", "a", "--speed", "1e9", "--since", "2030-03-17T19:46:40Z", "--until", EPOCH + 3 * HOUR
    )
    assert (played.stdout.split()[:3], len(played.stdout.splitlines())) == (["1", "tool", "tool:call"], 1)
    assert "Played 1 event of 1 session" in played.stderr
    assert "nothing to play" in project.retape("play", "--type", "none").stderr
    assert "more than 0" in project.retape("play", "--speed", "0", code=2).stderr


def test_the_command_stops_when_its_reader_has_gone(project, store):
    reader, writer = os.pipe()
    os.close(reader)
    stopped = project.retape("play", "a", stdout=writer, code=None)
    os.close(writer)
    assert (stopped.returncode != 0, stopped.stderr) == (True, "")


def test_in_a_terminal_a_streamed_answer_types_itself_out(project):
    import httpx2

    text = "Rain \x1b[2J over Lisbon, and then a clear and rather warm evening."
    with MockProvider([Reply(text)]) as provider, retape.record("said", store=project.store):
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Weather?"}]}
        httpx2.post(f"{provider.url}/v1/chat/completions", json=body)
    with retape.open_store(project.store) as store:
        manifest, events = store.load("said")
        # The same stream, with an hour's silence after the word Lisbon.
        stream = "".join(event.payload.get("text", "") for event in events if event.type == "llm:chunk")
        cut = stream.index("\n\n", stream.index("isbon")) + 2
        start, *rest = (event for event in events if event.type.startswith("llm:"))
        effect = {"caused_by": 0, "correlation_id": "effect-0"}
        rows = [
            (0, start.type, start.payload, {"correlation_id": "effect-0"}),
            (0, "llm:open", rest[0].payload, effect),
        ]
        rows += [(0, "llm:chunk", {"text": stream[:cut]}, effect), (HOUR, "llm:chunk", {"text": stream[cut:]}, effect)]
        add_session(store, "slow", [*rows, (HOUR, "llm:response", {}, effect)])

    def shown(*flags, until):
        terminal, program = pty.openpty()
        with project.start("retape", "play", *flags, stdout=program, stderr=program, env={"NO_COLOR": "1"}) as process:
            os.close(program)
            screen = b""
            while until not in screen:
                screen += os.read(terminal, 4096)
            process.kill()
        os.close(terminal)
        return screen.decode()

    assert "evening" not in shown("slow", until=b"Lisbon")
    whole = shown("slow", "--no-delay", until=b"Played")
    assert (whole.count(text.replace("\x1b", "\\x1b")), whole.count("Rain"), "\x1b" in whole) == (1, 1, False)
    assert project.retape("play", manifest.id, "--no-delay").stdout.count("warm evening.") == 1
