"""The example catalog in each format, and short ways to write messages."""

import json
from functools import reduce
from operator import getitem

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


def example_of(schema, root=None):
    """A small value that fits a schema of the usual kind."""
    root = root or schema
    if reference := schema.get("$ref"):
        return example_of(reduce(getitem, reference.split("/")[1:], root), root)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return example_of(schema | {"anyOf": None, "oneOf": None, "allOf": None} | options[0], root)
    if "const" in schema or schema.get("enum"):
        return schema["const"] if "const" in schema else schema["enum"][0]
    kind, known = schema.get("type", "object"), schema.get("properties") or {}
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {key: example_of(known.get(key, {}), root) for key in schema.get("required") or ()}
    if kind == "array":
        return [example_of(schema.get("items", {}), root) for _ in range(schema.get("minItems", 0))]
    number, text = schema.get("minimum", 1), "x" * max(schema.get("minLength", 1), 1)
    return {"string": text, "boolean": True, "null": None}.get(kind, number)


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
