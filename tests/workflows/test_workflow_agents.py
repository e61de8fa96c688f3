import asyncio
import json
import random
import threading
from dataclasses import dataclass

import pytest
from support.flows import Note, Tick, counter

import retape
from retape.model.conversation import ToolCall
from retape.model.errors import InvalidInput
from retape.server.mock import MockProvider, Reply
from retape.workflow import ChatAgent, UserInput, Workflow, event


@event("trip:planned")
@dataclass(frozen=True)
class Planned:
    city: str
    price: int


@pytest.fixture
def store(tmp_path):
    with retape.open_store(tmp_path / "sessions.db") as opened:
        yield opened


def listing(store=None, **options):
    """Its state is every payload so far."""
    flow = Workflow("list", initial_state=(), store=store, **options)
    for kind in (UserInput, Note, Tick, Planned):
        flow.on(kind)(lambda event, state: ((*state, event.payload), []))
    return flow


def test_an_agent_wakes_on_its_events_when_its_guard_allows():
    flow, prompts = listing(), []
    flow.agent(lambda state: [Tick(1), Tick(2), Tick(3)], on=UserInput, emits=Tick)

    @flow.agent(
        on="counter:*",
        when=lambda state: state[-1].amount != 2,
        prompt=lambda state, event: f"{len(state)} so far, then {event.payload.amount}",
        emits=[Note],
    )
    async def comment(prompt):
        prompts.append(prompt)
        yield Note(prompt)

    result = flow.run("go")
    assert prompts == ["2 so far, then 1", "4 so far, then 3"]
    assert [(e.type, e.caused_by) for e in result.events[4:]] == [("note:added", 1), ("note:added", 3)]
    assert asyncio.run(flow.arun("go")).state == result.state


@pytest.mark.parametrize("answer", ['{"city": "Oslo", "price": 3}', {"city": "Oslo", "price": 3}, Planned("Oslo", 3)])
def test_output_is_validated_into_its_class(answer):
    flow = listing()
    flow.agent(
        lambda _: answer,
        on=UserInput,
        output=Planned,
        then=lambda plan: [plan, Tick(plan.price)],
        emits=[Planned, Tick],
    )
    assert flow.run("go").state[1:] == (Planned("Oslo", 3), Tick(3))


@pytest.mark.parametrize(
    ("agent", "options", "complaint"),
    [
        (lambda _: [Note("a"), Tick(1)], {}, "it may emit note:added, not counter:tick"),
        (lambda _: "plain text", {}, "it gave 'plain text', which is no event"),
        (lambda _: '{"text": 5}', {"output": Note}, "not a valid Note: Expected `str`, got `int` - at `text`"),
        (lambda _: "Sure!", {"output": Note}, "JSON is malformed"),
        (lambda _: 1 / 0, {}, "ZeroDivisionError"),
        (lambda _: Note("a"), {"when": lambda state: state[5]}, "IndexError"),
    ],
)
def test_an_agent_that_fails_emits_only_an_error(store, agent, options, complaint):
    flow = listing(store)
    flow.agent(agent, on=UserInput, emits=Note, name="writer", **options)
    result = flow.run("go", record=True)
    [_, error] = result.events
    assert (error.type, error.payload.agent, error.caused_by) == ("agent:error", "writer", 0)
    assert complaint in error.payload.error
    assert flow.load().events == result.events


def test_an_agent_that_could_never_emit_its_output_is_refused():
    with pytest.raises(InvalidInput, match="which `emits` leaves out"):
        listing().agent(print, on=UserInput, output=Planned, emits=Note)


class Trip:
    """A planner that looks up a fare. It keeps count of what really ran."""

    def __init__(self, store, url, question="Plan a trip to {}"):
        self.looked_up = []
        self.before_answer = lambda: None

        def fare(city: str, nights: int = 1) -> int:
            """The price of a trip."""
            self.looked_up.append(city)
            return 100 * nights

        self.flow = listing(store)
        self.flow.agent(
            ChatAgent("gpt-test", system="Be brief.", tools=[fare], base_url=f"{url}/v1", api_key="sk-fake-0123456789"),
            on=UserInput,
            prompt=lambda state: question.format(state[0].text),
            output=Planned,
            emits=Planned,
        )
        self.flow.agent(lambda _: Tick(random.randrange(10**9)), on=Planned, emits=Tick, name="dice")


def planner(request):
    last = request.messages[-1]
    if not last.tool_results:
        return Reply(tool_calls=[ToolCall(name="fare", arguments={"city": last.text.split()[-1], "nights": 2})])
    city = request.messages[1].text.split()[-1]
    return Reply(f'```json\n{{"city": "{city}", "price": {last.tool_results[0].content}}}\n```')


def call(flow, how, *arguments, **options):
    return flow.run(*arguments, **options) if how == "run" else asyncio.run(flow.arun(*arguments, **options))


@pytest.mark.parametrize("how", ["run", "arun"])
def test_a_workflow_with_agents_replays_offline_from_its_own_session(store, how):
    with MockProvider(planner) as provider:
        trip = Trip(store, provider.url)
        recorded = call(trip.flow, how, "Oslo", record=True, session_id="s")
    assert (recorded.state[1], trip.looked_up) == (Planned("Oslo", 200), ["Oslo"])
    body = provider.requests[0].body
    assert body["tools"][0]["function"]["parameters"]["required"] == ["city"]
    assert body["response_format"]["json_schema"]["schema"]["required"] == ["city", "price"]
    starts = [e.type for e in store.events("s", types=["*:request", "*:call", "user:*", "trip:*"])]
    assert starts == ["user:input", "llm:request", "tool:call", "llm:request", "trip:planned"]
    assert trip.flow.load("s").events == recorded.events
    said = retape.analyze(store, "s").conversation
    assert (said.user_turns, said.tool_calls, said.http_calls) == (1, 1, 2)

    async def again():
        async with retape.replay("s", store=store):
            return await trip.flow.arun("Oslo")

    if how == "run":
        with retape.replay("s", store=store):
            replayed = trip.flow.run("Oslo", record=True, session_id="s")
    else:
        replayed = asyncio.run(again())
    assert replayed == recorded
    assert (trip.looked_up, store.count()) == (["Oslo"], 1)


def test_a_fork_replaces_a_tools_result_and_loads_as_a_tape(store):
    with MockProvider(planner) as provider:
        trip = Trip(store, provider.url)
        trip.flow.run("Oslo", record=True, session_id="s")
        at = next(store.events("s", types=["tool:call"])).seq
        with retape.fork("s", store=store, at=at, result=7) as fork:
            forked = trip.flow.run("Oslo")
    assert (forked.state[1], trip.looked_up, len(provider.requests)) == (Planned("Oslo", 7), ["Oslo"], 3)
    assert trip.flow.load(fork.id).events == forked.events
    assert trip.flow.load("s").state_at(1)[1] == Planned("Oslo", 200)
    with retape.replay(fork.id, store=store):
        assert trip.flow.run("Oslo").events == forked.events


def test_a_changed_prompt_diverges(store):
    with MockProvider(planner) as provider:
        Trip(store, provider.url).flow.run("Oslo", record=True)
    with pytest.raises(retape.ReplayDiverged, match=r"body\.messages\[1\]\.content"), retape.replay(store=store):
        Trip(store, provider.url, "Book a trip to {}").flow.run("Oslo")


def stepping(store, step, **options):
    flow = Workflow("count", initial_state=0, store=store, **options)
    flow.on(UserInput)(lambda event, state: (state, [Tick(1)]))
    flow.on(Tick)(lambda event, state: (state + event.payload.amount, [step] * (state < 2)))
    return flow


@pytest.mark.parametrize(
    ("step", "options", "code"),
    [
        (Tick(5), {}, "event_payload_mismatch"),
        (Note("x"), {}, "event_type_mismatch"),
        (Tick(1), {"max_events": 2}, "event_missing"),
    ],
)
def test_a_changed_handler_diverges_and_its_fork_holds_the_new_events(store, step, options, code):
    stepping(store, Tick(1)).run("go", record=True, session_id="s")
    changed = stepping(store, step, **options)
    changed.on(Note)(lambda event, state: (state, []))
    with pytest.raises(retape.ReplayDiverged) as caught, retape.replay("s", store=store):
        changed.run("go")
    assert [(found.code, found.seq) for found in caught.value.divergences] == [(code, 2)]
    with retape.fork("s", store=store) as fork:
        result = changed.run("go")
    assert changed.load(fork.id).events == result.events


def test_a_run_that_goes_on_past_its_recording_diverges(store):
    counter(store, goal=3).run("a", record=True)
    with pytest.raises(retape.ReplayDiverged, match="no counter:tick event here"), retape.replay(store=store):
        counter(goal=4).run("a")


def test_a_resumed_agent_repeats_no_call_that_had_finished(store):
    ran, crash = [], [KeyboardInterrupt]

    @retape.tool
    def send(text):
        ran.append(text)
        return text.upper()

    def plain(state):
        ran.append("plain")
        return Tick(1)

    def sender(state):
        first = send("a")
        if crash:
            raise crash.pop()
        return Note(first + send("b"))

    flow = listing(store)
    flow.agent(plain, on=UserInput, emits=Tick)
    flow.agent(sender, on=Tick, emits=Note)
    with pytest.raises(KeyboardInterrupt):
        flow.run("go", record=True, session_id="cut")
    result = flow.resume("cut")
    assert (result.state[1:], ran) == ((Tick(1), Note("AB")), ["plain", "a", "b"])
    assert flow.load(result.session_id).events == result.events
    with retape.replay(result.session_id, store=store):
        assert flow.run("go").events == result.events


def test_events_that_an_agent_left_in_the_queue_survive_a_cancellation(store):
    cancel = threading.Event()
    with MockProvider(planner) as provider:
        trip = Trip(store, provider.url)
        trip.flow.agent(lambda _: cancel.set(), on=UserInput, emits=[], name="canceller")
        cut = trip.flow.run("Oslo", record=True, cancel=cancel)
    assert (cut.stop_reason, [e.payload for e in cut.pending]) == ("cancelled", [Planned("Oslo", 200)])
    assert store.manifest().state == "interrupted"
    result = trip.flow.resume(cut.session_id)
    assert ([type(each) for each in result.state], trip.looked_up) == ([UserInput, Planned, Tick], ["Oslo"])
    assert trip.flow.load(result.session_id).events == result.events


def test_concurrent_runs_inside_one_recording_replay_and_load_apart(store):
    @retape.tool
    async def shout(text):
        await asyncio.sleep(0.01 * len(text))
        return text.upper()

    flow = listing(store)
    flow.agent(shout, on=UserInput, prompt=lambda state: state[0].text, then=Note, emits=Note)

    async def main(block):
        async with block:
            return await asyncio.gather(flow.arun("slow"), flow.arun("x"))

    recorded = asyncio.run(main(retape.record("both", store=store)))
    assert asyncio.run(main(retape.replay("both", store=store))) == recorded
    assert [flow.load("both", run=run).state_at(1)[1] for run in (0, 1)] == [Note("SLOW"), Note("X")]


def test_the_chat_agent_tells_the_model_of_bad_calls_and_retries(monkeypatch):
    monkeypatch.setattr("retape.workflow.chat._BACK_OFF", 0)

    async def halve(number: int):
        return {"half": number / 2}

    calls = [("halve", {"number": "x"}), ("double", {}), ("halve", {"number": 3})]
    script = [Reply("busy", status=429), Reply(tool_calls=[ToolCall("", *each) for each in calls]), Reply("done")]
    with MockProvider([*script, Reply("no such model", status=404)]) as provider:
        agent = ChatAgent("m", tools=[halve], base_url=f"{provider.url}/v1", temperature=0)
        assert agent("go") == "done"
        with pytest.raises(retape.RetapeError, match="answered 404: no such model"):
            agent("go")
    bad, unknown, good = (message["content"] for message in provider.requests[2].body["messages"][2:])
    assert ("Expected `int`" in bad, "no tool double" in unknown, json.loads(good)) == (True, True, {"half": 1.5})
    assert provider.requests[0].body["temperature"] == 0


def test_the_chat_agent_gives_up_on_a_model_that_never_answers():
    with MockProvider(lambda _: Reply(tool_calls=[ToolCall(name="more")])) as provider:
        with pytest.raises(retape.RetapeError, match="after 2 turns"):
            ChatAgent("m", base_url=f"{provider.url}/v1", max_turns=2)("go")
        assert len(provider.requests) == 2


def test_a_program_with_a_workflow_records_and_replays_from_the_command_line(project):
    project.write(
        "agent.py",
        """
        from dataclasses import dataclass
        import retape
        from retape.workflow import ChatAgent, UserInput, Workflow, event

        @event("answer:given")
        @dataclass(frozen=True)
        class Answer:
            text: str

        with Workflow("ask", initial_state="", store=retape.open_store("own.db")) as flow:
            flow.on(UserInput)(lambda event, state: (event.payload.text, []))
            flow.on(Answer)(lambda event, state: (f"{event.payload.text} at {event.timestamp}", []))
            flow.agent(ChatAgent("gpt-test"), on=UserInput, then=Answer, emits=Answer)
            for session_id in ("s1", None):
                result = flow.run("Hello", record=True, session_id=session_id)
                print(result.state, result.session_id, flow.load(result.session_id).step().state)
        """,
    )
    with MockProvider([Reply("Hi"), Reply("Hi again")]) as provider:
        recorded = project.record(env=provider.environ)
    assert recorded.stdout.startswith("Hi at ")
    assert "cannot answer" not in recorded.stderr
    project.same_again(recorded, env=provider.environ)
    assert len(json.loads(project.retape("ls", "--store", "own.db", "--json").stdout)) == 2
    assert "Hi again" in project.retape("show").stdout


def test_a_chat_agent_that_could_not_work_is_refused_when_it_is_made():
    def fare(city: "Unknown"): ...  # noqa: F821

    for options, words in [({"retries": -1}, "retries"), ({"max_turns": 0}, "max_turns"), ({"tools": [fare]}, "fare")]:
        with pytest.raises(InvalidInput, match=words):
            ChatAgent("m", **options)
