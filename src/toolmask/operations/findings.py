"""What the checks of `toolmask doctor` share."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from toolmask.core.json_data import Json
from toolmask.core.messages import Request
from toolmask.core.profile import ModelProfile
from toolmask.protocols.base import Address, Protocol


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "FAILED", "not shown"]
    detail: str
    advice: str = ""


def body_of(protocol: Protocol, request: Request, model: str, streams: bool = False) -> Json:
    to = Address(protocol, model, ModelProfile(), streams)
    return protocol.addressed(protocol.codec.encode_request(request, to.profile), {}, to)[0]


def converse_path(model: str, operation: str) -> str:
    return f"/model/{quote(model, safe='')}/{operation}"
