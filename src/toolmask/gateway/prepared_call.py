"""From the policy's state to one model call: its route, its bytes, and the guard on its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from toolmask.carriers.registry import carrier_of, footprint
from toolmask.core.actions import State
from toolmask.core.errors import Fault, InputError
from toolmask.core.json_data import Json
from toolmask.gateway.guard import CallGuard
from toolmask.gateway.planner import Plan
from toolmask.policy.actions import checks_every_call
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.upstreams.upstream import Route, Upstream


@dataclass(frozen=True, slots=True)
class PreparedCall:
    route: Route
    bridge: Bridge
    guard: CallGuard
    curable: set[Fault]


def prepare(plan: Plan, state: State, upstream: Upstream, held: Sequence[Json]) -> PreparedCall:
    """Raises InputError, also if the carrier would lose something of the request."""
    carrier = carrier_of(state.mask)
    call = replace(plan.call, avoided=plan.call.avoided | state.avoided)
    if _voids_thinking(state, call):
        call = replace(call, drops_stale_thinking=True)
    route = upstream.route(call)
    if route.protocol.family not in carrier.protocols:
        (route,) = filter(None, [upstream.carrying(call.named, carrier)])
    first = upstream.routes[0]
    can_go_first = route is not first and first.protocol.family in carrier.protocols
    try:
        prepared = _prepared(plan, state, upstream, call, route, held)
    except InputError:
        if not can_go_first or route.protocol.family == call.protocol.family:
            raise
        # The first route may take a field that this one has no place for.
        return _prepared(plan, state, upstream, call, first, held)
    prepared.curable.update([Fault.NO_ROUTE] * can_go_first)
    return prepared


def _prepared(
    plan: Plan,
    state: State,
    upstream: Upstream,
    call: ModelCall,
    route: Route,
    held: Sequence[Json],
) -> PreparedCall:
    request, carrier, tools = plan.request, carrier_of(state.mask), state.situation.tools
    usual, layout = upstream.route(call), state.mask.layout
    if not route.takes_arns:
        call = replace(call, alias=call.named)
    offer = carrier.offer(plan.policy, state, route.protocol.family != call.protocol.family)
    bridge = Bridge(call, route.protocol, offer, held)
    # The request would have gone untranslated but for the carrier.
    is_needless = bridge.is_translated and usual.protocol is call.protocol
    if is_needless and (
        bridge.dropped or call.protocol.loses_by_translation(call.body, call.own_headers)
    ):
        raise InputError("the request cannot be translated whole")
    guard = CallGuard(
        tools=tools,
        finder=offer.finder.name if offer.finder else None,
        checked=bridge.unenforced.intersection(tools.names).union(offer.checked),
        checks_all=checks_every_call(plan.policy, state),
        holds_text=request.demands.wants_json or offer.is_trial,
        appends=offer.additions is not None,
        follows_search=len(state.mask.rounds) > 1,
        dispatcher=layout.dispatcher.name if layout and layout.dispatcher else None,
        allowed=offer.allowed,
    )
    curable = set(bridge.curable)
    if (request.offered or request.demands.left_alone) and not call.drops_stale_thinking:
        curable.add(Fault.STALE_THINKING)
    return PreparedCall(route, bridge, guard, curable)


def _voids_thinking(state: State, call: ModelCall) -> bool:
    """Some accounts drop stale reasoning without a word, so what we know of is declared."""
    past, tools = state.situation.past, state.situation.tools
    if Fault.STALE_THINKING in state.avoided:
        return True
    if not (past.bound_thinking and call.profile.binds_thinking):
        return False
    seen = (*past.layout.front, *past.layout.loaded) if past.layout else ()
    if call.hint or tools.known(seen) != seen:
        return True
    is_kept = footprint(state.mask, state.situation).follows_previous
    return not is_kept if past.previous else past.store_failed
