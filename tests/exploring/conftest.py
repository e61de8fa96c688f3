import asyncio

import pytest
from support.web import Web

import retape
from retape.api import blocks
from retape.engine import timing
from retape.engine.port import is_unwinding
from retape.engine.trial.plan import Plan
from retape.model.trials import Variation
from retape.store.bundle import write_bundle


@pytest.fixture(scope="module")
def web():
    with Web() as server:
        yield server


@pytest.fixture
def explored(tmp_path, monkeypatch, web):
    """Records a program, runs its trials in this process, and gives their results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "PATIENCE", 0.5)
    monkeypatch.setattr(timing, "MOST_IDLE_SLEEPS", 300)

    def explore(program, faults=None, orders=None, url=web.url, times=1):
        def run():
            return asyncio.run(program(url)) if asyncio.iscoroutinefunction(program) else program(url)

        def trial(variation, baseline=None):
            block, error = blocks.trial(bundle, variation, baseline), None
            with block:
                try:
                    run()
                except BaseException as raised:
                    error = None if is_unwinding(raised) or block._run.stopped else raised
            if error is not None:
                block._run.tried.add("crashed", repr(error))
            return block._run.tried

        with retape.open_store(":memory:") as store:
            with retape.record(store=store, files="changed") as recording:
                run()
            session = store.load(recording.id)
        write_bundle(bundle := tmp_path / "session.jsonl", *session)
        seen, files = len(web.seen), {path: path.read_bytes() for path in tmp_path.iterdir()}
        plan, baseline = Plan(session), trial(Variation()).baseline
        variations = plan.variations(faults, orders)
        for variation in variations:
            while (following := plan.next_to_try(variation)) is not None:
                for _ in range(times):
                    plan.tried[following] = trial(following, baseline)
        assert len(web.seen) == seen
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
        return [plan.result(variation) for variation in variations]

    return explore
