"""Usage: provider.py NAME COMMAND...  Runs a command beside the mock provider, scripted for one agent of agents.toml.

This runs in a network of its own, where the providers' real names stand for loopback. An agent that is recorded by
proxy is given no base URL: it finds the mock at those names, behind TLS.
"""

import asyncio
import os
import ssl
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import trustme

from retape.mock import MockProvider, Reply, ToolCall

HOSTS = ("api.openai.com", "api.anthropic.com", "chatgpt.com", "gateway.example.test")
AGENTS = tomllib.loads((Path(__file__).parent / "agents.toml").read_text())


def script(agent):
    def reply(request):
        if "replies" in agent:
            said = sum(message.role == "assistant" for message in request.messages)
            return Reply(agent["replies"][min(said, len(agent["replies"]) - 1)], chunk_delay=0.001)
        results = [result.content for message in request.messages for result in message.tool_results]
        if results or not request.tools:
            return Reply(f"Stock checked. {' '.join(results)}", chunk_delay=0.001)
        return Reply(tool_calls=[ToolCall(name=agent["tool"], arguments=one) for one in agent["arguments"]])

    return reply


async def copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


async def main(agent, command):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*HOSTS).configure_cert(context)

    async def decrypt(reader, writer):
        from_mock, to_mock = await asyncio.open_connection("127.0.0.1", urlsplit(mock.url).port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, to_mock), copy(from_mock, writer))

    with MockProvider(script(agent)) as mock, authority.cert_pem.tempfile() as certificate:
        variables = mock.environ | {"OPENAI_API_BASE": mock.environ["OPENAI_BASE_URL"]}
        if agent.get("proxy"):
            variables = {name: key for name, key in variables.items() if name.endswith("_KEY")}
            variables["SSL_CERT_FILE"] = certificate
        server = await asyncio.start_server(decrypt, "127.0.0.1", 443, ssl=context)
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | variables)
        await process.wait()
        server.close()
        return process.returncode


if __name__ == "__main__":
    sys.exit(asyncio.run(main(AGENTS[sys.argv[1]], sys.argv[2:])))
