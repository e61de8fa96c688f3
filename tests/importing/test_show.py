"""`retape show`, and the turns of a recorded session."""

import asyncio
import json

import openai
import pytest
from support.project import Project
from support.sessions import anthropic_calls, sealed
from support.transcripts import Claude, result, text, use, write

import retape
from retape.model.conversation import ToolCall, Usage
from retape.model.event import Event
from retape.server.mock import MockProvider, Reply
from retape.store.bundle import write_bundle
from retape.store.store import Store
from retape.wire.transcript import entries
from retape.wire.turns import turns


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    project, log = Project(tmp_path_factory.mktemp("show") / "project"), Claude()
    for number in range(1, 13):
        log.user("rules\n" * 50, isMeta=True)
        log.user(f"question {number} \x1b[2J")
        call = log.assistant(use(f"c{number}", "Task"))
        log.user(f"job {number}", None, isSidechain=True)
        log.user([result(f"c{number}", "no", is_error=True)], call)
        log.assistant(text(f"answer {number}"))
    log.user("[Request interrupted by user]")
    project.retape("import", write(project.folder / "long.jsonl", log.records))
    return project


def test_a_range_of_turns(long):
    shown = long.retape("show", "--turn", "11-").stdout
    assert ["question 10 " in shown, "answer 11" in shown, "── turn 12" in shown] == [False, True, True]
    assert "context   rules\n                 rules… (" in shown
    assert "── [1] is the lane main/agent-11\n" in shown
    assert "user      [1] job 11" in shown
    assert "stopped   [Request interrupted by user]" in shown
    assert "\x1b" not in shown
    assert shown.endswith("12 user turns, 12 tool calls.\n")


def test_the_outline_and_one_lane(long):
    rows = [line.split() for line in long.retape("show", "--outline").stdout.splitlines()[-12:]]
    assert [(row[0], row[2], row[3], row[6]) for row in rows] == [(str(n), "1", "1", str(n)) for n in range(1, 13)]
    shown = long.retape("show", "--lane", "*/agent-3").stdout
    assert ["job 3" in shown, "job 4" in shown, "question" in shown] == [True, False, False]


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--turn", "13", "has 12 user turns"), ("--turn", "5-2", "such as 3"), ("--lane", "x", "main/agent-1")],
)
def test_a_choice_of_nothing_says_so(long, option, value, cause):
    assert cause in long.retape("show", option, value, code=2).stderr


@retape.tool
async def weather(city):
    return f"sun in {city}"


async def ask(client, city):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": city}]
    reply = (await client.chat.completions.create(model="m", messages=messages)).choices[0].message
    messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": await weather(city)}]
    await client.chat.completions.create(model="m", messages=messages)


def test_concurrent_recorded_conversations_have_their_own_turns(project):
    def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return Reply(last.tool_results[0].content.upper(), usage=Usage(5, 1))
        return Reply("", [ToolCall(f"c-{last.text}", "weather", {"city": last.text})], usage=Usage(3, 1))

    async def main():
        async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="fake") as client:
            await asyncio.gather(ask(client, "Oslo"), ask(client, "Rome"))
        await weather("nobody's asking")

    with MockProvider(script) as provider, retape.record(store=str(project.store)):
        asyncio.run(main())
    with Store(str(project.store)) as store:
        found = sorted(turns(store.events()), key=lambda turn: turn.prompt.text)
    assert [(turn.final_text, turn.tools[0].result.content, turn.usage) for turn in found] == [
        ("SUN IN OSLO", "sun in Oslo", Usage(8, 2)),
        ("SUN IN ROME", "sun in Rome", Usage(8, 2)),
    ]
    assert sorted(use.result.content for turn in found for use in turn.tools)[-1] == "sun in nobody's asking"
    shown = project.retape("show").stdout
    assert shown.count("is the lane") >= 2
    assert shown.count("Be brief.") == 1
    assert shown.endswith("2 user turns, 3 tool calls.\n")


def test_a_prompt_that_a_workflow_makes_of_its_input_is_no_second_turn():
    body = {"messages": [{"role": "user", "content": "Hello"}, {"role": "user", "content": "Be kind."}]}
    request = {"dialect": "openai-chat", "url": "/v1/chat/completions", "body": body}
    events = [
        Event(seq=0, timestamp=1, type="user:input", category="user", payload={"text": "Hello"}),
        Event(seq=1, timestamp=1, type="llm:request", category="llm", correlation_id="effect-1", payload=request),
    ]
    assert [turn.prompt.text for turn in turns(events)] == ["Hello"]
    assert [message.text for entry in entries(events) for message in entry.messages] == ["Hello", "Be kind."]


@pytest.fixture
def chat(project):
    call = {"type": "tool_use", "id": "c1", "name": "fare", "input": {"city": "Porto"}}
    messages = [
        {"role": "user", "content": "Olá"},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": "How much? " + "x" * 2000 + " Urgent \x9b2J\u202e\x7f"},
    ]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "80"}]}
    later = [*messages, {"role": "assistant", "content": [call]}, result]
    replies = [{"role": "assistant", "content": [part]} for part in (call, {"type": "text", "text": "It is 80."})]
    write_bundle(
        project.folder / "chat.jsonl", *sealed([*anthropic_calls((messages, replies[0]), (later, replies[1]))])
    )
    return lambda *options, **given: project.retape("show", "chat.jsonl", *options, **given).stdout


def test_a_script_gets_the_plain_conversation_and_a_terminal_no_controls(chat):
    printed = chat("--messages", "--json")
    rows = json.loads(printed)
    assert [(row["turn"], row["role"], row["content"][:9]) for row in rows] == [
        (1, "user", "Olá"),
        (1, "assistant", "Hello"),
        (2, "user", "How much?"),
        (2, "assistant", ""),
        (2, "tool", "80"),
        (2, "assistant", "It is 80."),
    ]
    assert rows[2]["content"].endswith("\x9b2J\u202e\x7f")
    assert rows[3]["tool_calls"] == [{"id": "c1", "name": "fare", "arguments": {"city": "Porto"}}]
    assert rows[4]["tool_call_id"] == "c1"
    assert not set(printed + chat("--json")) & set("\x9b\u202e\x7f")
    assert json.loads(chat("--grep", "OLÁ", "--json")) == rows[:2]


def test_grep_shows_whole_turns_and_what_it_found_in_any_locale(chat):
    shown = chat("--grep", "urgent", "--grep", "porto", env={"PYTHONIOENCODING": "ascii"})
    assert ("Urgent" in shown, "It is 80." in shown, "Hello" in shown, shown.isascii()) == (True, True, False, True)
    assert chat("--grep", "urgent", "--grep", "hello", code=1) == ""
