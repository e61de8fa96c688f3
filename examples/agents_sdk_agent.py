"""An agent on the OpenAI Agents SDK, run once whole and once streamed."""

import asyncio

from agents import Agent, Runner, function_tool, gen_trace_id, trace
from hotels import TASK, hold_room

agent = Agent(
    name="Concierge", instructions="You book hotels.", model="gpt-6.1-terra", tools=[function_tool(hold_room)]
)


def report(result):
    for item in result.to_input_list():
        print(item.get("type", "message"), item.get("id") or item.get("call_id", ""))
    print(result.final_output)


async def main():
    trace_id = gen_trace_id()
    print(trace_id)
    with trace("Hold rooms", trace_id=trace_id):
        report(await Runner.run(agent, TASK))

        result = Runner.run_streamed(agent, TASK)
        async for event in result.stream_events():
            if event.type == "run_item_stream_event":
                print(event.name)
        report(result)


asyncio.run(main())
