"""Who may call the server."""

import hmac
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toolmask.core.errors import RequestError, SetupError
from toolmask.core.keys import key_name

_SHORTEST_KEY = 16
_ACCOUNT_HEADERS = ("authorization", "openai-organization", "openai-project")
_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


@dataclass(frozen=True, slots=True)
class Caller:
    key: str
    upstream_credentials: Mapping[str, str]

    __repr__ = object.__repr__  # It holds secrets.

    @property
    def agent(self) -> str:
        return key_name(self.key)


class Access:
    def __init__(self, keys: Sequence[str], host: str, trust_network: bool = False) -> None:
        if not (keys or trust_network or _is_loopback(host)):
            raise SetupError(f"refusing to listen on {host!r} without keys; set TOOLMASK_KEYS")
        if any(len(key) < _SHORTEST_KEY for key in keys):
            raise SetupError(f"each key in TOOLMASK_KEYS needs {_SHORTEST_KEY} characters or more")
        self._keys = [key.encode() for key in keys]

    def admit(self, headers: Mapping[str, str]) -> Caller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else ""
        given = [key for key in (bearer, headers.get("x-api-key", "").strip()) if key]
        if self._keys:
            for key in given:
                if any(hmac.compare_digest(key.encode(), known) for known in self._keys):
                    return Caller(key, {})
            raise RequestError(401, "missing or wrong key; send 'Authorization: Bearer KEY'")
        # Any web page can make a browser post to loopback, and would spend the user's money.
        if "origin" in headers and not _LOOPBACK_ORIGIN.fullmatch(headers["origin"]):
            raise RequestError(403, "requests from web pages need a key; set TOOLMASK_KEYS")
        # With no keys of our own, a key is the client's own for its model service.
        names = ("x-api-key", *(_ACCOUNT_HEADERS if bearer else ()))
        passed = {name: headers[name] for name in names if headers.get(name, "").strip()}
        return Caller(
            next(iter(given), ""),
            {name: value for name, value in passed.items() if value.isascii()},
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
