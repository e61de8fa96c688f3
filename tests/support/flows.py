"""Small workflows, and sessions made from rows."""

from dataclasses import dataclass

from retape import Event, Manifest
from retape.model.event import category_of
from retape.workflow import UserInput, Workflow, event

EPOCH = 1_900_000_000.0


@event("counter:tick")
@dataclass(frozen=True)
class Tick:
    amount: int


@event("note:added")
@dataclass(frozen=True)
class Note:
    text: str


def counter(store=None, *, goal=10, **options):
    """Adds the input's length, and then 1 for ever."""
    flow = Workflow("count", initial_state=0, until=lambda state: state >= goal, store=store, **options)

    @flow.on(UserInput)
    def start(event, state):
        return state + len(event.payload.text), [Tick(1)]

    @flow.on(Tick)
    def tick(event, state):
        return state + event.payload.amount, [Tick(1)]

    return flow


def add_session(store, id, rows, **manifest):
    """Each row is (seconds, type), and then perhaps a payload and other fields."""

    def made(seq, seconds, type, payload=None, fields=None):
        fields = {"category": category_of(type), **(fields or {})}
        return Event(seq=seq, timestamp=EPOCH + seconds, type=type, payload=payload or {}, **fields)

    return store.add(Manifest(id=id, **manifest), [made(seq, *row) for seq, row in enumerate(rows)])
