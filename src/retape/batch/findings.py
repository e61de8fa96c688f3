"""The report of `retape explore`: its trials in groups, for people and as JSON."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from retape.base.terminal import counted
from retape.batch.exploring import Explored
from retape.engine.trial.plan import Result
from retape.model.frozen import printable
from retape.model.trials import FINDINGS, KINDS, indented


class Found(NamedTuple):
    session: Explored
    done: Result


class Findings:
    def __init__(self, sessions: Sequence[Explored], flags: Sequence[str], fork_flags: Sequence[str]) -> None:
        """`flags` are the words that replay a session in the same way, and `fork_flags` those that fork it."""
        self._sessions = sessions
        self._flags = {"replay": flags, "fork": fork_flags}
        self.trials = [Found(one, one.trials[place]) for one in sessions for place in sorted(one.trials)]
        self._counts = Counter(found.done.tried.outcome for found in self.trials)
        self.findings = sum(self._counts[outcome] for outcome in FINDINGS)
        groups: dict[object, list[Found]] = {}
        for found in sorted(self.trials, key=_rank):
            if found.done.tried.outcome != "same":
                groups.setdefault(found.done.group, []).append(found)
        self.groups = list(groups.values())

    @property
    def exit_code(self) -> int:
        return 2 if any(one.status in ("diverged", "error") for one in self._sessions) else int(self.findings > 0)

    def _command(self, verb: str, session: str, done: Result) -> str:
        return printable(shlex.join(["retape", verb, session, *done.variation.flags, *self._flags[verb]]))

    def totals(self) -> str:
        parts = [f"{self._counts[outcome]:,} {outcome}" for outcome in ("same", "unanswered") if self._counts[outcome]]
        groups = sum(group[0].done.tried.is_finding for group in self.groups)
        parts.append(f"{counted(self.findings, 'finding')} in {counted(groups, 'group')}" if groups else "no findings")
        sessions = sum(bool(one.trials) for one in self._sessions)
        of = f" of {counted(sessions, 'session')}" if len(self._sessions) > 1 else ""
        return f"{counted(len(self.trials), 'trial')}{of}: {', '.join(parts)}"

    def blocks(self) -> Iterator[tuple[str, str]]:
        """Each group's outcome, and the text that follows it."""
        for group in self.groups:
            session, done = group[0]
            more = f" (and {counted(len(group) - 1, 'trial')} like it)" if group[1:] else ""
            lines = [done.summary + more, done.detail, self._command("replay", session.label, done)]
            if done.tried.outcome == "unanswered":
                lines.append(f"To settle it with live calls: {self._command('fork', session.label, done)}")
            yield done.tried.outcome, indented(lines)

    def as_data(self, fixed: dict[str, str]) -> dict[str, Any]:
        """A name may come to mean a newer session, so commands name each as `fixed` does, by its id."""
        group_of = {id(found.done): number for number, group in enumerate(self.groups) for found in group}
        trials = []
        for session, done in self.trials:
            variation, name = done.variation, fixed.get(session.id, session.id)
            trial: dict[str, Any] = {"fault": variation.fault} if variation.fault else {"order": variation.order}
            trial |= {"seq": done.seq, "outcome": done.tried.outcome, "replay": self._command("replay", name, done)}
            trial |= {"session": session.id, "location": done.location, "summary": done.summary, "detail": done.detail}
            if done.tried.outcome == "unanswered":
                trial["fork"] = self._command("fork", name, done)
            trials.append(trial | {"group": group_of.get(id(done))})
        sessions = [
            {"id": one.id, "name": one.label, "status": one.status, "reason": one.reason, "planned": one.planned}
            for one in self._sessions
        ]
        totals = {outcome: self._counts[outcome] for outcome in KINDS}
        return {"ok": not self.exit_code, "totals": totals, "trials": trials, "sessions": sessions}


def _rank(found: Found) -> tuple[bool, int, int]:
    """Findings before what is only unanswered, and in each group the smallest order first."""
    tried = found.done.tried
    return not tried.is_finding, KINDS.index(tried.outcome), found.done.variation.order or 0
