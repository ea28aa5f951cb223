"""How a server is set up, and the gateway that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from starlette.applications import Starlette

from toolmask.core.model import Upstream
from toolmask.core.store import SessionStore
from toolmask.gateway.gateway import Gateway
from toolmask.policy import Policy
from toolmask.selector import Selector
from toolmask.server.access import Access
from toolmask.server.app import create_app
from toolmask.stores.dynamodb import DynamoDbStore
from toolmask.stores.memory import MemoryStore
from toolmask.upstreams.bedrock import Bedrock
from toolmask.upstreams.openai_compatible import OpenAICompatible


@dataclass(frozen=True, slots=True)
class Settings:
    """The options of `toolmask serve`, which has their defaults and help."""

    host: str
    port: int
    upstream: str
    policy: str
    models: Sequence[str]
    table: str | None
    session_ttl: int
    encoder_dir: Path | None
    keys: Sequence[str] = field(repr=False)
    upstream_key: str | None = field(repr=False)


def build_app(settings: Settings) -> Starlette:
    access = Access(settings.keys, settings.host)
    upstream: Upstream = (
        Bedrock()
        if settings.upstream == "bedrock"
        else OpenAICompatible(settings.upstream, settings.upstream_key)
    )
    store: SessionStore = (
        DynamoDbStore(settings.table, settings.session_ttl)
        if settings.table
        else MemoryStore(settings.session_ttl)
    )
    selector = Selector(encoder_dir=settings.encoder_dir)
    gateway = Gateway(selector, upstream, store, Policy(settings.policy), settings.models)
    return create_app(gateway, access)
