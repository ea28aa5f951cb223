"""How a server is set up, and the gateway that follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from starlette.applications import Starlette

from toolmask.core.store import SessionStore
from toolmask.gateway.gateway import Gateway
from toolmask.policy import Policy
from toolmask.selector import Selector
from toolmask.server.access import Access
from toolmask.server.app import create_app
from toolmask.stores.dynamodb import DynamoDbStore
from toolmask.stores.memory import MemoryStore
from toolmask.upstreams.connect import connect


@dataclass(frozen=True, slots=True)
class Settings:
    """Options of `toolmask serve`, which has their defaults and help."""

    host: str
    upstream: str
    policy: str
    models: Sequence[str]
    table: str | None
    session_ttl: int
    keys: Sequence[str] = field(repr=False)
    upstream_key: str | None = field(repr=False)


def build_app(settings: Settings, load_selector: Callable[[], Selector]) -> Starlette:
    """The selector is loaded last, so that a wrong setting is refused at once."""
    access = Access(settings.keys, settings.host)
    upstream = connect(settings.upstream, settings.upstream_key)
    store: SessionStore = (
        DynamoDbStore(settings.table, settings.session_ttl)
        if settings.table
        else MemoryStore(settings.session_ttl)
    )
    gateway = Gateway(load_selector(), upstream, store, Policy(settings.policy), settings.models)
    return create_app(gateway, access)
