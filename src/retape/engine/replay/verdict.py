"""What to say of a replay once it is over: whether it diverged, what may explain that, and what else differed."""

import os
import sys
from collections.abc import Iterator

from retape.base import boot, frames, machine
from retape.engine.replay.output import RecordedOutput
from retape.engine.replay.replayer import Replayer
from retape.engine.run import Run
from retape.engine.runtime.outcome import ENDED_DIFFERENTLY, Divergence, Outcome, describe_hazards, divergence
from retape.model import effects
from retape.model.compare import ABSENT, Difference
from retape.model.excerpt import one_line
from retape.model.patterns import deferred
from retape.model.redaction import PLACEHOLDER

_WORD = deferred(r"\w+")
_TIME_OR_ID = deferred(r"\d|^[a-f]{4,}$|^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)")


def check_ending(replayer: Replayer, ending: str | None) -> None:
    """`ending` names the exception that ended the program, if one did."""
    manifest = replayer.manifest
    if replayer.divergences or replayer.cut_short or replayer.comparer.same(manifest.error, ending):
        return
    # An entry's exception is compared as its result.
    if _called_entry(replayer):
        return
    # A cassette does not say how its program ended, so any ending but a crash will do.
    if replayer.by_content and (ending is None or replayer.excuses(f"the program ended with {ending}")):
        return
    difference = Difference("error", manifest.error or ABSENT, ending or ABSENT)
    replayer.divergences.append(
        divergence("event_payload_mismatch", [], difference, seq=manifest.event_count, detail=ENDED_DIFFERENTLY)
    )


def _called_entry(replayer: Replayer) -> bool:
    calls = (event for event in replayer.index.events if event.type == "entry:call")
    return replayer.manifest.entry is not None and any(event.seq in replayer.order.done for event in calls)


def check_other_endings(replayer: Replayer) -> None:
    """Give a notice for each crashed thread or exit message that only one of the two runs had."""
    run = replayer.run
    if replayer.manifest.format_version == 1 or replayer.cut_short:
        return
    events = run.recorded(effects.ENDINGS)
    gone, new = list(events[-1].payload["endings"] if events else ()), []
    for ending in run.endings:
        if (old := next((old for old in gone if replayer.comparer.same(old, ending)), None)) is None:
            new.append(ending)
        else:
            gone.remove(old)
    if (gone or new) and run.accepts:
        run.amendments.append((effects.ENDINGS, {"endings": sorted(run.endings)}))
    elif gone or new:
        was, now = (one_line("; ".join(endings), 300) or "(quietly)" for endings in (gone, new))
        run.notices[f"The program or a thread ended in another way:\n    recorded  {was}\n    now       {now}"] = None


def outcome_of(replayer: Replayer) -> Outcome:
    total, seqs = replayer.manifest.event_count, [found.seq for found in replayer.divergences if found.seq is not None]
    matched = max(total - len(seqs), 0) if replayer.mode == "lenient" else min([*seqs, total])
    return Outcome(replayed=replayer.manifest, divergences=list(replayer.divergences), matched=matched)


def explain(replayer: Replayer, outcome: Outcome) -> None:
    """Add what may have caused its divergences."""
    outcome.hints = list(_hints(replayer.run, replayer))
    outcome.divergences += _underflows(replayer.made_up, outcome.divergences)


def _is_own(key: str) -> bool:
    """Whether a reading was taken by the user's code."""
    module = sys.modules.get(key.partition(" ")[2].partition(":")[0])
    return module is not None and frames.is_user_module(vars(module))


def _may_explain(key: str, found: Divergence) -> bool:
    """Whether the words that changed could come from this reading. Only `random` can choose any word at all."""
    if found.code == "event_type_mismatch" or found.excerpt is None:
        return found.code == "event_type_mismatch" and _is_own(key) and key.startswith("random")
    old, new = (set(_WORD.findall(side)) for side in found.excerpt)
    if not _is_own(key):
        return bool(new - old) and bool(old - new) and all(_TIME_OR_ID.search(word) for word in new - old)
    return key.startswith("random") or any(_TIME_OR_ID.search(word) for word in new - old)


def _underflows(made_up: dict[str, str | None], found: list[Divergence]) -> list[Divergence]:
    possible = [key for key in made_up if any(_may_explain(key, one) for one in found)]
    underflows = []
    # Libraries take readings all the time, so the user's own come first.
    for key in sorted(possible, key=lambda key: not _is_own(key))[:3]:
        location = made_up[key]
        source, _, caller = key.partition(" ")
        detail = f"the recording has no {source.partition(':')[0]} reading for {caller} here, so one was made up"
        underflows.append(divergence("nondeterministic_underflow", [location] if location else [], detail=detail))
    return underflows


def _withheld(run: Run) -> list[str]:
    variables = (event.payload for event in run.recorded(effects.ENVIRONMENT))
    return run.trust.explain([one["name"] for one in variables if one["name"] not in os.environ])


def _hints(run: Run, replayer: Replayer) -> Iterator[str]:
    yield from _withheld(run)
    kept = replayer.index.kept
    if replayer.manifest.entry and replayer.manifest.hazards:
        # The server logged these, where the reader may never have seen them.
        yield describe_hazards(replayer.manifest.hazards)
    if any(not event.payload.get("first") for event in kept[effects.ENTRY]):
        yield (
            "The recorded process had served other calls before this one. If the code is unchanged, the call may have "
            "used what they left in memory, such as a cache. Read that through a tool or retape.value."
        )
    held = {event.payload["path"] for event in kept[effects.HELD]}
    files = (event.payload for event in kept[effects.FILE_HASH] if event.payload["path"] not in held)
    if changed := [file["path"] for file in files if machine.hash_file(f"{run.root}/{file['path']}") != file["sha256"]]:
        yield (
            f"Files that the program read have changed since the recording: {', '.join(changed[:20])}\n"
            "To replay what it read from them, record with --files."
        )
    if any(recorded.rewritten for recorded in replayer.index.by_start.values()):
        moved = ", ".join(f"{old} to {new}" for old, new in run.translation.moved.items())
        yield f"Folders in recorded answers were translated, which changes their length: {moved}"
    recorded = {event.payload["name"]: event.payload["value"] for event in kept[effects.ENVIRONMENT]}
    same = replayer.comparer.same
    variables = [name for name, value in run.variables.items() if not same(recorded.get(name, value), value)]
    if variables and not replayer.by_content:
        yield f"Environment variables that it read have other values now: {', '.join(variables)}"
    if masked := [name for name in run.variables if PLACEHOLDER.fullmatch(os.environ.get(name, ""))]:
        checks = any(found.code == "event_missing" for found in replayer.divergences)
        yield from [
            f"Unset secrets were given placeholders: {', '.join(masked)}. If the program checks one, set it."
        ] * checks
    shown = " ".join(f"{found.expected} {found.observed}" for found in replayer.divergences)
    if changed := [name for name in PLACEHOLDER.findall(shown) if name in replayer.manifest.hidden.checks]:
        yield (
            f"The value hidden as {changed[0]} may be data, so it is compared. If it is a credential, read it from a "
            "variable such as API_KEY, or name its field in redact-fields and record again."
        )
    seed = replayer.manifest.environment.hash_seed
    if any(map(_is_reordering, replayer.divergences)) and (seed is None or seed != boot.hash_seed()):
        yield (
            "The same words come in another order, as when a set is iterated under another hash seed. "
            f"Sort the set, or set PYTHONHASHSEED{f'={seed}' if seed else ' for both runs'}."
        )


def _is_reordering(found: Divergence) -> bool:
    old, new = found.expected, found.observed
    return isinstance(old, str) and isinstance(new, str) and sorted(old) == sorted(new)


def _is_ignored(replayer: Replayer, path: str) -> bool:
    return any(replayer.comparer.ignores(path[:end]) for end, sign in enumerate(path + ".") if sign in ".[")


def notices(replayer: Replayer, output: RecordedOutput) -> Iterator[str]:
    run = replayer.run
    yield from _withheld(run)
    yield from run.notices
    if replayer.manifest.entry is not None and not _called_entry(replayer):
        yield f"{replayer.manifest.entry} was not called as an entry, so its arguments and result were not compared."
    if parts := [(*key, why) for key, why in run.not_compared.items() if not _is_ignored(replayer, key[1])]:
        named = "; ".join(f"{what}: {path} {why}" for what, path, why in parts[:5])
        more = f"; and {len(parts) - 5:,} more" if parts[5:] else ""
        yield f"Not compared: {named}{more}. If that does not matter, name the path with --ignore."
    if paths := [*replayer.left_out]:
        named = ", ".join(paths[:5]) + (f" and {len(paths) - 5:,} more" if paths[5:] else "")
        yield f"The program sent other ids, dates or durations, which a proxy cannot replay, at {named}."
    if replayer.cut_short:
        how = "'s store failed" if replayer.manifest.state == "failed" else " was interrupted"
        yield f"The session{how}, and the replay has reached its end."
    if replayer.unmatched_background:
        yield f"{replayer.unmatched_background} telemetry calls were not in the recording, and were not sent."
    if replayer.by_content:
        if not replayer.manifest.capture.proxy:
            yield "The session holds no lanes or readings, so calls were matched by their content alone."
        return
    printed = output.notice(run.redactor, replayer.comparer, partial=replayer.cut_short)
    if printed and replayer.mode != "accept":
        yield printed
    if any(b"__redacted_" in data for data in output.own):
        yield "The program printed placeholders, where the recorded run had secrets."
    own = [f"{key} ({at})" for key, at in run.readings.made_up.items() if _is_own(key)]
    if own and not replayer.cut_short:
        yield f"The recording lacks some readings, which were made up: {', '.join(own[:5])}"
    if replayer.order.reordered is not None:
        yield (
            f"From event {replayer.order.reordered}, answers came in another order than recorded: threads "
            "waited on something that retape cannot see. Each call still got its own answer."
        )
