"""The Claude Agent SDK, which drives Claude Code through pipes."""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


async def main():
    async for message in query(prompt=sys.argv[1], options=ClaudeAgentOptions(allowed_tools=["Bash"])):
        if isinstance(message, ResultMessage):
            print(message.result, message.session_id, message.duration_ms)


asyncio.run(main())
