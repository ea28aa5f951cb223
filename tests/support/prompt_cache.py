"""Bills a prompt as a service's cache would, at four characters to a token."""

import hashlib
import json
import math
import time

LOOK_BACK = 20
_HOUR, _HOUR_WRITE = 3600, 2.0


class PromptCache:
    def __init__(self, clock=time.time, read=0.1, write=1.25, minimum=512, seconds=300):
        self.clock, self.read, self.write = clock, read, write
        self.minimum, self.seconds = minimum, seconds
        self.billed, self.maximum = 0.0, math.inf
        self._entries = {}

    def usage(self, model, body):
        return self.bill(model, converse_prompt(body))

    def bill(self, model, prompt):
        """A prefix is stored only at a cache point, and found up to 20 blocks before one.

        `prompt` has each block, with the life of its cache point if it has one.
        """
        running, size, prefixes = hashlib.sha1(model.encode()), 0, []
        for block, _ in prompt:
            text = json.dumps(block, separators=(",", ":"), sort_keys=True)
            running.update(text.encode())
            size += len(text)
            prefixes.append((running.digest(), min(size // 4, self.maximum)))
        points = [
            i for i, (_, life) in enumerate(prompt) if life and prefixes[i][1] >= self.minimum
        ]
        now = self.clock()
        near = {i for point in points for i in range(max(point - LOOK_BACK, 0), point + 1)}
        hit = max(
            (i for i in near if now < self._entries.get(prefixes[i][0], (0, 0))[0]), default=None
        )
        read = cached = 0 if hit is None else prefixes[hit][1]
        if hit is not None:
            self._keep(prefixes[hit][0], self._entries[prefixes[hit][0]][1])
        for index in points:
            key, tokens = prefixes[index]
            is_long = prompt[index][1] == "1h"
            self._keep(key, _HOUR if is_long else self.seconds)
            self.billed += max(tokens - cached, 0) * (_HOUR_WRITE if is_long else self.write)
            cached = max(tokens, cached)
        plain = size // 4 - cached
        self.billed += plain + self.read * read
        return {
            "inputTokens": plain,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": cached - read,
        }

    def _keep(self, key, seconds):
        self._entries[key] = self.clock() + seconds, seconds


def converse_prompt(body):
    blocks = [*body.get("toolConfig", {}).get("tools", []), *body.get("system", [])]
    blocks += [b | {"role": m["role"]} for m in body["messages"] for b in m["content"]]
    prompt = []
    for block in blocks:
        if "cachePoint" in block:
            prompt[-1] = prompt[-1][0], block["cachePoint"].get("ttl", "5m")
        else:
            prompt.append((block, None))
    return prompt


def automatic(blocks):
    """OpenAI caches at every item."""
    return [(block, "5m") for block in blocks]
