"""What Bedrock's Converse rejects, from its API model, its guide and users' reports."""

import base64
import re
from itertools import pairwise

import botocore.session
from botocore.validate import ParamValidator

from tests.support.thinking import BINDING, Rejected, Thoughts

_SHAPE = (
    botocore.session.get_session()
    .get_service_model("bedrock-runtime")
    .operation_model("Converse")
    .input_shape
)
_NAME = r"[a-zA-Z0-9_-]{1,64}"
_CALL_ID = r"[a-zA-Z0-9_.:-]{1,64}"
_PROPERTY = r"[a-zA-Z0-9_.-]{1,64}"
_METADATA = r"[a-zA-Z0-9\s:_@$#=/+,-.]{0,256}"


def require(condition, message):
    if not condition:
        raise Rejected(message)


def check_request(model, body):
    report = ParamValidator().validate(body | {"modelId": model}, _SHAPE)
    require(not report.has_errors(), report.generate_report())
    messages = body.get("messages", [])
    _check_turns(messages)
    blocks = [block for message in messages for block in message["content"]]
    for block in blocks + body.get("system", []):
        _check_block(block)
    if "toolConfig" in body:
        _check_tools(model, body["toolConfig"])
    else:
        history = any("toolUse" in block or "toolResult" in block for block in blocks)
        require(not history, "toolConfig must be defined when using toolUse and toolResult blocks")
    _check_cache_points(model, body)
    for message in messages if re.search("llama|mistral", model) else []:
        kinds = {"toolResult" in block for block in message["content"]}
        require(len(kinds) == 1, "text and tool results cannot be in the same turn")
    _check_sampling(model, body.get("inferenceConfig", {}))
    metadata = body.get("requestMetadata", {})
    require(len(metadata) <= 16, "requestMetadata has over 16 pairs")
    texts = [*metadata, *metadata.values()]
    require(all(re.fullmatch(_METADATA, text) for text in texts), "requestMetadata is not valid")
    _check_thinking(model, body)


def thoughts(model, body):
    head = [*body.get("toolConfig", {}).get("tools", []), *body.get("system", [])]
    blocks = []
    for block in (block for message in body["messages"] for block in message["content"]):
        if thought := block.get("reasoningContent", {}).get("reasoningText"):
            signature = thought.get("signature", ":" if "claude" in model else "")
            blocks.append({"type": "thinking", "thinking": thought["text"], "signature": signature})
        elif "cachePoint" not in block:
            blocks.append(block)
    return Thoughts(model, [entry for entry in head if "cachePoint" not in entry], blocks)


def _check_turns(messages):
    roles = [message["role"] for message in messages]
    expected = ["user", "assistant"] * (len(roles) // 2) + ["user"]
    require(roles == expected, "roles must alternate, and start and end with user")
    awaited = []
    for message in messages:
        content = message["content"]
        require(content, "a message's content is empty")
        kinds = {kind for block in content for kind in block}
        require("document" not in kinds or "text" in kinds, "a document needs a text block")
        results = [block["toolResult"]["toolUseId"] for block in content if "toolResult" in block]
        require(sorted(results) == sorted(awaited), "expected a toolResult for each toolUse")
        require(all("toolResult" in b for b in content[: len(results)]), "results must come first")
        awaited = [block["toolUse"]["toolUseId"] for block in content if "toolUse" in block]


def _check_block(block):
    if "text" in block:
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    if "json" in block:
        _check_keys(block["json"])
    if "image" in block:
        data = base64.b64decode(block["image"]["source"]["bytes"])
        require(data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")), "not an image")
    if use := block.get("toolUse"):
        require(re.fullmatch(_NAME, use["name"]), "toolUse.name is not valid")
        require(re.fullmatch(_CALL_ID, use["toolUseId"]), "toolUseId is not valid")
        require(isinstance(use["input"], dict), "toolUse.input must be an object")
        _check_keys(use["input"])
    if result := block.get("toolResult"):
        require(result["content"] or result.get("status") != "error", "an error needs content")
        for part in result["content"]:
            _check_block(part)


def _check_keys(value):
    if isinstance(value, dict):
        require(all(key.strip() for key in value), "a JSON key is blank")
        value = list(value.values())
    for child in value if isinstance(value, list) else []:
        _check_keys(child)


def _check_tools(model, config):
    require("cachePoint" not in config["tools"][0], "nothing to cache before the cache point")
    specs = [tool["toolSpec"] for tool in config["tools"] if "toolSpec" in tool]
    names = [spec["name"] for spec in specs]
    require(len(set(names)) == len(names), "tool names must be unique")
    for spec in specs:
        schema = spec["inputSchema"]["json"]
        require(re.fullmatch(_NAME, spec["name"]), "toolSpec.name is not valid")
        require(schema.get("type") == "object", "inputSchema.json.type must be object")
        if "claude" in model:
            require(not {"oneOf", "anyOf", "allOf"} & set(schema), "a combinator at the top level")
            keys = schema.get("properties", {})
            require(all(re.fullmatch(_PROPERTY, key) for key in keys), "a property key is invalid")
            require("strict" not in spec, "strict is not supported")
        if re.search(r"nova-(micro|lite|pro)", model):
            require(set(schema) <= {"type", "properties", "required"}, "a schema field is invalid")
    choice = config.get("toolChoice", {"auto": {}})
    if "tool" in choice:
        require(choice["tool"]["name"] in names, "toolChoice names a tool that is not offered")
    only_auto = re.search(r"sonnet-5-[56]|llama", model)
    require("auto" in choice or not only_auto, "this model does not support that toolChoice")


def _check_sampling(model, config):
    for name in ("temperature", "topP"):
        require(0 <= config.get(name, 1) <= 1, f"{name} must be between 0 and 1")
        fixed = re.search(r"claude-[a-z]+-5", model)
        require(config.get(name, 1) == 1 or not fixed, f"{name} is deprecated for this model")


def _check_thinking(model, body):
    fields = body.get("additionalModelRequestFields", {})
    binding = fields.get("thinking", {}).get("block_binding", {})
    drops = binding.get("prefix_mismatch_behavior") == "drop_block"
    is_alone = fields.get("thinking", {}).get("type") == "between_tools"
    require(not (binding and is_alone), "between_tools takes no other field")
    beta = "thinking-binding-controls-2026-08-01"
    require(not drops or beta in fields.get("anthropic_beta", []), "block_binding needs its beta")
    require(not drops or re.search(BINDING, model), "block_binding: extra inputs are not permitted")
    for message in body["messages"]:
        thinks = any("reasoningContent" in block for block in message["content"])
        require(not thinks or "reasoningContent" in message["content"][0], "thinking comes first")
    require(drops or not thoughts(model, body).stale, "bound to a different conversation")


def _check_cache_points(model, body):
    tools = body.get("toolConfig", {}).get("tools", [])
    groups = [tools, body.get("system", []), *(m["content"] for m in body["messages"])]
    points = [entry["cachePoint"] for group in groups for entry in group if "cachePoint" in entry]
    require(len(points) <= 4, "at most 4 cache points")
    require(
        not points or re.search("claude|nova|ergo", model), "this model does not support caching"
    )
    plain = body.get("system", []).count({"cachePoint": {"type": "default"}})
    require("ergo" not in model or plain == len(points), "a cache point may be in system alone")
    lives = [point.get("ttl", "5m") for point in points]
    require(lives == sorted(lives), "a 1h cache point must not follow a 5m one")
    for before, entry in (pair for group in groups for pair in pairwise(group)):
        require(
            "cachePoint" not in entry or "document" not in before, "content.type: Field required"
        )
    for group in groups if "nova" in model else []:
        kinds = {kind for entry in group for kind in entry}
        beside = kinds & {"toolSpec", "toolUse", "toolResult"}
        require("cachePoint" not in kinds or not beside, "no cache point beside tools")
