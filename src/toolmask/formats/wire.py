"""What the gateway needs of each wire format."""

from typing import Any, Protocol

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import ToolCall, Usage, Wire
from toolmask.formats import converse, openai


class WireFormat(Protocol):
    def conversation(self, body: Json) -> Conversation: ...

    def tools(self, body: Json) -> list[Any]:
        """The definitions that the model may call."""

    def chosen_tools(self, body: Json) -> list[str]:
        """The tools that the request's tool choice names, and which must therefore be sent."""

    def forces_call(self, body: Json) -> bool: ...

    def has_signed_thinking(self, body: Json) -> bool: ...

    def definition(self, name: str, description: str, schema: Json) -> Json: ...

    def with_tools(self, body: Json, tools: list[Any]) -> Json: ...

    def with_hint(self, body: Json, hint: str) -> Json: ...

    def reply_message(self, reply: Json) -> Json: ...

    def reply_calls(self, reply: Json) -> list[ToolCall]: ...

    def usage(self, usage: Json) -> Usage:
        """From the `usage` object of a reply."""

    def error_body(self, error: RequestError) -> Json: ...

    def error_headers(self, error: RequestError) -> dict[str, str]: ...


WIRE_FORMATS: dict[Wire, WireFormat] = {"openai": openai, "converse": converse}
