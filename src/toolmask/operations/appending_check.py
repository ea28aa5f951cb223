"""Proves on the live service that a tool can be appended, with the cache and reasoning intact."""

import secrets
from collections.abc import Callable
from dataclasses import replace

import httpx2

from toolmask.core.json_data import Json
from toolmask.core.messages import Reply, Request, Result, Text, Turn
from toolmask.core.selection import Reason
from toolmask.operations.depot import DEPOT
from toolmask.operations.findings import Finding, body_of, converse_path
from toolmask.protocols.converse.view import CONVERSE

_OPENINGS = 3
_CACHED_SHARE = 0.5
# Long enough for any model's cache.
_SYSTEM = Text(
    "You look after a depot's records. Think first, then use the tools, and be brief. " * 250
)
_OFF = (
    "The gateway goes without it by itself. To stop its tries, name another carrier in --profiles."
)


def check_appending(post: Callable[[str, Json], httpx2.Response], model: str) -> Finding:
    def step(request: Request) -> tuple[Reply, httpx2.Headers]:
        response = post(converse_path(model, "converse"), body_of(CONVERSE, request, model))
        return CONVERSE.codec.decode_reply(response.json()), response.headers

    for _ in range(_OPENINGS):  # The control share takes a few.
        asked = Turn("user", (Text(f"Weigh the pallet {secrets.token_hex(4)}."),))
        request = Request((asked,), (_SYSTEM,), tuple(DEPOT.values()), max_tokens=2000)
        first, headers = step(request)
        if headers.get("x-toolmask-reason") != Reason.CONTROL:
            break
    carrier, fallback = headers.get("x-toolmask-carrier"), headers.get("x-toolmask-fallback")
    if headers.get("x-toolmask-reason") != Reason.APPENDED or fallback not in (None, "refused"):
        return _not_appended(headers)
    # A new subject, so that the second step has to add a tool.
    more = Text("Now work out which of 17 and 21 is prime, and insure the keg with that serial.")
    results = (Result(call.id, (Text("412 kg"),)) for call in first.calls)
    request = replace(
        request, turns=(asked, Turn("assistant", first.parts), Turn("user", (*results, more)))
    )
    second, later = step(request)
    if later.get("x-toolmask-reason") != Reason.APPENDED:
        return _not_appended(later)
    if "thinking" in later.get("x-toolmask-dropped", ""):
        return Finding("FAILED", f"{carrier} voided the model's reasoning", _OFF)
    if second.usage.cache_read_tokens < _CACHED_SHARE * second.usage.input_tokens:
        return Finding(
            "FAILED", f"{carrier} is accepted, but the cache was not read after it", _OFF
        )
    if "insure_keg" not in (call.name for call in second.calls):
        return Finding("not shown", f"{carrier} is accepted, but the model called no added tool")
    has_thought = CONVERSE.demands(body_of(CONVERSE, request, model)).has_signed_thinking
    thinking = "signed thinking survived" if has_thought else "the model signed no thinking"
    read = f"{second.usage.cache_read_tokens:,} tokens came from the cache after an addition"
    instead = ", in place of the model's own, which was refused" * bool(fallback)
    return Finding("ok", f"{carrier} is accepted{instead}; {read}; {thinking}")


def _not_appended(headers: httpx2.Headers) -> Finding:
    if fallback := headers.get("x-toolmask-fallback"):
        return Finding("FAILED", f"the carrier was {fallback}", _OFF)
    return Finding(
        "not shown", f"nothing was appended; the reason is '{headers.get('x-toolmask-reason')}'"
    )
