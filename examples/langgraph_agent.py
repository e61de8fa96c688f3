"""A LangGraph agent with a checkpointer, run once whole on threads and once streamed on asyncio."""

import asyncio

from hotels import TASK, hold_room
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model = ChatOpenAI(model="gpt-5-mini").bind_tools([hold_room])

builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([hold_room]))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile(checkpointer=InMemorySaver())


def report(config):
    for message in graph.get_state(config).values["messages"]:
        print(message.type, message.id, message.content)
    for snapshot in graph.get_state_history(config):
        print("checkpoint", snapshot.config["configurable"]["checkpoint_id"], snapshot.created_at)


async def stream(config):
    async for chunk, _ in graph.astream({"messages": [("user", TASK)]}, config, stream_mode="messages"):
        print(chunk.content, end="|", flush=True)
    print()


whole, streamed = ({"configurable": {"thread_id": name}} for name in ("whole", "streamed"))
graph.invoke({"messages": [("user", TASK)]}, whole)
report(whole)
asyncio.run(stream(streamed))
report(streamed)
