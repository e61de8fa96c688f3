"""`@pytest.mark.retape(explore=...)`: once a test has passed on replay, it is run again in each of its trials.

Each run has new function-scoped fixtures. Only the first is reported, and it fails if any trial has a finding.
"""

import warnings
from collections.abc import Callable
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from retape.base.terminal import counted
from retape.engine.trial.plan import Plan
from retape.engine.trial.run import crash_lines
from retape.model import values
from retape.model.errors import InvalidInput, RetapeError, RetapeWarning
from retape.model.excerpt import inert
from retape.model.trials import OUTCOME_WIDTH, Tried, Variation, indented, read_fault, read_faults
from retape.pytest_plugin.case import Stopped
from retape.pytest_plugin.places import bundle_of
from retape.store.bundle import read_bundle

_FORMS = 'True, faults such as "429,cut", a number of orders, or {"faults": …, "orders": …}'

# Makes the next run of the test a trial of this variation. The list gets what comes of it, once it departs.
Arrange = Callable[[Variation], list[Tried]]


def _variations(plan: Plan, wanted: Any) -> list[Variation]:
    match wanted:
        case True:
            return plan.variations(None, None)
        case str() if "@" in wanted:
            plan.check(variation := read_fault(wanted))
            return [variation]
        case {"order": int(seed), **rest} if seed >= 0 and not rest:
            return [Variation(order=seed)]
        case int():
            wanted = {"orders": wanted}
        case str() | list() | tuple() | set():
            wanted = {"faults": wanted}
    if isinstance(wanted, dict) and wanted.keys() <= {"faults", "orders"}:
        kinds, orders = wanted.get("faults"), wanted.get("orders")
        kinds = ",".join(map(str, kinds)) if isinstance(kinds, list | tuple | set) else kinds
        if orders is None or (type(orders) is int and orders >= 0):
            return plan.variations(None if kinds is None else read_faults(str(kinds)), orders)
    raise InvalidInput(f"explore= takes {_FORMS}, not {wanted!r}")


def _alone(variation: Variation) -> str:
    one = f'"{variation.fault}@{variation.seq}"' if variation.fault else f'{{"order": {variation.order}}}'
    return f"To run only this trial: explore={one}"


def note_failure(came: list[Tried], error: BaseException) -> None:
    """The test's own assertions say whether its result is another."""
    words = f"{type(error).__qualname__}: {values.message_of(error)}".partition("\n")[0]
    for tried in came if not isinstance(error, Stopped) else ():
        if isinstance(error, AssertionError | pytest.fail.Exception):
            tried.add("different", "an assertion failed", crash_lines(error, words))
        else:
            tried.add("crashed", f"{type(error).__qualname__} was not caught", crash_lines(error, words))


class ExploredTest:
    def __init__(self, item: pytest.Item, wanted: Any, arrange: Arrange) -> None:
        self._item: Any = item
        self._wanted = wanted
        self._arrange = arrange

    def run(self, next_item: pytest.Item | None) -> None:
        item = self._item
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = self._run_once()
        if all(report.passed for report in reports):
            try:
                failure = self._explore(reports[1])
            except RetapeError as error:
                failure = str(error)
            if failure:
                reports[1].outcome, reports[1].longrepr = "failed", inert(failure)
        # The wider fixtures have stayed for the trials.
        ending = pytest.CallInfo.from_call(lambda: item.session._setupstate.teardown_exact(next_item), "teardown")
        if ending.excinfo is not None:
            reports[-1] = pytest.TestReport.from_item_and_call(item, ending)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _run_once(self) -> list[pytest.TestReport]:
        item = self._item
        try:
            return runtestprotocol(item, log=False, nextitem=item.parent)
        finally:
            item._report_sections.clear()
            # A test's class gets a new instance, as it does for each of its tests.
            if item.cls is not None and vars(item).pop("_instance", None) is not None:
                item._obj = None

    def _try(self, variation: Variation) -> Tried:
        came = self._arrange(variation)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RetapeWarning)
            reports = self._run_once()
        if not came and (report := next((str(report.longrepr) for report in reports if report.failed), "")):
            why = "The test does not replay a second time in one process, so it cannot be explored."
            raise RetapeError(f"{why} Does it keep something between runs, such as a cache?\n\n{report}")
        return came[0] if came else Tried()

    def _explore(self, report: pytest.TestReport) -> str | None:
        """Returns the findings in words, if there are any."""
        plan = Plan(read_bundle(bundle_of(self._item)))
        variations = _variations(plan, self._wanted)
        blocks: dict[tuple[bool, object], str] = {}
        findings = 0
        for variation in variations:
            while (following := plan.next_to_try(variation)) is not None:
                plan.tried[following] = self._try(following)
            result = plan.result(variation)
            findings += result.tried.is_finding
            if result.tried.outcome != "same":
                text = indented([result.summary, result.detail, _alone(result.variation)])
                blocks.setdefault(
                    (result.tried.is_finding, result.group), result.tried.outcome.ljust(OUTCOME_WIDTH) + text
                )
        found, unanswered = ([text for key, text in blocks.items() if key[0] is kind] for kind in (True, False))
        total = f"{counted(len(variations), 'trial')}: {counted(findings, 'finding')}"
        report.sections.append(("retape explore", inert("\n\n".join([total, *unanswered]))))
        return "\n\n".join([f"{total} in {counted(len(found), 'group')}", *found]) if found else None
