"""Keeps a step for training, if the operator has asked for that. It holds the caller's text."""

import logging
from collections.abc import Callable

from toolmask.core.json_data import Json
from toolmask.core.logged import CAPTURE_FORMAT
from toolmask.core.store import Step
from toolmask.gateway.exchange import Exchange
from toolmask.gateway.threads import Threads

_log = logging.getLogger("toolmask")
_WAIT_SECONDS = 1.0
_THREADS = 32
_KEPT_FIELDS = ("system", "messages", "tools", "toolConfig")


class Capture:
    def __init__(self, write: Callable[[Json], None]) -> None:
        self._write = write
        self._threads = Threads(_THREADS, "capture")

    async def add(self, exchange: Exchange, step: Step, text: str) -> None:
        body = exchange.request.call.body
        functions = [{"name": call.name, "arguments": call.arguments} for call in exchange.calls]
        calls = [{"type": "function", "function": function} for function in functions]
        captured = {
            "toolmask_capture": CAPTURE_FORMAT,
            **{name: getattr(step, name) for name in ("sent_at", "model", "artifact", "reason")},
            "shown": step.shown,
            "masked": step.masked,
            "request": {name: body[name] for name in _KEPT_FIELDS if name in body},
            "response": {"role": "assistant", "content": text, "tool_calls": calls},
        }
        try:
            await self._threads.run(lambda: self._write(captured), _WAIT_SECONDS)
        except Exception as error:
            exchange.record.capture_error = type(error).__name__
            _log.error("a step was not captured: %s", str(error) or type(error).__name__)
