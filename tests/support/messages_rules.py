"""What Anthropic's Messages API and Bedrock's InvokeModel reject, and the prompt they make."""

import re
from itertools import groupby, pairwise, takewhile

from tests.support.converse_rules import require
from tests.support.thinking import BINDING, Thoughts

ADDITION_BETA = "mid-conversation-tool-changes-2026-07-01"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
SEARCH_BETA = "tool-search-tool-2025-10-19"
BEDROCK_BETAS = (ADDITION_BETA, BINDING_BETA, SEARCH_BETA, "interleaved-thinking-2025-05-14")
MODELS = r"claude-(\d-(\d-)?)?(haiku|sonnet|opus|fable|mythos)"
_ADDING = r"opus-(4-8|5)|(sonnet|haiku)-5-[5-9]|fable|mythos"
_FIELDS = {
    *("max_tokens", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
    *("temperature", "top_p", "top_k", "stop_sequences", "metadata", "context_management"),
}
_API_FIELDS = {
    *("model", "stream", "cache_control", "compaction", "container", "mcp_servers", "service_tier")
}
_THINKING = ("thinking", "redacted_thinking")


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def check_request(model, body, betas, on_bedrock, has_unique_ids=True):
    own = {"anthropic_version", "anthropic_beta"} if on_bedrock else _API_FIELDS
    for name in body.keys() - _FIELDS - own:
        require(False, f"{name}: Extra inputs are not permitted")
    require("anthropic_version" in body or not on_bedrock, "anthropic_version: Field required")
    require(body.get("max_tokens"), "max_tokens: Field required")
    _check_tools(body, betas, on_bedrock)
    _check_messages(model, body, betas, has_unique_ids)
    _check_cache_points(body)
    _check_thinking(model, body, betas)


def _check_tools(body, betas, on_bedrock):
    tools = body.get("tools", [])
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique")
    deferred = [tool for tool in tools if tool.get("defer_loading")]
    require(len(deferred) < len(tools) or not tools, "At least one tool must not be deferred")
    require(
        not any("cache_control" in tool for tool in deferred), "a deferred tool has cache_control"
    )
    require(not (deferred and on_bedrock) or SEARCH_BETA in betas, "defer_loading: Extra inputs")
    for tool in (tool for tool in tools if tool.get("type", "custom") == "custom"):
        schema = tool["input_schema"]
        require(re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]), "a tool's name is not valid")
        require(schema.get("type") == "object", "input_schema.type: Input should be 'object'")
        require(not {"oneOf", "anyOf", "allOf"} & set(schema), "a combinator at the top level")
        keys = schema.get("properties", {})
        require(all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in keys), "a key is invalid")
    choice = body.get("tool_choice", {"type": "auto"})
    require(choice["type"] in ("auto", "none") or tools, "tool_choice needs tools")
    if choice["type"] == "tool":
        shown = [tool["name"] for tool in visible_tools(body)]
        require(choice["name"] in shown, f"Tool '{choice['name']}' not found in provided tools")


def turns_of(body):
    """Messages of one role in a row are one turn."""
    return [
        (role, [block for message in alike for block in blocks_of(message["content"])])
        for role, alike in groupby(body["messages"], lambda message: message["role"])
    ]


def _check_messages(model, body, betas, has_unique_ids):
    turns, names = turns_of(body), {tool["name"] for tool in body.get("tools", [])}
    require(turns and turns[0][0] != "system", "messages: the first must not be a system message")
    require(all(message["content"] for message in body["messages"]), "a message's content is empty")
    for (before, _), (role, _) in pairwise(turns):
        require(role != "system" or before == "user", "a system message must follow a user message")
        require(
            before != "system" or role == "assistant",
            "a system message must come last, or before the assistant's",
        )
    for message in body["messages"]:
        is_marked = any("cache_control" in block for block in blocks_of(message["content"]))
        require(not (is_marked and _is_reminder(message)), "cache_control is not for clear_at")
    later = [block for _, blocks in turns for block in blocks][1:]
    require(
        not any(block["type"] == "compaction" and block.get("signature") for block in later),
        "compaction_block_misplaced",
    )
    awaited, ids = [], []
    for role, blocks in turns:
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(awaited), "each tool_use needs its tool_result next")
        require(
            all(b["type"] == "tool_result" for b in blocks[: len(results)]),
            "results must come first",
        )
        ids += (awaited := [block["id"] for block in blocks if block["type"] == "tool_use"])
        for block in blocks:
            _check_block(block, names)
            if block["type"] == "tool_addition":
                require(role == "system", "tool_addition belongs in a system message")
                require(
                    re.search(_ADDING, model),
                    "tool_addition/tool_removal is not supported on this model",
                )
                require(ADDITION_BETA in betas, "tool_addition needs its beta")
    require(not awaited, "each tool_use needs its tool_result next")
    require(len(set(ids)) == len(ids) or not has_unique_ids, "tool_use ids must be unique")
    for block in blocks_of(body.get("system")):
        _check_block(block, names)


def _is_reminder(message):
    return message.get("clear_at") == "next_user_message"


def reminders(body):
    """The system messages that last for one turn, and that the model still sees."""
    since = takewhile(lambda message: message["role"] != "user", reversed(body["messages"]))
    return [message["content"] for message in since if _is_reminder(message)]


def _check_block(block, names):
    inner = blocks_of(block.get("content")) if block["type"] == "tool_result" else []
    kinds = {part["type"] == "tool_reference" for part in inner}
    require(len(kinds) < 2, "tool_reference blocks cannot be mixed with other content")
    require(set(_referred(block)) <= names, "tool_reference_unresolved")
    if block["type"] == "text":
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    if block["type"] == "tool_use":
        require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id is not valid")
        require(isinstance(block["input"], dict), "tool_use.input must be an object")
    if block["type"] == "image" and block["source"]["type"] == "base64":
        require(
            re.fullmatch("image/(png|jpeg|gif|webp)", block["source"]["media_type"]), "not an image"
        )
    for part in inner if isinstance(block.get("content"), list) else []:
        _check_block(part, names)


def _referred(block):
    if block["type"] == "tool_addition":
        return [block["tool"]["name"]]
    inner = blocks_of(block.get("content")) if block["type"] == "tool_result" else []
    return [part["tool_name"] for part in inner if part["type"] == "tool_reference"]


def visible_tools(body):
    referred = {
        name for _, blocks in turns_of(body) for block in blocks for name in _referred(block)
    }
    return [t for t in body.get("tools", []) if not t.get("defer_loading") or t["name"] in referred]


def prompt(body, honours_deferral=True):
    """(content, the life of its cache point if it has one) for each block that the model reads.

    A deferred tool is no part of it until something refers to it.
    """
    tools = {tool["name"]: tool for tool in body.get("tools", [])}
    blocks = [
        tool for tool in tools.values() if not (tool.get("defer_loading") and honours_deferral)
    ]
    blocks += blocks_of(body.get("system"))
    for role, content in turns_of(body):
        for block in content:
            loaded = [tools[name] for name in _referred(block)] if honours_deferral else []
            blocks.append(block | {"role": role} | ({"loaded": loaded} if loaded else {}))
    if body.get("cache_control"):
        blocks[-1] = {"cache_control": body["cache_control"]} | blocks[-1]
    # Clients may or may not send back these, and they are not part of what was said.
    unread = ("cache_control", "caller", "citations")
    return [
        ({k: v for k, v in block.items() if k not in unread and v is not None}, _life(block))
        for block in blocks
    ]


def _life(block):
    return block["cache_control"].get("ttl", "5m") if block.get("cache_control") else None


def _check_cache_points(body):
    blocks = prompt({name: value for name, value in body.items() if name != "cache_control"})
    lives = [life for _, life in blocks if life]
    lives += [_life(body)] if body.get("cache_control") and not blocks[-1][1] else []
    require(len(lives) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    require(
        lives == sorted(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' one"
    )
    require(
        not any(life and b.get("type") in _THINKING for b, life in blocks),
        "thinking cannot be cached",
    )


def _check_thinking(model, body, betas):
    thinking, choice = body.get("thinking", {}), body.get("tool_choice", {}).get("type", "auto")
    is_on = thinking.get("type") in ("enabled", "adaptive")
    if "block_binding" in thinking:
        require(
            is_on and BINDING_BETA in betas and re.search(BINDING, model),
            "block_binding: Extra inputs",
        )
    if thinking.get("type") == "enabled":
        require(
            1024 <= thinking["budget_tokens"] < body["max_tokens"],
            "max_tokens must be over the budget",
        )
        require(
            choice in ("auto", "none"),
            "Thinking may not be enabled when tool_choice forces tool use",
        )
        _check_loop_opens_with_thinking(body)
    only_auto = re.search(r"(sonnet|opus)-5-[56]", model)
    require(
        choice in ("auto", "none") or not only_auto, "this model does not support that tool_choice"
    )
    for name in ("temperature", "top_p") if is_on or re.search(r"claude-[a-z]+-5", model) else ():
        require(body.get(name, 1) == 1, f"{name} cannot be set here")
    effort = body.get("output_config", {}).get("effort")
    require(
        effort != "xhigh" or "4-6" not in model, "This model does not support effort level 'xhigh'"
    )


def _check_loop_opens_with_thinking(body):
    opening = None
    for role, blocks in turns_of(body):
        if role == "user" and blocks[0]["type"] != "tool_result":
            opening = None
        elif role == "assistant":
            opening = opening or blocks[0]["type"]
    require(
        opening in (None, *_THINKING), "the final assistant turn must start with a thinking block"
    )


def thoughts(model, body):
    blocks = [block for block, _ in prompt(body)]
    head = [block for block in blocks if "role" not in block]
    found = Thoughts(model, head, blocks[len(head) :])
    binding = body.get("thinking", {}).get("block_binding", {})
    drops = binding.get("prefix_mismatch_behavior") == "drop_block"
    require(drops or not found.stale, "a thinking block is bound to a different conversation")
    return found
