"""Lets a Converse request through although its reasoning was signed for another prompt."""

from toolmask.core.json_data import Json
from toolmask.core.shapes import optional
from toolmask.formats import converse

MISMATCH = "bound to a different conversation"
_BETA = "thinking-binding-controls-2026-08-01"
_DROP = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def dropping_stale_thinking(body: Json) -> Json:
    where = "additionalModelRequestFields"
    fields = optional(body.get(where), dict, where)
    thinking = optional(fields.get("thinking"), dict, f"{where}.thinking")
    if thinking.get("type") == "disabled" or (not thinking and converse.forces_call(body)):
        # The setting belongs to thinking, which this request does not do.
        return body | {"messages": [_without_reasoning(message) for message in body["messages"]]}
    betas = optional(fields.get("anthropic_beta"), list, f"{where}.anthropic_beta")
    changed = {
        "anthropic_beta": betas if _BETA in betas else [*betas, _BETA],
        "thinking": (thinking or {"type": "adaptive"}) | _DROP,
    }
    return body | {where: fields | changed}


def _without_reasoning(message: Json) -> Json:
    kept = [block for block in message["content"] if "reasoningContent" not in block]
    return message | {"content": kept or [{"text": "(empty)"}]}
