"""What the gateway needs of each wire format."""

from typing import Any, Protocol

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import Wire
from toolmask.formats import converse, openai


class WireFormat(Protocol):
    def conversation(self, body: Json) -> Conversation: ...

    def tools(self, body: Json) -> list[Any]:
        """The definitions that the model may call."""

    def chosen_tools(self, body: Json) -> list[str]:
        """The tools that the request's tool choice names, and which must therefore be sent."""

    def with_tools(self, body: Json, tools: list[Any]) -> Json: ...

    def reply_message(self, reply: Json) -> Json: ...

    def error_body(self, error: RequestError) -> Json: ...

    def error_headers(self, error: RequestError) -> dict[str, str]: ...


WIRE_FORMATS: dict[Wire, WireFormat] = {"openai": openai, "converse": converse}
