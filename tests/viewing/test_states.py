"""A workflow's state as the viewer is given it: true to the tape, without secrets, and at a cost of what changed."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import msgspec
import pytest
from pydantic import BaseModel, ConfigDict, SecretBytes, SecretStr
from support.flows import Tick

from retape.viewer.library import Library
from retape.viewer.report import write_report
from retape.workflow import UserInput, Workflow

KEY = "fake-Zq81hTy0Lm52xWv7"


def run(store, initial, change, *, ticks=2, id="s"):
    flow = Workflow("w", initial_state=initial, store=store, max_events=ticks + 1)
    flow.on(UserInput)(lambda event, state: (state, [Tick(1)]))
    flow.on(Tick)(lambda event, state: (change(state, event.payload.amount), [Tick(event.payload.amount + 1)]))
    flow.run("go", record=True, session_id=id)
    return flow, Library(store, workflow=flow)


def at(library, place):
    return json.loads(msgspec.json.encode(library.state("s", library.states("s")[place])))


class State(BaseModel):
    model_config = ConfigDict(extra="allow")
    best: float = float("inf")


@dataclass(frozen=True)
class Login:
    user: str
    password: str


def test_no_secret_of_a_state_is_shown_or_exported(store, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("DB_PASSWORD", "tulip")
    initial = State(
        early="it will be Late7Zx90Qw31Er",
        word=SecretStr("hunter2"),
        raw=[SecretBytes(b"fake-bytes3")],
        mine=KEY,
        plain="tulip",
        login=Login("ada", "Xk29-fake-Pq7"),
        client=SimpleNamespace(api_key="Nm48-fake-Rt5Yu"),
        by_key={(KEY, 1): {KEY}},
    )

    def change(state, number):
        more = {"note": f"{number} {state.word.get_secret_value()} {KEY}", "late": SecretStr("Late7Zx90Qw31Er")}
        return state.model_copy(update=more)

    _, library = run(store, initial, change)
    write_report(tmp_path / "r.html", library, ["s"])
    for text in ((tmp_path / "r.html").read_text(), json.dumps(at(library, 1))):
        secrets = (KEY, "hunter2", "bytes3", "tulip", "Xk29", "Nm48", "Late7")
        assert [secret for secret in secrets if secret in text] == []
    state = at(library, 1)["state"]
    assert (state["login"]["user"], "__redacted_" in state["word"], "OPENAI_API_KEY" in state["mine"]) == ("ada", 1, 1)


def test_a_state_is_the_tapes_own(store):
    flow, library = run(store, State(), lambda state, number: state.model_copy(update={"city": "Porto", "n": 2**60}))
    assert at(library, 1) == {
        "state": {"best": "inf", "city": "Porto", "n": str(2**60)},
        "changes": [{"path": "city", "after": '"Porto"'}, {"path": "n", "after": str(2**60)}],
    }
    assert [change.path for change in flow.load("s").diff(0, 1)] == ["city", "n"]


@pytest.mark.parametrize(
    ("initial", "change"),
    [
        ((), lambda state, number: (*state, f"{number:0100}")),
        ("", lambda state, number: state + f"{number:0100}"),
        ({"log": []}, lambda state, number: {"log": [{"n": f"{number:0100}"}, *state["log"]]}),
    ],
)
def test_an_export_grows_with_what_changed(store, tmp_path, initial, change):
    sizes = []
    for ticks in (55, 110, 165):
        write_report(tmp_path / "r.html", run(store, initial, change, ticks=ticks, id=f"s{ticks}")[1], [f"s{ticks}"])
        sizes.append((tmp_path / "r.html").stat().st_size)
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])
