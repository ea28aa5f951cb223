"""A named key carries its name, so that a request can be attributed with no look-up."""

import re

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
DEFAULT_NAME = "default"
_KEY = re.compile(rf"tm1\.({NAME.pattern})\.[\w-]{{32,}}")


def named_key(name: str, secret: str) -> str:
    return f"tm1.{name}.{secret}"


def key_name(key: str) -> str:
    return found[1] if (found := _KEY.fullmatch(key)) else DEFAULT_NAME
