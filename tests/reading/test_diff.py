"""Diffs and trajectories, of sessions that the real SDKs recorded."""

import asyncio
import json
import random
import uuid
from datetime import datetime
from itertools import pairwise

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.flows import counter
from support.sessions import event, quick, sealed

import retape
from retape.model import alignment
from retape.model.errors import InvalidInput
from retape.server.mock import MockProvider, Reply, ToolCall
from retape.store.bundle import write_bundle

PLAN = ["search", "price", "book"]
KEY = "not-a-real-key"


@retape.tool
def act(name, answer):
    return {"ticket": str(uuid.uuid4()), "at": datetime.now().isoformat(), "answer": answer or f"did {name}"}


def chat(url, system, run):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Go."}]
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY) as client:
        while (said := client.chat.completions.create(model="m", messages=messages).choices[0].message).tool_calls:
            [call] = said.tool_calls
            messages += [said, {"role": "tool", "tool_call_id": call.id, "content": run(call.function.name)}]


def responses(url, system, run):
    items = [{"role": "system", "content": system}, {"role": "user", "content": "Go."}]
    with openai.OpenAI(base_url=url + "/v1", api_key=KEY) as client:
        while (output := client.responses.create(model="m", input=items).output)[-1].type == "function_call":
            call = output[-1]
            items += [*output, {"type": "function_call_output", "call_id": call.call_id, "output": run(call.name)}]


def messages(url, system, run):
    history = [{"role": "user", "content": "Go."}]
    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        while True:
            with client.messages.stream(model="m", max_tokens=9, system=system, messages=history) as stream:
                content = stream.get_final_message().content
            if (call := content[-1]).type != "tool_use":
                return
            result = {"type": "tool_result", "tool_use_id": call.id, "content": run(call.name)}
            history += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def recorded(program):
    with retape.open_store(":memory:") as store:
        with retape.record(store=store):
            program()
        return store.load()


def agent(loop, plan=PLAN, system="Book the cheapest flight.", answers=None, last="Done."):
    def run(name):
        return json.dumps(act(name, None) | ({"answer": answers[name]} if name in (answers or ()) else {}))

    script = [Reply(tool_calls=[ToolCall(name=name, arguments={"to": "Porto"})], reasoning=name + "?") for name in plan]
    with MockProvider([*script, Reply(last)]) as provider:
        return recorded(lambda: loop(provider.url, f"{system} It is {datetime.now()}.", run))


def brief(diff):
    return [(found.kind, found.type, *(change.path for change in found.changes)) for found in diff.differences]


@pytest.fixture(scope="module", params=[chat, responses, messages])
def base(request):
    return request.param, agent(request.param)


def test_ids_times_and_ports_are_no_differences(base):
    loop, session = base
    diff = retape.diff(session, agent(loop))
    assert diff.same, str(diff)


@pytest.mark.parametrize("at", [0, 1, 3])
def test_an_inserted_step_is_only_its_own_calls(base, at):
    loop, session = base
    longer = agent(loop, [*PLAN[:at], "weather", *PLAN[at:]])
    diff = retape.diff(session, longer)
    assert brief(diff) == [("added", "llm:request"), ("added", "tool:call")]
    assert "weather" in diff.differences[0].title
    assert diff.b.input_tokens > diff.a.input_tokens
    assert brief(retape.diff(longer, session)) == [("missing", "llm:request"), ("missing", "tool:call")]


def test_a_change_is_reported_where_it_is_first_sent_and_down_to_the_word(base):
    loop, session = base
    other = agent(loop, system="Book the fastest flight.", answers={"price": "sold out"}, last="Sorry.")
    prompt, result, reply = retape.diff(session, other).differences
    assert [change.excerpt[1] for change in prompt.changes] == ["Book the fastest flight. It is <time>."]
    assert ["sold out" in change.b for change in result.changes] == [True]
    assert [(change.path, change.a, change.b) for change in reply.changes] == [("reply.text", "Done.", "Sorry.")]
    assert len(retape.diff(session, other, ignore=[prompt.changes[0].path]).differences) == 2


@retape.tool
def note(value):
    return None


def calls(*values):
    return recorded(lambda: [note(value) for value in values])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2031-05-01T09:00:00", "2031-05-01T10:00:00"),
        ({"order_id": 17}, {"order_id": 18}),
        ("SKU-12345678", "SKU-12345679"),
        (1, True),
        ({"timestamp": 5}, {"timestamp": 6}),
    ],
)
def test_what_only_looks_like_an_id_or_a_time_still_counts(old, new):
    assert [found.kind for found in retape.diff(calls(old), calls(new)).differences] == ["changed"]


def test_order_within_a_lane_counts_and_repeats_do_not_confuse_it():
    assert sorted(kind for kind, *_ in brief(retape.diff(calls(1, 2, 3), calls(2, 3, 1)))) == ["added", "missing"]
    assert brief(retape.diff(calls(*[1, 2] * 20), calls(*[1, 2] * 9, 1, *[1, 2] * 11))) == [("added", "tool:call")]


def test_an_id_that_any_server_made_is_no_difference_when_it_comes_back():
    def session(id):
        return recorded(lambda: note(f"/jobs/{retape.tool(lambda: {'jobId': id}, name='start')()['jobId']}/log"))

    assert retape.diff(session("k3j4h5g6"), session("z9x8c7v6")).same


def test_lanes_may_interleave_and_be_renumbered():
    @retape.tool
    async def fetch(city, step):
        return city

    async def visit(city, turns):
        for step in range(2):
            for _ in range(turns):
                await asyncio.sleep(0)
            await fetch(city, step)

    async def main(waits):
        await asyncio.gather(*(visit(*each) for each in waits.items()))

    waits = [{"a": 0, "b": 200}, {"a": 200, "b": 0}, {"c": 0, "a": 0, "b": 0}]
    first, second, third = (recorded(lambda each=each: asyncio.run(main(each))) for each in waits)
    assert retape.tool_calls(first)[0].arguments != retape.tool_calls(second)[0].arguments
    assert retape.diff(first, second).same
    assert [found.title for found in retape.diff(first, third).differences] == [
        f'fetch({{"city": "c", "step": {step}}})' for step in range(2)
    ]


def test_what_a_generator_yields_and_how_a_call_fails_count():
    def yields(value):
        return recorded(lambda: list(retape.tool(lambda: (yield value), name="rows")()))

    def answers(status):
        with MockProvider([Reply("no", status=status)]) as provider:
            return recorded(lambda: httpx2.post(provider.url + "/v1/chat/completions", json={"messages": []}))

    assert brief(retape.diff(yields(1), yields(2))) == [("changed", "tool:call", "bound.closure.value", "yielded[0]")]
    assert brief(retape.diff(answers(429), answers(500)))[0][:3] == ("changed", "llm:request", "status")


def transcript(*said):
    def message(role, text):
        return {"message": {"role": role, "parts": [{"type": "text", "text": text}]}, "turn": role == "user"}

    kinds = [("message:user", "message", "user"), ("llm:response", "llm", "assistant")] * len(said)
    return sealed([event(n, *kinds[n][:2], payload=message(kinds[n][2], text)) for n, text in enumerate(said)])


def test_transcripts_compare_with_each_other_and_with_recordings():
    diff = retape.diff(transcript("Go.", "Done.", "Bye.", "Bye!"), transcript("Go.", "Done.", "Bye now.", "Bye!"))
    assert brief(diff) == [("changed", "message:user", "text")]
    assert retape.diff(transcript("Go.", "Done."), agent(chat, [])).same
    assert brief(retape.diff(agent(chat, []), transcript("Go.", "No."))) == [("changed", "message:assistant", "text")]


def test_the_command_exits_like_diff(project):
    for name, session in {"a": calls("to \x1b[2J Porto"), "b": calls("to \x1b[2J Lisbon")}.items():
        write_bundle(project.folder / f"{name}.jsonl", *session)
    write_bundle(project.folder / "c.jsonl", *sealed([], exit_code=0))
    write_bundle(project.folder / "d.jsonl", *sealed([], exit_code=3))
    assert project.retape("diff", "a.jsonl", "a.jsonl").stdout.startswith("The same")
    report = project.retape("diff", "a.jsonl", "b.jsonl", code=1).stdout
    assert report.startswith("First difference at A ")
    assert "\n  arguments.value\n    A  to \\x1b[2J Porto\n    B  to \\x1b[2J Lisbon\n" in report
    found = json.loads(project.retape("diff", "c.jsonl", "d.jsonl", "--json", code=1).stdout)
    assert (found["same"], found["differences"][0]["changes"][0]["path"]) == (False, "exit_code")
    assert "no store" in project.retape("diff", "a.jsonl", "other", code=2).stderr


def longest(a, b):
    row = [0] * (len(b) + 1)
    for item in a:
        before = list(row)
        for y, other in enumerate(b):
            row[y + 1] = before[y] + 1 if item == other else max(row[y], before[y + 1])
    return row[-1]


def is_alignment(pairs, a, b):
    return all(a[x] == b[y] for x, y in pairs) and all(p[0] < q[0] and p[1] < q[1] for p, q in pairwise(pairs))


@quick
@given(st.text("abc", max_size=14), st.text("abcd", max_size=14))
def test_the_alignment_is_the_longest(a, b):
    pairs = alignment.align(a, b)
    assert is_alignment(pairs, a, b)
    assert len(pairs) == longest(a, b)


def test_sequences_that_are_far_apart_still_align():
    a = list(range(20_000))
    b = random.Random(0).sample(a[:10_000], 10_000) + a[10_000:]
    pairs = alignment.align(a, b)
    assert is_alignment(pairs, a, b)
    assert len(pairs) > 10_000


@pytest.mark.parametrize(("words", "inserted"), [(20, 0), (3000, 0), (3000, 1000)])
def test_many_small_changes_among_repeated_items_leave_the_rest_aligned(words, inserted):
    chance = random.Random(0)
    a = chance.choices(range(words), [1 / rank for rank in range(1, words + 1)], k=6000)
    b = [0 if at % 5 == 0 else word for at, word in enumerate(a)]
    b[2000:2000] = chance.choices(a, k=inserted)
    pairs = alignment.align(a, b)
    assert is_alignment(pairs, a, b)
    assert len(pairs) > 0.78 * len(a)


@pytest.mark.parametrize(
    ("expected", "passing"),
    [
        (PLAN, "exact any_order subset superset"),
        (["book", "search", ("price", {"to": "Porto"})], "any_order subset superset"),
        ([*PLAN, "pay"], "subset"),
        (["book"], "superset"),
        (["book", "book"], ""),
        (["search", "price", ("book", {"to": "Rome"})], ""),
    ],
)
def test_trajectories(expected, passing):
    session = recorded(lambda: [retape.tool(lambda to: None, name=name)("Porto") for name in PLAN])
    for match in ("exact", "any_order", "subset", "superset"):
        if match in passing:
            retape.assert_trajectory(session, expected, match=match)
        else:
            with pytest.raises(AssertionError, match=r"(?s)do not match.*3  book\(\{'to': 'Porto'\}\)"):
                retape.assert_trajectory(session, expected, match=match)


def test_a_trajectory_can_be_another_sessions_and_sessions_can_be_named(tmp_path):
    for name, values in [("a", (1, 2)), ("b", (2, 1))]:
        with retape.record(name, store=tmp_path / "s.db"):
            [note(value) for value in values]
    retape.assert_trajectory("a", "b", match="any_order", store=tmp_path / "s.db")
    retape.assert_trajectory("a", ["note", ("note", {"value": 1})], match="any_order", store=tmp_path / "s.db")
    with pytest.raises(AssertionError, match=r"call 1 is note\(\{'value': 1\}\), not"):
        retape.assert_trajectory("a", "b", store=tmp_path / "s.db")
    with pytest.raises(InvalidInput, match="exact, any_order"):
        retape.assert_trajectory("a", [], match="loose")


def test_what_is_no_session_is_refused():
    result = counter().run("go")
    with retape.open_store(":memory:") as store:
        for wrong in (store, result, result.tape, 7):
            with pytest.raises(InvalidInput, match="a session is an id"):
                retape.tool_calls(wrong)


def test_checking_a_bundle_is_no_part_of_the_session_that_does_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bundle("golden.jsonl", *recorded(lambda: note(1)))
    with retape.open_store(":memory:") as store:
        with retape.record(store=store, files=True):
            retape.assert_trajectory("golden.jsonl", ["note"])
            assert retape.diff("golden.jsonl", "golden.jsonl").same
        assert [event.type for event in store.events() if event.category == "file"] == []
