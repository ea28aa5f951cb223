"""Turns the dispatcher's calls in an answer into those that the client is to get."""

from dataclasses import replace

from toolmask.core.actions import State
from toolmask.core.dispatcher import Written
from toolmask.core.json_data import Json
from toolmask.core.messages import Call
from toolmask.core.tool import alias
from toolmask.gateway.delivery import Answer, Delivery
from toolmask.gateway.prepared_call import PreparedCall


def unwrapped(
    state: State, prepared: PreparedCall, answer: Answer, delivery: Delivery
) -> tuple[PreparedCall, Answer, tuple[Written, ...]]:
    """Also gives what must be kept, to replay each call as the model wrote it."""
    bridge, guard, weaver = prepared.bridge, prepared.guard, prepared.bridge.weaver
    assert weaver and weaver.dispatcher
    dispatcher = weaver.dispatcher
    sent_name = alias if bridge.is_translated else str
    takes_text = set(map(sent_name, guard.tools.taking_text))

    def schema_of(name: str) -> Json | None:
        tool = weaver.finder if name == guard.finder else weaver.definition(name)
        return tool.schema if tool and name not in takes_text else None

    meant: dict[int, Call] = {}
    written: list[Written | None] = []
    for place, call in enumerate(answer.calls):
        if call.name != dispatcher.name:
            own = replace(call, name=sent_name(call.name))
            written.append(dispatcher.written(own, own, weaver.is_listed(own.name)))
        elif read := dispatcher.read(call, schema_of):
            meant[place] = bridge.restored(read)
            written.append(dispatcher.written(call, read, weaver.is_listed(read.name)))
    if meant:
        answer = replace(answer, calls=[*delivery.rewrite(meant)])
        # No decoder has held these to their schemas.
        names = guard.tools.known(answer.calls[place].name for place in meant)
        guard = replace(guard, checked={*guard.checked, *names})
    if state.situation.past.bound_thinking or state.situation.will_think:
        # Listing the tool would cost the model its reasoning, and the service would not check it.
        called = guard.tools.known(call.name for call in answer.calls)
        tools = ((name, weaver.definition(sent_name(name))) for name in called)
        loose = {name for name, tool in tools if tool and not tool.strict}
        guard = replace(guard, lenient=loose - bridge.unenforced)
    return replace(prepared, guard=guard), answer, tuple(filter(None, written))
