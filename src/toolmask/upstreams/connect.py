"""Makes the upstream that an option names."""

from dataclasses import dataclass

from toolmask.core.model import ModelCall, Upstream, Usage
from toolmask.formats.openai import reply_message
from toolmask.upstreams.bedrock import Bedrock
from toolmask.upstreams.openai_compatible import OpenAICompatible
from toolmask.upstreams.replies import understood

_MOST_OUTPUT_TOKENS = 2048


def connect(upstream: str, key: str | None = None) -> Upstream:
    return Bedrock() if upstream == "bedrock" else OpenAICompatible(upstream, key)


@dataclass(frozen=True, slots=True)
class UpstreamTextModel:
    upstream: Upstream
    model: str

    def __call__(self, prompt: str) -> tuple[str, Usage]:
        messages = [{"role": "user", "content": prompt}]
        body = {"model": self.model, "messages": messages, "max_tokens": _MOST_OUTPUT_TOKENS}
        reply = self.upstream.complete(ModelCall("openai", self.model, body))
        with understood():
            usage = reply.get("usage") or {}
            billed = Usage(usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0))
            return reply_message(reply).get("content") or "", billed
