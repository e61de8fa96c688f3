"""16 processes record into one store while another reads and prunes it. RETAPE_LONG=1 makes it 50 times the work."""

import os
import sys
import time

from retape import open_store

WRITERS = 16
SESSIONS, CALLS = (25, 80) if os.environ.get("RETAPE_LONG") else (2, 20)
# Every tenth answer is a blob that all sessions share. Each session is forked, which races with its deletion.
CROWD = f"""
import os, random, sys, warnings, retape
warnings.simplefilter("error", retape.RetapeWarning)

@retape.tool
def answer(call):
    return [call, "x" * 70_000 if call % 10 == 0 else ""]

def record(name):
    with retape.record(name) as block:
        for call in range({CALLS}):
            answer(call)
    with retape.open_store() as store:
        try:
            manifest = retape.Manifest(id=f"fork of {{name}}", name="fork")
            store.create(manifest, parent=block.id, prefix=block.manifest.event_count).close()
        except retape.InvalidInput as error:
            assert "deleted" in str(error) or "no session" in str(error), error

for writer in range({WRITERS}):
    if not os.fork():
        for session in range({SESSIONS}):
            record(f"{{writer}}.{{session}}")
        sys.exit()
sys.exit(any([os.wait()[1] for _ in range({WRITERS})]))
"""


def test_no_event_is_lost_and_nobody_is_locked_out(project, location):
    expected, names = [[call, "x" * 70_000 if call % 10 == 0 else ""] for call in range(CALLS)], []
    with (
        open(project.folder / "said", "w+") as said,
        project.start(sys.executable, "-c", CROWD, stderr=said) as crowd,
        open_store(location) as store,
    ):
        while crowd.poll() is None or store.count():
            finished = [manifest for manifest in store.sessions() if manifest.state != "recording"]
            for manifest in finished:
                events = store.load(manifest.id).events
                assert manifest.state == "complete"
                assert [each.payload["value"] for each in events if each.type == "tool:result"] == expected
                names.append(manifest.name)
            store.delete(*(manifest.id for manifest in finished))
            time.sleep(0.02)
        assert (crowd.returncode, (project.folder / "said").read_text()) == (0, "")
        assert len({*names} - {"fork"}) == WRITERS * SESSIONS
        assert [store._database.value(f"SELECT count(*) FROM {table}") for table in ("events", "blobs")] == [0, 0]
    print(f"{WRITERS * SESSIONS} sessions of {CALLS} calls, and {names.count('fork')} forks")
