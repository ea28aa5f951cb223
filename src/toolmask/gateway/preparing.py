"""From the policy's state to one model call: its route, its bytes, and the guard on its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from toolmask.core.errors import Fault, InputError
from toolmask.core.json_data import Json
from toolmask.core.layout import Layout
from toolmask.gateway.finder import Guard, loader
from toolmask.gateway.planning import Plan
from toolmask.policy.actions import State, checks_every_call
from toolmask.policy.situation import Mask, finder_name
from toolmask.protocols.appending import Appending
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.protocols.renaming import alias
from toolmask.upstreams.upstream import Route, Upstream


@dataclass(frozen=True, slots=True)
class Prepared:
    route: Route
    bridge: Bridge
    guard: Guard
    curable: set[Fault]


def prepare(plan: Plan, state: State, upstream: Upstream, held: Sequence[Json]) -> Prepared:
    """Raises InputError, also if appending would lose something of the request."""
    request, mask, tools = plan.request, state.mask, state.situation.tools
    call = replace(plan.call, avoided=plan.call.avoided | state.avoided)
    call = replace(
        call, drops_stale_thinking=call.drops_stale_thinking or _voids_thinking(state, call)
    )
    route, allowed = upstream.route(call), None
    if layout := mask.layout:
        finder: str | None = layout.finder
        route, bridge, is_ours = _appended(plan, call, layout, upstream, held)
        allowed = state.situation.chosen if is_ours else None
    elif stored := _stored_tools(plan, state):
        finder, rest = None, tuple(name for name in tools.names if name not in stored)
        bridge = Bridge(
            call, route.protocol, request.body_showing(call.body, Mask(rest, mask.reason), None)
        )
    else:
        is_whole = tools.is_whole(mask.names)
        is_open = state.may_repeat and not (is_whole or request.is_restricted)
        finder = finder_name(tools) if is_open and mask.has_finder else None
        is_as_sent = not tools.names or (is_whole and not plan.policy.trims_definitions)
        bridge = Bridge(
            call,
            route.protocol,
            None if is_as_sent else request.body_showing(call.body, mask, finder),
        )
    checked = bridge.unenforced.intersection(tools.names)
    checked |= set(tools.names).difference(mask.names) if finder else set()
    checks_all = checks_every_call(plan.policy, state)
    guard = Guard(tools, finder, checked, checks_all, request.wants_json, bool(layout), allowed)
    curable = set(bridge.curable)
    if route is not upstream.routes[0] and not layout:
        curable.add(Fault.NO_ROUTE)
    if (request.offered or request.left_alone) and not call.drops_stale_thinking:
        curable.add(Fault.STALE_THINKING)
    return Prepared(route, bridge, guard, curable)


def _appended(
    plan: Plan, call: ModelCall, layout: Layout, upstream: Upstream, held: Sequence[Json]
) -> tuple[Route, Bridge, bool]:
    """The flag says whether it is left to us to hold the model to the request's tool choice."""
    route, protocol = upstream.carrying(layout.carrier), call.protocol
    assert route is not None
    is_translated = route.protocol.family != protocol.family
    sent_name = alias if is_translated else str
    index = _aliased(layout.index) if is_translated else layout.index
    added = Appending(layout, loader(replace(layout, index=index)), held, sent_name)
    request, chosen = plan.request, plan.state.situation.chosen
    # A tool that the service has stored as an addition can be neither chosen by name nor listed.
    is_stored = bool(request.continues) and not {*chosen} <= {*layout.front}
    is_ours = is_stored or (is_translated and request.is_restricted)
    if is_stored:
        call = replace(call, hint=f"For now you may call only: {', '.join(chosen)}.")
    bridge = Bridge(
        call, route.protocol, protocol.unrestricted(call.body) if is_ours else None, added
    )
    is_needless = is_translated and upstream.route(call).protocol is protocol
    if is_needless and (
        bridge.dropped or protocol.loses_by_translation(call.body, call.own_headers)
    ):
        raise InputError("the request cannot be translated whole")
    return route, bridge, is_ours


def _stored_tools(plan: Plan, state: State) -> set[str]:
    """Those that we have added to a history that the service keeps. It refuses them twice."""
    session = plan.recalled.session
    is_stored = plan.request.continues and state.fallback != "ignored"
    return {*session.layout.loaded} if is_stored and session and session.layout else set()


@lru_cache(maxsize=32)
def _aliased(index: str) -> str:
    return ", ".join(name if "*" in name else alias(name) for name in index.split(", "))


def _voids_thinking(state: State, call: ModelCall) -> bool:
    """Some accounts drop stale reasoning without a word, so what we know of is declared."""
    situation, layout = state.situation, state.situation.layout
    if Fault.STALE_THINKING in state.avoided:
        return True
    if not (situation.bound_thinking and call.profile.binds_thinking):
        return False
    if layout:
        has_lost_a_tool = not all(
            name in situation.tools.by_name for name in (*layout.front, *layout.loaded)
        )
        return has_lost_a_tool or not state.mask.layout
    previous = situation.previous
    return bool(call.hint) or (
        previous.shown != state.mask.names if previous else situation.store_failed
    )
