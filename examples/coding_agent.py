"""A coding agent that reads, edits and tests the repository in its working folder.

retape record --files -- python /path/to/coding_agent.py "Fix the failing test."
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from openai import OpenAI


def list_files():
    return "\n".join(sorted(str(path) for path in Path().rglob("*.py")))


def read_file(path):
    return Path(path).read_text() if os.path.exists(path) else f"{path} does not exist"


def edit_file(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))
    return "edited"


def run_tests():
    done = subprocess.run([sys.executable, "-B", "-m", "unittest"], capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


TOOLS = {tool.__name__: tool for tool in (list_files, read_file, edit_file, run_tests)}


def schema(tool):
    names = tool.__code__.co_varnames[: tool.__code__.co_argcount]
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {"type": "function", "function": {"name": tool.__name__, "parameters": parameters}}


def main(task):
    client, messages = OpenAI(), [{"role": "user", "content": task}]
    while True:
        completion = client.chat.completions.create(
            model="gpt-5-mini", messages=messages, tools=[schema(tool) for tool in TOOLS.values()]
        )
        reply = completion.choices[0].message
        if not reply.tool_calls:
            print(reply.content)
            return
        messages.append(reply)
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            print(f"{call.function.name}: {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    main(sys.argv[1])
