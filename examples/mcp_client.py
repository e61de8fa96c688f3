"""The official MCP client, making calls in parallel. It starts mcp_server.py, unless it is given a server's URL."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

LOCAL = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))])


async def hold(client, city):
    result = await client.call_tool("hold_room", {"city": city})
    print(result.content[0].text)


async def main(server):
    async with Client(server) as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        await asyncio.gather(hold(client, "Lisbon"), hold(client, "Porto"))


asyncio.run(main(sys.argv[1] if sys.argv[1:] else LOCAL))
