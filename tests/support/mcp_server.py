"""The example catalog as a real MCP server, on standard input and output."""

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tests.support.samples import MCP_TOOLS


async def list_tools(context, parameters):
    return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in MCP_TOOLS])


async def call_tool(context, parameters):
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=f"{parameters.name} ran")]
    )


async def main():
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
