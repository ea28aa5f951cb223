"""A client's request, read once for all that the gateway does with it."""

import logging
from dataclasses import dataclass, field
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import InputError, LimitError
from toolmask.core.json_data import Json
from toolmask.core.keys import key_name
from toolmask.core.prompt import Prompt
from toolmask.core.selection import Reason
from toolmask.core.tool import NO_TOOLS, Names, ToolSet
from toolmask.gateway import finder
from toolmask.policy.situation import Mask
from toolmask.protocols.base import Thinking
from toolmask.protocols.bridge import ModelCall
from toolmask.protocols.caching import caches_for_an_hour
from toolmask.protocols.catalogs import Catalogs
from toolmask.protocols.tools import within_limit
from toolmask.protocols.transcript import Transcript
from toolmask.sessions.earlier_formats import EarlierSteps
from toolmask.sessions.keys import History

_log = logging.getLogger("toolmask")


@dataclass(frozen=True, slots=True)
class Request:
    call: ModelCall
    caller_key: str
    left_alone: Reason | None = None
    """Why it goes to the model with all its tools. It then counts as having none."""
    conversation: Conversation = field(default_factory=lambda: Conversation((Message("user"),)))
    definitions: list[Any] = field(default_factory=list)
    tools: ToolSet = NO_TOOLS
    chosen: Names = ()
    transcript: Transcript = field(default_factory=Transcript)
    prompt: Prompt = field(default_factory=Prompt)
    history: History | None = None
    """None if it has no tools, and so no session."""
    continues: str = ""
    """The id of the stored answer that it goes on from."""
    is_restricted: bool = False
    thinking: Thinking = "default"
    forces_call: bool = False
    wants_json: bool = False
    has_signed_thinking: bool = False
    has_several_choices: bool = False
    asks_for_summary: bool = False
    is_closed: bool = False
    caches_for_an_hour: bool = False
    offered: int = 0

    __repr__ = object.__repr__  # It holds secrets.

    @classmethod
    def read(cls, call: ModelCall, caller_key: str, catalogs: Catalogs) -> "Request":
        """We are never stricter than the service: what we cannot read is for it to judge."""
        try:
            return cls.readable(call, caller_key, catalogs)
        except LimitError:
            raise
        except Exception as error:
            if not isinstance(error, InputError):
                _log.error("reading a request failed with %s", type(error).__name__)
            return cls(call, caller_key, Reason.UNREADABLE_REQUEST)

    @classmethod
    def readable(cls, call: ModelCall, caller_key: str, catalogs: Catalogs) -> "Request":
        protocol, body = call.protocol, call.body
        definitions = within_limit(protocol.tools(body))
        tools, conversation = (
            catalogs.read(definitions, call.catalog).tools,
            protocol.conversation(body),
        )
        chosen = tuple(protocol.chosen_tools(body))
        transcript, left_alone = protocol.transcript(body), protocol.reason_to_leave(body)
        in_play = NO_TOOLS if left_alone else tools
        return cls(
            call=call,
            caller_key=caller_key,
            left_alone=left_alone,
            conversation=conversation,
            definitions=definitions,
            tools=in_play,
            chosen=chosen,
            transcript=transcript,
            prompt=transcript.prompt(),
            history=History.of(protocol, body, transcript, tools.digest) if in_play.names else None,
            continues=protocol.continued_id(body),
            is_restricted=protocol.is_restricted(body),
            thinking=protocol.thinking(body),
            forces_call=protocol.forces_call(body),
            wants_json=protocol.wants_json(body),
            has_signed_thinking=protocol.has_signed_thinking(body),
            has_several_choices=protocol.has_several_choices(body),
            asks_for_summary=protocol.asks_for_summary(body),
            is_closed=protocol.is_closed(body),
            caches_for_an_hour=caches_for_an_hour(body),
            offered=len(tools.names),
        )

    @property
    def agent(self) -> str:
        return key_name(self.caller_key)

    @property
    def earlier_steps(self) -> EarlierSteps:
        read = self.tools.digest, self.conversation, self.transcript, self.continues
        return EarlierSteps(self.caller_key, self.call.model, *read)

    def body_showing(self, body: Json, mask: Mask, finder_name: str | None) -> Json:
        tools, protocol = self.tools.by_name, self.call.protocol
        places = {tool.position for tool in tools.values()}
        entries = [[] if i in places else [entry] for i, entry in enumerate(self.definitions)]
        # The shown tools take each other's places, in the mask's order.
        shown = [tools[name].position for name in mask.names]
        for place, position in zip(sorted(shown), shown, strict=True):
            entries[place] = [self.definitions[position]]
        if finder_name:  # After the last tool, and so before a cache point that closes the list.
            own = protocol.definition(finder_name, finder.description(mask.index), finder.SCHEMA)
            entries[max(places)].append(own)
        listed = [entry for kept in entries for entry in kept]
        if listed == self.definitions:
            return body
        return protocol.with_tools(body, listed)
