"""Ties a marked test's session to pytest's phases.

The session is open from setup to the end of teardown. Only the test and its function-scoped fixtures run inside it:
which test sets up a wider fixture depends on which tests were chosen, so no bundle can hold what that does.
"""

import inspect
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import pytest

from retape.base.system import UNSUPPORTED
from retape.pytest_plugin import cassettes, variables
from retape.pytest_plugin.places import bundle_of, folder_of, has_session, leaves_vcr

if TYPE_CHECKING:
    from retape.model.trials import Tried, Variation
    from retape.pytest_plugin.case import Case

Wrapper = Generator[None, Any, Any]

# No fixture can have this name.
_IMPORTS = ""


class Hooks:
    def __init__(self, mode: str) -> None:
        self.case: Case | None = None
        self._mode = mode
        # The variables that each wide fixture has read, and those that imports have.
        self._read: dict[str, set[str]] = defaultdict(set)
        self._collecting_again = False
        self._refused: pytest.Item | None = None
        self._without_vcr = ExitStack()
        # What the running test has for the summary.
        self._told: dict[str, Any] = {}
        # If the next run of a test is a trial: what it changes, and the list that gets what came of it.
        self._trial: tuple[Variation, list[Tried]] | None = None

    def _watching(self, reader: str) -> AbstractContextManager[None]:
        if self._mode not in ("record", "new", "fork", "migrate") or UNSUPPORTED:
            return nullcontext()
        from retape.seams.readings.environment import watching

        return watching(self._read[reader])

    @contextmanager
    def _in_wide_fixture(self) -> Iterator[None]:
        __tracebackhide__ = True
        with self.case.in_wide_fixture() if self.case else nullcontext():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        is_module = isinstance(collector, pytest.Module) and not self._collecting_again
        with self._watching(_IMPORTS) if is_module else nullcontext():
            report = yield
        if (
            is_module
            and report.failed
            and self._mode in ("replay", "accept", "fork")
            and folder_of(collector.path).is_dir()
        ):
            # It may make a client as it is imported. Not at the first try, when a placeholder could make a live
            # test think that it has a key.
            with variables.supplied(folder_of(collector.path)) as any_supplied:
                self._collecting_again = True
                try:
                    return collector.ihook.pytest_make_collect_report(collector=collector) if any_supplied else report
                finally:
                    self._collecting_again = False
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        wanted = next(
            (mark.kwargs["explore"] for mark in item.iter_markers("retape") if "explore" in mark.kwargs), None
        )
        if wanted is None or wanted is False or self._mode != "replay" or item.config.getoption("setuponly", False):
            return None
        from retape.pytest_plugin.trials import ExploredTest

        try:
            ExploredTest(item, wanted, self._arrange).run(nextitem)
        finally:
            self._trial = None
        return True

    def _arrange(self, variation: "Variation") -> "list[Tried]":
        self._trial = (variation, [])
        return self._trial[1]

    # After pytest has looked at the marks that skip a test, and before it sets up fixtures.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not has_session(item, self._mode):
            return
        if leaves_vcr(item, self._mode):
            self._without_vcr.enter_context(cassettes.switched_off(item, self._cassette_opened))
        if self._mode != "off" or "retape_session" in getattr(item, "fixturenames", ()):
            self._refused = item
            if UNSUPPORTED:
                pytest.fail(f"retape: {UNSUPPORTED}", pytrace=False)
            from retape.pytest_plugin.case import Case

            self.case = Case(item, self._mode, self._trial)
            self._refused, self._told = None, self.case.told

    def _cassette_opened(self, cassette: Any) -> None:
        if self.case is not None:
            self.case.use_cassette(cassette)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        __tracebackhide__ = True
        case = self.case
        add = request.addfinalizer
        if fixturedef.scope != "function":
            request.addfinalizer = lambda finalizer: add(self._in_wide_fixture()(finalizer))
            with self._in_wide_fixture(), self._watching(fixturedef.argname):
                return (yield)
        if case is None:
            return (yield)
        place = case.inside if case.covers(fixturedef.func) else case.outside
        # The code after a fixture's `yield` is a finalizer too.
        request.addfinalizer = lambda finalizer: add(place()(finalizer))
        with place():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        __tracebackhide__ = True
        case = self.case
        if case is None:
            return (yield)
        names = set(filter(variables.FOR_A_CLIENT.search, self._read[_IMPORTS]))
        for fixture in getattr(item, "fixturenames", ()):
            names.update(self._read.get(fixture, ()))
        with case.inside():
            case.begin_call(names)
            result = yield
        case.end_call()
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Wrapper:
        __tracebackhide__ = True
        test = pyfuncitem.obj
        if self.case is not None and inspect.iscoroutinefunction(test):
            pyfuncitem.obj = self.case.in_any_task(test)
        try:
            return (yield)
        finally:
            if self.case is not None:
                pyfuncitem.obj = test

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        __tracebackhide__ = True
        case = self.case
        try:
            with self._without_vcr, case.ending() if case else nullcontext():
                yield
        finally:
            self.case = None
        return []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        report = yield
        if self._trial is not None and report.failed and call.excinfo is not None:
            from retape.pytest_plugin.trials import note_failure

            note_failure(self._trial[1], call.excinfo.value)
        if self._told:
            report.retape = dict(self._told)
            self._told.clear()
        # A test that skips itself needs a bundle to get that far, but must not replace a whole one.
        if self.case is not None and (report.failed or (report.skipped and bundle_of(item).exists())):
            self.case.passed = False
        if report.when == "setup" and report.failed and (item is self._refused or (self.case and self.case.diverged)):
            # A missing bundle or a divergence is the test's failure, though it was found before the test's call.
            report.when = "call"
        return report

    def pytest_sessionfinish(self) -> None:
        self._without_vcr.close()
        if self.case is not None:
            # Ctrl-C: the session goes unsaved.
            self.case.abandon()
            self.case = None
