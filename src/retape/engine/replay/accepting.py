"""Saves an accepted replay as a new session, which has the new requests and the old answers."""

import msgspec

from retape.base import machine
from retape.engine.replay.run import Replay
from retape.engine.run import Run
from retape.engine.runtime.outcome import Outcome
from retape.model import effects, folders
from retape.model.event import MAIN_LANE, Event
from retape.model.frozen import Payload, from_bytes
from retape.model.hashes import Totals
from retape.model.manifest import Session
from retape.store.bundle import write_bundle
from retape.store.store import Store, new_id


def save_accepted(run: Run, outcome: Outcome, home: Store | str | None) -> Session | None:
    """Add the edited session to its store, or rewrite its bundle. Does nothing if it failed or nothing changed."""
    assert isinstance(run, Replay) and home is not None
    replayer = run.replayer
    printed = run.printed.notice(run.redactor, replayer.comparer, partial=replayer.cut_short)
    if not outcome.ok or not (replayer.accepted or run.amendments or (printed and not replayer.by_content)):
        return None
    events = [
        msgspec.structs.replace(event, payload=replayer.accepted[event.seq])
        if event.seq in replayer.accepted
        else event
        for event in replayer.index.events
    ]

    def add(type: str, lane: str, payload: Payload) -> None:
        when = events[-1].timestamp if events else replayer.manifest.started
        events.append(Event(seq=len(events), timestamp=when, type=type, category="system", lane=lane, payload=payload))

    # The new requests may hold readings and variables that the old ones did not.
    for lane, payload in run.readings.made_up_events():
        add(effects.READINGS, lane, payload)
    known = {event.payload["name"]: event.payload for event in replayer.index.kept[effects.ENVIRONMENT]}
    for name, value in run.variables.items():
        if known.get(name, {}).get("value") != value:
            add(effects.ENVIRONMENT, MAIN_LANE, {**known.get(name, {}), "name": name, "value": value})
    if printed:
        [output] = run.redactor.chunks([b"".join(run.printed.own)])
        add(effects.OUTPUT, MAIN_LANE, {"restart": True, **from_bytes(output)})
    for type, payload in run.amendments:
        add(type, MAIN_LANE, payload)
    old = replayer.manifest
    manifest = old.with_(id=new_id(), parent=old.id, forked_at=None, edited=True, replay_count=0)
    manifest = manifest.with_(hidden=run.redactor.secrets.hidden(old.hidden.late))
    paths = folders.joined(old.environment.paths, machine.paths())
    manifest = manifest.with_(environment=msgspec.structs.replace(old.environment, paths=paths))
    for result in (event for event in events if event.type == "entry:result"):
        manifest = manifest.with_(error=result.payload.get("error"))
    if isinstance(home, Store):
        outcome.recorded = home.add(manifest, events)
    else:
        totals = Totals()
        for event in events:
            totals.add(event)
        outcome.recorded = totals.seal(manifest)
        write_bundle(home, outcome.recorded, events)
    return Session(outcome.recorded, events)
