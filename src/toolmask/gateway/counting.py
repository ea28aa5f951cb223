"""Counts a request's tokens: at the service where it can, and by our estimate where not."""

from collections.abc import Sequence

from toolmask.core.errors import Fault, RequestError, reading_reply
from toolmask.core.json_data import Json
from toolmask.core.threads import in_thread
from toolmask.gateway.models import Models
from toolmask.models.names import foundation_id
from toolmask.protocols import counting
from toolmask.protocols.base import Address
from toolmask.protocols.bridge import ModelCall
from toolmask.transports.http import Outgoing
from toolmask.upstreams.upstream import Upstream

# The last is of reasoning that was signed for what we had appended.
_CANNOT_COUNT = (
    "support counting",
    "not authorized to perform: bedrock:counttokens",
    "different conversation",
)


async def count_tokens(
    upstream: Upstream, models: Models, call: ModelCall, own: Sequence[str] | None
) -> tuple[Json, bool]:
    """And whether the count is our estimate, because the service has none."""
    protocol, body = await in_thread(lambda: counting.counted_request(call.protocol, call.body))
    route, model = upstream.own_route(protocol), models.admitted(call.model, own)
    if route and route.counting:
        # Bedrock counts for a model, not for an inference profile.
        sent = models.alias(model) or model
        sent = foundation_id(model if sent.startswith("arn:") else sent)
        to = Address(call.protocol, sent, await models.profile(model))
        content, headers = await in_thread(
            lambda: counting.count_request(call, body, route.protocol, to)
        )
        try:
            reply = await upstream.fetch(
                route, Outgoing(route.counting, sent, content, headers, call.credentials)
            )
        except RequestError as error:
            if error.fault is not Fault.NO_ROUTE and not any(
                w in str(error).lower() for w in _CANNOT_COUNT
            ):
                raise
        else:
            with reading_reply():
                is_own = route.protocol is call.protocol
                return reply if is_own else counting.count_reply(
                    call.protocol, counting.count_in(reply)
                ), False
    count = await in_thread(lambda: counting.estimate(body))
    return counting.count_reply(call.protocol, count), True
