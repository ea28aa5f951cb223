"""Builds livemcp and traject from clones of their sources, as `prepare_data` does the rest.

Usage: python -m benchmarks.prepare_agents CLONES OUT
"""

import json
import re
import sys
from pathlib import Path

from benchmarks.prepare_data import DataSet, Json, Source, call, safe, tool, write

LIVEMCP = ("icip-cas+LiveMCPBench", "a928e57d1ee7a25579b9a7036030faffff72d15b")
TRAJECT = ("PengfeiHePower+TRAJECT-Bench", "2723fd890778dbfb6af9e3aa8ee1c22272979468")
DOMAINS = (
    *("Education", "Finance", "Gaming", "Mapping", "Music"),
    *("News_Media", "Travel", "Weather", "eCommerce"),
)
RESULT_CHARS = 600
ADDRESS = re.compile(r"(?<![\\\w])[\w.+-]+@[\w-]+(?:\.[A-Za-z]{2,})+")


def without_addresses(conversations: list[Json]) -> list[Json]:
    cleaned: list[Json] = json.loads(ADDRESS.sub("someone@example.com", json.dumps(conversations)))
    return cleaned


def livemcp(source: Source) -> DataSet:
    """The runs searched and then called through a dispatcher; only the real calls are kept."""
    tools: dict[object, Json] = {}
    for entry in source.json("tools/LiveMCPTool/tools.json"):
        for server, listing in entry["tools"].items():
            for t in listing["tools"]:
                name = safe(f"{server[:24]}__{t['name']}")[:64]
                function = {"name": name, "description": t["description"] or t["name"]}
                function["parameters"] = {"type": "object", **t["inputSchema"]}
                tools[server, t["name"]] = {"type": "function", "function": function}
    conversations = []
    for run in source.json("baseline/output/claude-sonnet-4-20250514_Qwen3-Embedding-0.6B.json"):
        results = {m["tool_call_id"]: m["content"] for m in run["messages"] if m["role"] == "tool"}
        messages: list[Json] = [run["messages"][1]]
        for message in run["messages"][2:]:
            for made in message.get("tool_calls") or []:
                asked = json.loads(made["function"]["arguments"])
                if known := tools.get((asked.get("server_name"), asked.get("tool_name"))):
                    name = known["function"]["name"]
                    call(messages, name, asked.get("params", {}), results[made["id"]])
                    messages[-2]["content"] = message["content"] or None
        messages.append({"role": "assistant", "content": run["response"] or "Done."})
        conversations.append({"id": run["task_id"], "messages": messages})
    return list({t["function"]["name"]: t for t in tools.values()}.values()), without_addresses(
        conversations
    )


def traject(source: Source) -> DataSet:
    tools, conversations = {}, []
    for domain in DOMAINS:
        known = {t["tool name"]: t for t in source.json(f"public_data/tools/{domain}_tool.json")}
        for number, plan in enumerate(
            source.json(f"public_data/sequential/{domain}/traj_query.json")
        ):
            if not all(step["tool name"] in known for step in plan["tool list"]):
                continue
            messages: list[Json] = [{"role": "user", "content": plan["query"]}]
            for step in plan["tool list"]:
                t, name = (
                    known[step["tool name"]],
                    safe(step["tool name"].replace(": ", "__"))[-64:],
                )
                properties = {
                    safe(p["name"]): {"type": "string", "description": p.get("description") or ""}
                    for p in t["required_parameters"] + t["optional_parameters"]
                }
                required = [safe(p["name"]) for p in t["required_parameters"]]
                schema = {"type": "object", "properties": properties, "required": required}
                tools[name] = tool(name, t["tool description"], schema)
                given = [p for p in step.get("required parameters") or [] if isinstance(p, dict)]
                arguments = {safe(p["name"]): str(p.get("value")) for p in given if "name" in p}
                call(
                    messages,
                    name,
                    arguments,
                    str(step.get("executed_output"))[:RESULT_CHARS] or "ok",
                )
            messages.append({"role": "assistant", "content": "Done."})
            # Plans of one template share a split.
            key = f"{domain} {plan.get('sequence_name', number)}".replace("/", " ")
            conversations.append({"id": f"{key}/{number}", "messages": messages})
    return list(tools.values()), without_addresses(conversations)


if __name__ == "__main__":
    clones, out = map(Path, sys.argv[1:])
    write(
        out / "livemcp",
        livemcp(Source(clones, *LIVEMCP)),
        {"train": range(35), "test": range(35, 70)},
    )
    write(
        out / "traject",
        traject(Source(clones, *TRAJECT)),
        {"train": range(70), "test": range(70, 85)},
    )
