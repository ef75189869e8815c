"""An MCP server on the official Python SDK, whose one tool adds another."""

import asyncio
import os
from typing import Any

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("garden")


@server.tool()
async def plant(context: Context[Any, Any]) -> str:
    # The client subscribes to changes beside its first requests, and the news takes another connection than the result.
    await asyncio.sleep(1)
    server.add_tool(lambda: "a rose", name="pick")
    await context.notify_tools_changed()
    await asyncio.sleep(1)
    return f"planted in {context.request_context.protocol_version}"


server.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
