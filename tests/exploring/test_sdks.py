"""Bugs planted in agents on the real SDKs are found, and their repaired twins pass every kind of trial.

Each agent charges a card in Lisbon and one in Porto, in parallel, and then gives a streamed summary.
"""

import asyncio
import json
import operator
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypedDict

import pytest
import tenacity

import retape
from retape.mock import MockProvider, Reply, ToolCall

pytestmark = pytest.mark.filterwarnings("ignore::retape.RetapeWarning")

TASK = "Book Lisbon and Porto."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
retrying = tenacity.retry(stop=tenacity.stop_after_attempt(3), wait=tenacity.wait_exponential_jitter(10), reraise=True)


def model(request):
    if request.tools and not any(message.tool_results for message in request.messages):
        return Reply(tool_calls=[ToolCall(name="book", arguments={"city": city}) for city in ("Lisbon", "Porto")])
    return Reply("Both rooms are booked, and both cards are charged. Have a good trip to Portugal.")


@pytest.fixture(scope="module")
def provider():
    with MockProvider(model) as server:
        yield server


@retape.tool
def charge_card(city):
    time.sleep(0.06 * (city == "Porto"))
    return f"paid in {city}"


class Shop:
    """What the agents have in common. `bug` is the one that is planted, if any."""

    def __init__(self, bug):
        self.bug, self.receipts, self.text = bug, [], ""
        # The bug is that the whole agent is retried, and not the call that failed.
        self.retries = 0 if bug == "repeated" else 2

        def book(city: str) -> str:
            """Book a room."""
            self.receipts.append(receipt := retrying(charge_card)(city))
            return receipt

        self.book = book

    def whole(self, run):
        return retrying(run) if self.bug == "repeated" else run

    def begin_summary(self):
        if self.bug != "cut":
            self.text = ""

    def report(self):
        print(self.receipts if self.bug == "order" else sorted(self.receipts), self.text)


def on_openai(shop, url):
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="any", max_retries=shop.retries)
    create, tools = partial(client.chat.completions.create, model="m"), [{"name": "book", "parameters": SCHEMA}]

    def run():
        messages = [{"role": "user", "content": TASK}]
        reply = create(messages=messages, tools=[{"type": "function", "function": tools[0]}]).choices[0].message
        with ThreadPoolExecutor() as pool:
            results = pool.map(lambda call: shop.book(**json.loads(call.function.arguments)), reply.tool_calls)
        pairs = zip(reply.tool_calls, results, strict=True)
        create(messages=[*messages, reply, *({"role": "tool", "tool_call_id": c.id, "content": r} for c, r in pairs)])

    @retrying
    def summarise():
        shop.begin_summary()
        for chunk in create(messages=[{"role": "user", "content": "Sum up."}], stream=True):
            shop.text += "".join(choice.delta.content or "" for choice in chunk.choices)

    with client:
        shop.whole(run)()
        summarise()


async def on_anthropic(shop, url):
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(base_url=url, api_key="any", max_retries=shop.retries)
    options = {"model": "m", "max_tokens": 100}

    async def use(call):
        return {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": await asyncio.to_thread(shop.book, **call.input),
        }

    async def run():
        messages, tools = [{"role": "user", "content": TASK}], [{"name": "book", "input_schema": SCHEMA}]
        reply = await client.messages.create(messages=messages, tools=tools, **options)
        results = await asyncio.gather(*map(use, reply.content))
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
        await client.messages.create(messages=messages, tools=tools, **options)

    @retrying
    async def summarise():
        shop.begin_summary()
        async with client.messages.stream(messages=[{"role": "user", "content": "Sum up."}], **options) as stream:
            async for text in stream.text_stream:
                shop.text += text

    async with client:
        await shop.whole(run)()
        await summarise()


async def on_the_agents_sdk(shop, url):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=shop.retries)
    agent = partial(Agent, name="Concierge", model=OpenAIResponsesModel("m", client))

    async def run():
        await Runner.run(agent(tools=[function_tool(shop.book)]), TASK)

    @retrying
    async def summarise():
        shop.begin_summary()
        async for event in Runner.run_streamed(agent(), "Sum up.").stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                shop.text += event.data.delta

    async with client:
        await shop.whole(run)()
        await summarise()


async def on_pydantic_ai(shop, url):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=shop.retries)
    agent = partial(Agent, OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)))

    async def run():
        await agent(tools=[shop.book]).run(TASK)

    @retrying
    async def summarise():
        shop.begin_summary()
        async with agent().run_stream("Sum up.") as stream:
            async for text in stream.stream_text(delta=True, debounce_by=None):
                shop.text += text

    async with client:
        await shop.whole(run)()
        await summarise()


def on_langgraph(shop, url):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import RetryPolicy

    class State(TypedDict):
        messages: Annotated[list, operator.add]

    chat = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="any", max_retries=0)
    policy = RetryPolicy(max_attempts=1 + shop.retries, retry_on=Exception)
    builder = StateGraph(State)
    with_tools = chat.bind_tools([shop.book])
    builder.add_node("model", lambda state: {"messages": [with_tools.invoke(state["messages"])]}, retry_policy=policy)
    builder.add_node("tools", ToolNode([shop.book]))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")

    def run():
        graph = builder.compile(checkpointer=InMemorySaver())
        graph.invoke({"messages": [("user", TASK)]}, {"configurable": {"thread_id": "1"}})

    @retrying
    def summarise():
        shop.begin_summary()
        for chunk in chat.stream("Sum up."):
            shop.text += chunk.content

    shop.whole(run)()
    summarise()


AGENTS = [on_openai, on_anthropic, on_the_agents_sdk, on_pydantic_ai, on_langgraph]
# What to try, and the finding that each bug has to give.
BUGS = {
    "repeated": ({"faults": ["500"]}, "repeated", "charge_card ran twice after a 500"),
    "cut": ({"faults": ["cut"]}, "different", "the output changed after a cut stream"),
    "order": ({"orders": 2}, "different", "the output depends on which of two calls ends first"),
}


def program(agent, bug):
    def run(url):
        shop = Shop(bug)
        asyncio.run(agent(shop, url)) if asyncio.iscoroutinefunction(agent) else agent(shop, url)
        shop.report()

    return run


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("agent", AGENTS)
def test_a_planted_bug_is_found(explored, provider, agent, bug):
    wanted, outcome, words = BUGS[bug]
    findings = [one for one in explored(program(agent, bug), url=provider.url, **wanted) if one.tried.outcome != "same"]
    assert {one.tried.outcome for one in findings} == {outcome}
    assert all(words in one.summary for one in findings)


@pytest.mark.parametrize("agent", AGENTS)
def test_its_repaired_twin_is_the_same_in_every_trial(explored, provider, agent):
    results = explored(program(agent, None), url=provider.url)
    assert {one.variation.fault for one in results} == {"429", "500", "timeout", "drop", "cut", "raise", None}
    assert [(one.summary, one.detail) for one in results if one.tried.outcome != "same"] == []
