"""Makes the upstream that an option names."""

import asyncio
import threading
from dataclasses import replace

from toolmask.core.model import ModelCall, Upstream, Usage
from toolmask.core.replies import understood
from toolmask.formats import openai
from toolmask.models.profiles import ModelProfiles
from toolmask.upstreams.bedrock import Bedrock
from toolmask.upstreams.openai_compatible import OpenAICompatible
from toolmask.upstreams.sagemaker import SageMaker

_MOST_OUTPUT_TOKENS = 2048


def connect(upstream: str, key: str | None = None) -> Upstream:
    service, _, endpoint = upstream.partition(":")
    if service == "sagemaker":
        return SageMaker(endpoint)
    return Bedrock() if service == "bedrock" else OpenAICompatible(upstream, key)


class UpstreamTextModel:
    """For callers that block. The upstream must be its own: connections belong to one loop."""

    def __init__(self, upstream: Upstream, model: str, alias: str | None = None) -> None:
        self._upstream = upstream
        self._call = ModelCall("openai", model, {}, {}, ModelProfiles().of(model), alias=alias)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __call__(self, prompt: str) -> tuple[str, Usage]:
        messages = [{"role": "user", "content": prompt}]
        body = {"model": self._call.model, "messages": messages, "max_tokens": _MOST_OUTPUT_TOKENS}
        asked = self._upstream.complete(replace(self._call, body=body))
        reply = asyncio.run_coroutine_threadsafe(asked, self._loop).result()
        with understood():
            text = openai.reply_message(reply).get("content") or ""
            return text, openai.usage(reply.get("usage") or {})
