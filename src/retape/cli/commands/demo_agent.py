"""A small travel agent. It uses only the standard library, and knows nothing of retape."""

import json
import os
import random
import time
import uuid
from datetime import datetime
from urllib.error import URLError
from urllib.request import Request, urlopen


def search_flights(to: str) -> list[dict[str, object]]:
    return [{"flight": flight, "to": to, "price": random.randint(80, 400)} for flight in ("TP101", "FR202", "U2303")]


def book(flight: str) -> str:
    with open("bookings.txt", "a") as file:
        print(flight, file=file)
    return f"{flight} is booked"


def ask(messages: list[object]) -> dict[str, object]:
    body = json.dumps({"model": "demo-model", "messages": messages}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    with urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)) as response:
        message: dict[str, object] = json.load(response)["choices"][0]["message"]
    return message


def plan() -> None:
    print(f"Trip {uuid.uuid4()}, planned at {datetime.now():%H:%M:%S.%f}")
    task = "I have a meeting on Friday. Compare the airlines and book the cheapest flight to Lisbon for me."
    messages: list[object] = [{"role": "user", "content": task}]
    while isinstance(calls := (reply := ask(messages)).get("tool_calls"), list):
        messages.append(reply)
        for call in calls:
            name = call["function"]["name"]
            result = globals()[name](**json.loads(call["function"]["arguments"]))
            print(f"{name}: {result}")
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    print(reply["content"])


if __name__ == "__main__":
    try:
        plan()
    except URLError:
        time.sleep(5)
        plan()
