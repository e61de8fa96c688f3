"""Stores a side as a session, made as an imported transcript is, so that every other command opens it."""

import msgspec

from retape.drift.cells import Played, Said
from retape.importers.builder import Builder, said
from retape.importers.source import Account
from retape.model import conversation
from retape.model.conversation import Message
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.store import Store


def store_side(store: Store, manifest: Manifest, turns: list[Played], redactor: Redactor) -> str:
    """Returns the session's id, and sets each cell's `seq`."""
    out = Builder(Account(manifest.label), redactor)
    for played in turns:
        # An argument's name can give away a secret that the text before it holds too.
        redactor.data([call.native_arguments for call in played.cell.tool_calls])
        _add_turn(out, played)
    events = list(out.remaining())
    for played, prompt in zip(turns, (event for event in events if event.payload.get("turn")), strict=True):
        played.cell.seq = prompt.seq
    times = [event.timestamp for event in events]
    state = "failed" if any(played.cell.errors for played in turns) else "complete"
    return store.add(manifest.with_(state=state, started=min(times), ended=max(times)), events).id


def _add_turn(out: Builder, played: Played) -> None:
    cell, spoken, ended = played.cell, played.said, played.started + played.cell.seconds
    out.at(played.started)
    out.prompt(said(cell.prompt))
    # The session ends a turn with what the runtime told its user, which need not be what the model said.
    answer = Message("assistant", tuple(said(cell.final_text)))
    if spoken and spoken[-1].message.role == "assistant" and not spoken[-1].message.tool_calls:
        spoken = [*spoken[:-1], msgspec.structs.replace(spoken[-1], message=answer)]
    elif cell.final_text:
        spoken = [*spoken, Said(ended, answer)]
    for each in spoken:
        out.at(each.time)
        role, parts = each.message.role, list(each.message.parts)
        if role == "assistant":
            out.reply(parts, each.usage, model=each.model)
        elif role == "user":
            out.context(parts)
        elif role == "system":
            out.system(parts)
        else:
            out.results(parts)
    out.at(ended)
    for error in cell.errors:
        out.note(conversation.ERROR, error)
