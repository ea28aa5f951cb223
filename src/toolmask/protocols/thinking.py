"""Claude's own fields for thinking, which Converse carries unread."""

from dataclasses import replace
from typing import Any

from toolmask.core.demands import Thinking
from toolmask.core.json_data import Json, filled
from toolmask.core.messages import Request
from toolmask.core.shapes import given, number

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DROP = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_MODES: dict[object, Any] = {"enabled": "on", "adaptive": "on", "disabled": "off"}


def with_thinking(request: Request, fields: Json) -> Request:
    """`between_tools` is the least that Sonnet 5.5 can think, and has no equal elsewhere."""
    thinking = given(fields, "thinking", dict)
    kind = given(thinking, "type", str, "thinking")
    mode: Any = "off" if kind == "between_tools" else _MODES.get(kind, "default")
    return replace(
        request, thinking=mode, budget=number(thinking, "budget_tokens"), claude_thinking=thinking
    )


def asked_thinking(fields: Json) -> Thinking:
    kinds: dict[object, Thinking] = {None: "default", "disabled": "off", "enabled": "budget"}
    return kinds.get(given(given(fields, "thinking", dict), "type", str) or None, "on")


def thinking_field(request: Request) -> Json:
    if request.claude_thinking:
        return request.claude_thinking
    if request.thinking != "on":
        return {"type": "disabled"} if request.thinking == "off" else {}
    return {
        "type": "enabled" if request.budget else "adaptive",
        **filled(budget_tokens=request.budget),
    }


def dropping_stale_blocks(fields: Json, forces_call: bool) -> Json | None:
    """Gives the fields that have the service drop stale thinking, if this kind has any."""
    thinking = given(fields, "thinking", dict)
    if thinking.get("type", None if forces_call else "adaptive") not in ("adaptive", "enabled"):
        return None
    betas = given(fields, "anthropic_beta", list)
    return fields | {
        "anthropic_beta": betas if _BINDING_BETA in betas else [*betas, _BINDING_BETA],
        "thinking": (thinking or {"type": "adaptive"}) | _DROP,
    }
