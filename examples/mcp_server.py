"""An MCP server with one tool. It speaks on stdio, or over streamable HTTP if it is given a port."""

import sys

from hotels import hold_room
from mcp.server import MCPServer

server = MCPServer("hotels", log_level="WARNING")
server.add_tool(hold_room)

if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
