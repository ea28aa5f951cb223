"""Bills a Converse request as Claude's prompt cache would, at four characters to a token."""

import hashlib
import json
import time

LOOK_BACK = 20


class PromptCache:
    def __init__(self, clock=time.time, read=0.1, write=1.25, minimum=512, seconds=300):
        self.clock, self.read, self.write = clock, read, write
        self.minimum, self.seconds = minimum, seconds
        self.billed = 0.0
        self._used_at = {}

    def usage(self, model, body):
        """A prefix is stored only at a cache point, and found up to 20 blocks before one."""
        prefixes, points = _prefixes(model, body)
        points = [point for point in points if prefixes[point][1] >= self.minimum]
        now = self.clock()
        near = {i for point in points for i in range(max(point - LOOK_BACK, 0), point + 1)}
        hits = [i for i in near if now - self._used_at.get(prefixes[i][0], -1e9) < self.seconds]
        read = prefixes[max(hits)][1] if hits else 0
        written = prefixes[points[-1]][1] - read if points else 0
        for index in [*points, *sorted(hits)[-1:]]:
            self._used_at[prefixes[index][0]] = now
        plain = prefixes[-1][1] - read - written
        self.billed += plain + self.read * read + self.write * written
        return {
            "inputTokens": plain,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": written,
        }


def _prefixes(model, body):
    """(hash, tokens) up to each block, and which of those end at a cache point."""
    blocks = [*body.get("toolConfig", {}).get("tools", []), *body.get("system", [])]
    blocks += [b | {"role": m["role"]} for m in body["messages"] for b in m["content"]]
    running, size, prefixes, points = hashlib.sha1(model.encode()), 0, [], []
    for block in blocks:
        if "cachePoint" in block:
            points.append(len(prefixes) - 1)
            continue
        text = json.dumps(block, separators=(",", ":"))
        running.update(text.encode())
        size += len(text)
        prefixes.append((running.digest(), size // 4))
    return prefixes, points
