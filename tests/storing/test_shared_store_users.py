"""Workflows, tapes, the player, the analyzer and the viewer on PostgreSQL, whose password none of them may show."""

import httpx2
from support.flows import Tick, counter
from support.postgres import SECRET

import retape
from retape.workflow import UserInput

FLOW = """
    import os
    from retape.workflow import UserInput, Workflow

    flow = Workflow("count", initial_state=0, store=os.environ["TEAM"])
    flow.on(UserInput)(lambda event, state: (len(event.payload.text), []))

    if __name__ == "__main__":
        flow.run("Hello", record=True, session_id="s1")
"""


def test_a_workflow_with_an_agent_records_resumes_and_replays(postgres_url):
    calls = []
    ask = retape.tool(lambda state: calls.append(state) or 2, name="ask")

    def make(**options):
        flow = counter(postgres_url, **options)
        flow.agent(lambda state: Tick(ask(state)), on=UserInput, emits=Tick)
        return flow

    with make(max_events=2) as flow:
        flow.run("Hello", record=True, session_id="cut")
    with make() as flow:
        result = flow.resume("cut", session_id="whole")
        assert flow.load("whole").play().state == result.state >= 10
        with retape.replay("whole", store=flow.store):
            assert flow.run("Hello").state == result.state
            retape.assert_trajectory("whole", ["ask"], store=postgres_url)
        count = flow.store.manifest("whole").event_count
        assert retape.Tape.open("whole", store=flow.store).length == count
        assert retape.Player(flow.store, "whole", speed=None).play().played == count
        assert retape.analyze(flow.store, "whole").summary.total_events == count
    assert calls == [5]


def test_the_viewer_and_its_reports_name_the_store_without_its_password(project, postgres_url):
    project.env["TEAM"] = postgres_url
    project.write("count.py", FLOW)
    project.run("python", "count.py")
    project.retape("export", "s1", "--store", postgres_url, "-o", "s1.jsonl")
    shown = []
    for arguments in (["s1", "--workflow", "count:flow"], ["s1.jsonl", "--compare", "s1", "--store", postgres_url]):
        project.retape("export", *arguments, "-o", "report.html")
        shown.append((project.folder / "report.html").read_text())
    with project.start("retape", "view", "--no-browser", "--store", postgres_url) as viewer:
        try:
            with httpx2.Client(
                base_url=viewer.stdout.readline().partition("#")[0], trust_env=False, timeout=60
            ) as http:
                shown.append(http.get("/api/session", params={"with": '["s1"]'}).text)
                shown.append(http.get("/api/sessions", params={"with": '["", "", "", 0]'}).text)
        finally:
            viewer.terminate()
        said = viewer.stderr.read()
    assert all("postgresql://" in text and SECRET not in text for text in shown)
    assert SECRET not in said


def test_a_block_keeps_the_password_out_of_its_notes(project, postgres_url):
    script = "import retape, sys\nwith retape.record(store=sys.argv[1], notes=sys.argv[1], redact='none'): pass"
    project.run("python", "-c", script, postgres_url)
    with retape.open_store(postgres_url) as store:
        notes = store.manifest().notes
    assert (notes.startswith("postgresql://"), SECRET in notes) == (True, False)
