"""Tool names and call ids that Converse accepts."""

import hashlib
import re

_VALID = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}")


def alias(name: str) -> str:
    """A valid name as it is. Any other gets a hash, so aliases are stable and do not collide."""
    if _VALID.fullmatch(name):
        return name
    readable = re.sub(r"[^a-zA-Z0-9_-]", "_", name if re.match("[a-zA-Z]", name) else f"t{name}")
    return f"{readable[:51]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"
