"""The example catalog in each format, and short ways to write messages."""

import json

from tests.support.processes import ROOT

TOOLS_FILE = ROOT / "examples/tools.json"
TOOLS = json.loads(TOOLS_FILE.read_bytes())
FUNCTIONS = [tool["function"] for tool in TOOLS]
NAMES = [function["name"] for function in FUNCTIONS]
MCP_TOOLS = [
    {"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]}
    for f in FUNCTIONS
]
CONVERSE_TOOLS = [{"toolSpec": t | {"inputSchema": {"json": t["inputSchema"]}}} for t in MCP_TOOLS]

MODEL = "us.anthropic.claude-haiku-5-5"
REFUND = "Find order 48213, refund the payment and send the customer an email about it"
REFUND_PLAN = ["search_orders", "create_refund", "send_email"]
UNRELATED = "set_feature_flag"
MASK = "--policy", "every-step"


def function(name, description="Does something.", **fields):
    return {"type": "function", "function": {"name": name, "description": description, **fields}}


def converse_tool(tool):
    fields = tool["function"]
    spec = {"name": fields["name"], "description": fields["description"]}
    return {
        "toolSpec": spec | {"inputSchema": {"json": fields.get("parameters", {"type": "object"})}}
    }


def messages_tool(tool):
    fields = tool["function"]
    schema = fields.get("parameters", {"type": "object"})
    return {"name": fields["name"], "description": fields["description"], "input_schema": schema}


def responses_tool(tool):
    return {"type": "function", "parameters": {"type": "object"}, "strict": False} | tool[
        "function"
    ]


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def tool_call(name, call_id="call_1", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def exchange(name, result="ok", call_id="call_1", arguments="{}"):
    return [
        assistant(None) | {"tool_calls": [tool_call(name, call_id, arguments)]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def converse_exchange(name, result="ok", call_id="call_1"):
    return [
        assistant([{"toolUse": {"toolUseId": call_id, "name": name, "input": {}}}]),
        user([{"toolResult": {"toolUseId": call_id, "content": [{"text": result}]}}]),
    ]
