"""How Claude signs a thought and checks it, from Anthropic's "Prefix checks on thinking blocks"."""

import hashlib
import json
import re
import secrets

BINDING = r"(haiku|sonnet|opus)-5-[56]|(fable|mythos)-5-[12]"


class Rejected(Exception):
    pass


def _hash(*parts, size=64):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:size]


class Thoughts:
    """What a model makes of the thinking in a prompt. One that no stand-in signed is trusted.

    `head` has the tools and the system prompt, and `blocks` are those of the messages.
    """

    def __init__(self, model, head, blocks):
        self._model = _hash(re.sub(r".*anthropic\.", "", model), size=8)
        self._binds, self._head = re.search(BINDING, model), _hash(head)
        self._prefix, self._previous = self._head, None
        self.read, self.stale = [], 0
        for block in blocks:
            if block.get("type") == "compaction" and ":" in block.get("signature", ""):
                # The summary stands for what it replaced, under the same head.
                head, _, prefix = block["signature"].partition(":")
                self._prefix = prefix if head == self._head else ""
            elif block.get("type") != "thinking":
                self._prefix = _hash(self._prefix, block)
            elif ":" in block["signature"]:
                self._check(block["thinking"], *block["signature"].split(":")[:2])

    def _check(self, text, own, prefix):
        nonce, model, previous, seal = own[:16], own[16:24], own[24:40], own[40:]
        if seal != _hash(nonce, text, size=24):
            raise Rejected("Invalid signature in thinking block")
        if model != self._model:  # Another model's is dropped without a word.
            return
        # The oldest may be left out, but none between two others.
        if self._binds and (prefix != self._prefix or self._previous not in (None, previous)):
            self.stale += 1
        else:
            self.read, self._previous = [*self.read, text], nonce

    def signature(self, text):
        nonce = secrets.token_hex(8)
        own = nonce + self._model + (self._previous or 16 * "0") + _hash(nonce, text, size=24)
        return f"{own}:{self._prefix}"

    def summary(self):
        signature = f"{self._head}:{self._prefix}"
        return {"type": "compaction", "content": "A summary.", "signature": signature}
