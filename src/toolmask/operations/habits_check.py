"""Tries whether a model asks for a tool that it lacks, and can call one through `call_tool`."""

from collections.abc import Callable

import httpx2

from toolmask.carriers.finder import FINDER, asked_for, loader
from toolmask.carriers.registry import CARRIERS, LIST
from toolmask.core.dispatcher import DISPATCHER, Dispatcher
from toolmask.core.json_data import Json, compact_json
from toolmask.core.messages import Call, Definition, Request, Text, Turn
from toolmask.core.shapes import json_object
from toolmask.models.profiles import ModelProfiles
from toolmask.operations.depot import DEPOT
from toolmask.operations.findings import Finding, body_of, converse_path
from toolmask.protocols.converse.view import CONVERSE

_TASKS = {
    "insure_keg": "Insure the keg with the serial K-1.",
    "scrap_drum": "The drum with the serial K-1 leaks. Scrap it.",
    "relabel_tray": "Relabel the tray whose serial is K-1.",
}
# A small model takes one of these in place of the tool that it lacks.
_LISTED = (loader(FINDER, ", ".join(DEPOT)), DEPOT["weigh_keg"], DEPOT["move_crate"])


def check_habits(post: Callable[[str, Json], httpx2.Response], model: str) -> Finding:
    def calls(text: str, *more: Definition) -> list[Call]:
        request = Request((Turn("user", (Text(text),)),), tools=(*_LISTED, *more), max_tokens=2000)
        response = post(converse_path(model, "converse"), body_of(CONVERSE, request, model))
        return CONVERSE.codec.decode_reply(response.json()).calls

    def searches_for(name: str) -> bool:
        asked = (asked_for(call) for call in calls(_TASKS[name]) if call.name == FINDER)
        return any(name in names or need for names, need in asked)

    def dispatches(name: str, dispatcher: Dispatcher) -> bool:
        text = f"{_TASKS[name]}\n\n{dispatcher.note([DEPOT[name]], ())}"
        made = (call for call in calls(text, dispatcher.definition()) if call.name == DISPATCHER)
        read = filter(
            None, (dispatcher.read(call, {name: DEPOT[name].schema}.get) for call in made)
        )
        return any(json_object(call.arguments) == {"serial": "K-1"} for call in read)

    searched = sum(map(searches_for, _TASKS))
    profile: Json = {"searches": searched == len(_TASKS), "carrier": LIST.name}
    for takes_text in (False, True):
        dispatched = sum(dispatches(name, Dispatcher(DISPATCHER, takes_text)) for name in _TASKS)
        if dispatched == len(_TASKS):
            if profile["searches"]:
                profile |= {"carrier": DISPATCHER, "text_arguments": takes_text}
            break
    shipped = ModelProfiles().of(model)
    if profile["searches"] and shipped.carrier in CARRIERS and CARRIERS[shipped.carrier].is_native:
        profile["carrier"] = shipped.carrier
    is_as_shipped = all(getattr(shipped, name) == value for name, value in profile.items())
    return Finding(
        "ok",
        f"of {len(_TASKS)} times, it asked for a tool that it lacked {searched}, "
        f"and used {DISPATCHER} rightly {dispatched}",
        f"Its profile{', as shipped' if is_as_shipped else ', for --profiles'}: "
        + compact_json({model: profile}),
    )
