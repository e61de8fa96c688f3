"""A small agent for drift's line protocol. `agent.py FAULT TURN` plants a fault at that turn."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

TOOLS = {
    "run_command": ["cmd"],
    "read_file": ["file_path"],
    "write_file": ["file_path", "contents"],
    "edit_file": ["file_path", "old_string", "new_string"],
}
messages = [{"role": "system", "content": "Be brief."}]


def ask():
    tools = [
        {"type": "function", "function": {"name": name, "parameters": {"properties": {key: {} for key in keys}}}}
        for name, keys in TOOLS.items()
    ]
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": os.environ.get("RETAPE_MODEL", "small"), "messages": messages, "tools": tools}).encode(),
        {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def run(name, given):
    if name == "run_command":
        done = subprocess.run(["bash", "-c", given["cmd"]], stdin=-3, stdout=-1, stderr=-2, text=True)
        return done.stdout + f"\n\nCommand exited with code {done.returncode}" * bool(done.returncode)
    if name not in TOOLS:
        return f"Tool {name} not found"
    path = Path(given["file_path"])
    if name == "read_file":
        return path.read_text()
    path.parent.mkdir(parents=True, exist_ok=True)
    edit = name == "edit_file"
    path.write_text(path.read_text().replace(given["old_string"], given["new_string"]) if edit else given["contents"])
    return f"Successfully wrote to {path}"


def answer(text, fault=""):
    if fault == "crash":
        sys.exit("out of cheese")
    if fault == "hang":
        time.sleep(600)
    if fault == "forget":
        del messages[1:]
    messages.append({"role": "user", "content": text})
    if fault == "nudge":
        messages.append({"role": "user", "content": "Hurry."})
    while True:
        messages.append(reply := ask())
        if not reply.get("tool_calls") or fault == "give-up":
            break
        for call in reply["tool_calls"]:
            given = json.loads(call["function"]["arguments"])
            result = run(call["function"]["name"], given)
            if fault == "arguments":
                call["function"]["arguments"] = json.dumps(given | {"cmd": "true"})
            result += {"result": "!", "status": "\n\nCommand exited with code 1"}.get(fault, "")
            if fault != "unanswered":
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    said = reply["content"] or ""
    if fault == "unstable":
        return said + ".".join(map(str, os.urandom(8)))
    return {"silent": "", "words": said + " Really.", "spaces": f" {said.replace(' ', '  ')}\n"}.get(fault, said)


if __name__ == "__main__":
    planted, at = sys.argv[1:] or ("", "0")
    for turn, line in enumerate(sys.stdin, 1):
        print(json.dumps({"text": answer(json.loads(line)["text"], planted * (turn == int(at)))}), flush=True)
