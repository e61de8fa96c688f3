"""What is said at the end of a run: each cause of its divergences once, and what `fork` and `migrate` have written.

All of it travels on the tests' reports as plain data, since under xdist other processes run the tests.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest

_MOST_CAUSES = 10
_MOST_NAMES = 4


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._failures: dict[str, dict[str, Any]] = {}
        self._saved: dict[str, dict[str, Any]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        told = getattr(report, "retape", {})
        if report.failed and "cause" in told:
            self._failures.setdefault(report.nodeid, told)
        if "saved" in told:
            self._saved[report.nodeid] = told

    # Around pytest's own list of failures, so as to come after it.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        result = yield
        for title, lines in self._sections():
            from retape.model.excerpt import inert

            terminalreporter.section(f"retape: {title}")
            terminalreporter.line(inert("\n".join(lines)))
        return result

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        if not self._saved and len(self._failures) < 2:
            return
        from retape.base.terminal import counted

        if self._saved:
            here, mode = self._config.invocation_params.dir, self._config.getoption("retape")
            lines = [
                f"{os.path.relpath(told['saved'], here)}: {told['why']}" for told in self._saved.values() if told["why"]
            ]
            review = "To review them: retape diff --git" if mode == "fork" else "These tests now replay from them."
            yield f"{counted(len(self._saved), 'bundle')} written", [*sorted(lines), review]
        if len(self._failures) > 1:
            groups = self._groups()
            lines = [line for tests in groups[:_MOST_CAUSES] for line in self._described(tests)]
            lines += [f"Causes not shown: {len(groups) - _MOST_CAUSES:,}"] * (len(groups) > _MOST_CAUSES)
            yield f"{len(self._failures):,} tests diverged, from {counted(len(groups), 'cause')}", lines

    def _groups(self) -> list[list[str]]:
        """The tests that have each cause, the most first."""
        from retape.batch.causes import Cause, join

        tests, causes = defaultdict(list), dict[bytes, Cause]()
        for test, told in self._failures.items():
            cause = Cause(*map(bytes.fromhex, told["cause"]))
            tests[cause.key].append(test)
            causes[cause.key] = min(cause, causes.get(cause.key, cause))
        joined = join(Counter({cause: len(tests[key]) for key, cause in causes.items()}))
        groups = (sorted(test for cause in group for test in tests[cause.key]) for group in joined)
        return sorted(groups, key=lambda group: (-len(group), group))

    def _described(self, tests: list[str]) -> Iterator[str]:
        from retape.base.terminal import counted

        example, more = self._failures[tests[0]], len(tests) - _MOST_NAMES
        names = ", ".join(tests[:_MOST_NAMES])
        yield f"{counted(len(tests), 'test')}: {names}" + f" and {more:,} more" * (more > 0)
        yield from (f"  {line}".rstrip() for line in example["report"].split("\n"))
        yield ""
