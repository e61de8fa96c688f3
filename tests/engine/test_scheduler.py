"""The scheduler alone, on simulated programs: no threads, locks or clocks."""

import random

import pytest

from retape.engine import timing
from retape.engine.core.order import ArrivalOrder
from retape.engine.core.recorded_order import RecordedOrder
from retape.engine.core.scheduler import Scheduler
from retape.engine.core.session_index import SessionIndex
from retape.engine.core.turns import LoopState, ThreadState, Turn
from retape.model.event import Event

SEEDS = range(150)


def turn_for(lane, kind="wait", *, ready=True, delay=None, loop=None):
    turn = Turn(lane, kind, ready=ready)
    turn.delay, turn.deadline, turn.loop = delay, delay or 0.0, loop
    turn.thread = None if loop else ThreadState(None, tracked=True)
    return turn


def session(*turns):
    """Each turn is a lane's name and a payload."""
    events = [
        Event(seq=seq, timestamp=0.0, type="system:turn", category="system", lane=lane, payload=payload)
        for seq, (lane, payload) in enumerate(turns)
    ]
    return RecordedOrder(SessionIndex(events))


def simulate(order, program, chance):
    """Run lanes that each wait in turn for some things, which happen whenever `chance` says. Returns the grants.

    A step is `wait`, which is woken, or `sleep`, which only a live run's clock ends.
    """
    scheduler, left, waiting, log = Scheduler(order), {lane: [*steps] for lane, steps in program.items()}, {}, []
    threads = {lane: ThreadState(None, tracked=True) for lane in program}
    for thread in threads.values():
        scheduler.enter(thread)
    while left:
        running = [lane for lane in left if threads[lane] in scheduler.running]
        unready = [turn for turn in waiting.values() if not turn.ready and (order.live or turn.kind == "wait")]
        assert running or unready, "it is stuck"
        chosen = chance.choice([*running, *unready])
        if isinstance(chosen, Turn):
            scheduler.make_ready(chosen, timed_out=chosen.kind == "sleep")
        else:
            scheduler.settle(threads[chosen])
            if left[chosen]:
                kind = left[chosen].pop()
                turn = waiting[chosen] = turn_for(chosen, kind, ready=False, delay=1.0 if kind == "sleep" else None)
                turn.thread = threads[chosen]
                scheduler.add(turn)
            else:
                del left[chosen]
        while grant := scheduler.next():
            assert waiting.pop(grant.turn.lane_name) is grant.turn
            assert scheduler.running == {grant.turn.thread}
            log.append((grant.turn.lane_name, {"kind": grant.turn.kind, "timed_out": grant.turn.timed_out}))
    return log


def random_program(chance):
    lanes = range(chance.randint(2, 6))
    return {f"lane {number}": chance.choices(["wait", "sleep"], k=chance.randint(1, 8)) for number in lanes}


def test_a_replay_grants_the_recorded_order_however_things_arrive():
    different = 0
    for seed in SEEDS:
        chance = random.Random(seed)
        program = random_program(chance)
        recorded = simulate(ArrivalOrder(), program, chance)
        assert len(recorded) == sum(map(len, program.values()))
        different += simulate(ArrivalOrder(), program, chance) != recorded
        order = session(*recorded)
        assert simulate(order, program, chance) == recorded, seed
        assert order.head is None
    # Without the recorded order, the same programs run in another one.
    assert different > len(SEEDS) * 0.8


def test_its_rules_hold_for_any_inputs():
    grants = 0
    for seed in SEEDS:
        chance, scheduler = random.Random(seed), Scheduler(ArrivalOrder())
        loops, open_turns, became_ready = [LoopState(), LoopState()], [], []
        for _ in range(200):
            action = chance.choice(["add", "add", "ready", "ready", "withdraw", "settle", "settle", "stall", "loop"])
            if action == "add":
                open_turns.append(turn_for("main", ready=False, loop=chance.choice([None, *loops])))
                scheduler.add(open_turns[-1])
            elif action == "ready" and open_turns:
                scheduler.make_ready(turn := chance.choice(open_turns))
                became_ready += [turn] * (turn not in became_ready)
            elif action == "withdraw" and open_turns:
                scheduler.withdraw(open_turns.pop(chance.randrange(len(open_turns))))
            elif action == "settle":
                for thread in [*scheduler.running, *scheduler.stalled]:
                    scheduler.settle(thread)
            elif action == "stall":
                for thread in list(scheduler.running):
                    scheduler.stall(thread)
            elif action == "loop":
                chance.choice(loops).settled = True
            possible = [] if scheduler.running else [t for t in became_ready if t in open_turns and t.available]
            grant = scheduler.next()
            assert (grant and grant.turn) is (possible[0] if possible else None), seed
            if grant:
                grants += 1
                open_turns.remove(grant.turn)
                assert ("overlap" in grant.marks) == bool(scheduler.stalled)
                assert grant.turn.thread in scheduler.running or not grant.turn.loop.settled
            assert list(scheduler.waiting) == open_turns
    assert grants > 10 * len(SEEDS)


def test_being_woken_beats_a_timeout_that_has_not_been_granted():
    for first in (True, False):
        scheduler, turn = Scheduler(ArrivalOrder()), turn_for("main", ready=False, delay=1.0)
        scheduler.add(turn)
        scheduler.make_ready(turn, timed_out=first)
        scheduler.make_ready(turn, timed_out=not first)
        assert scheduler.next().turn.timed_out is False


def ticks_until_granted(order, seconds_a_tick):
    scheduler, loop = Scheduler(order), LoopState()
    scheduler.add(turn_for("main", "handoff", loop=loop))
    for loop.ticks in range(1, 1000):
        assert scheduler.next() is None
        if grant := scheduler.tick(loop, loop.ticks * seconds_a_tick):
            return grant.marks["ticks"]
    return None


@pytest.mark.parametrize(("seconds", "ticks"), [(0, timing.MOST_TICKS + 1), (1, timing.FEWEST_TICKS + 1)])
def test_a_polling_loop_gets_its_turn_at_the_same_tick_on_replay(seconds, ticks):
    assert ticks_until_granted(ArrivalOrder(), seconds) == ticks
    assert ticks_until_granted(session(("main", {"kind": "handoff", "ticks": ticks})), 1 - seconds) == ticks


def test_relaxing_ends_new_sleeps_before_it_skips_a_recorded_turn():
    order = session(("gone", {"kind": "start"}))
    scheduler = Scheduler(order)
    for _ in range(timing.SLEEPS_BEFORE_SKIPPING):
        scheduler.add(sleep := turn_for("main", "sleep", ready=False, delay=1.0))
        assert scheduler.next() is None
        assert order.relax(any_order=False) is sleep and sleep.timed_out
        scheduler.grant(sleep)
        scheduler.settle(sleep.thread)
    assert order.relax(any_order=False) is True
    assert (order.head, order.relax(any_order=False)) == (None, False)


def test_switching_to_a_live_order_keeps_what_waits():
    scheduler = Scheduler(session(("other", {"kind": "wait"}), ("main", {"kind": "wait"})))
    ready, sleeping = turn_for("main"), turn_for("late", "sleep", ready=False, delay=1.0)
    scheduler.add(ready)
    scheduler.add(sleeping)
    assert scheduler.next() is None
    assert scheduler.switch(ArrivalOrder()) == [sleeping]
    assert scheduler.next().turn is ready
