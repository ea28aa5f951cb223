"""What Bedrock's Converse rejects, from its API model, its guide and users' reports."""

import base64
import hashlib
import json
import re

import botocore.session
from botocore.validate import ParamValidator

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


class Rejected(Exception):
    pass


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
    everything = blocks + body.get("system", []) + body.get("toolConfig", {}).get("tools", [])
    require(sum("cachePoint" in entry for entry in everything) <= 4, "at most 4 cache points")
    _check_sampling(model, body.get("inferenceConfig", {}))
    metadata = body.get("requestMetadata", {})
    require(len(metadata) <= 16, "requestMetadata has over 16 pairs")
    texts = [*metadata, *metadata.values()]
    require(all(re.fullmatch(_METADATA, text) for text in texts), "requestMetadata is not valid")
    _check_thinking(body, blocks)


def thinking_signature(body):
    bound = [body.get("system"), body.get("toolConfig", {}).get("tools")]
    return hashlib.sha256(json.dumps(bound).encode()).hexdigest()


def _check_turns(messages):
    roles = [message["role"] for message in messages]
    expected = ["user", "assistant"] * (len(roles) // 2) + ["user"]
    require(roles == expected, "roles must alternate, and start and end with user")
    awaited = []
    for message in messages:
        content = message["content"]
        require(content, "a message's content is empty")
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


def _check_thinking(body, blocks):
    fields = body.get("additionalModelRequestFields", {})
    binding = fields.get("thinking", {}).get("block_binding", {})
    if binding.get("prefix_mismatch_behavior") == "drop_block":
        beta = "thinking-binding-controls-2026-08-01"
        require(beta in fields.get("anthropic_beta", []), "block_binding needs its beta")
        return
    for block in blocks:
        if reasoning := block.get("reasoningContent"):
            signature = reasoning["reasoningText"]["signature"]
            require(signature == thinking_signature(body), "bound to a different conversation")
