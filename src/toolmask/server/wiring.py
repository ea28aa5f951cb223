"""How a server is set up, and the gateway that follows from it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from starlette.applications import Starlette

from toolmask.core.errors import SetupError
from toolmask.core.store import SessionStore
from toolmask.formats.model_profiles import ModelProfiles
from toolmask.gateway.gateway import Gateway
from toolmask.gateway.selecting import Selecting
from toolmask.gateway.sessions import Sessions
from toolmask.policy.hints import Demonstrations
from toolmask.policy.routing import Routing
from toolmask.policy.rules import Rules
from toolmask.selector import Selector
from toolmask.server.access import Access
from toolmask.server.app import create_app
from toolmask.stores.dynamodb import DynamoDbStore
from toolmask.stores.memory import MemoryStore
from toolmask.upstreams.connect import connect

_SELECT_SECONDS, _RECOMMENDER_SECONDS = 2.0, 10.0


@dataclass(frozen=True, slots=True)
class Settings:
    """Options of `toolmask serve`, which has their defaults and help."""

    host: str
    upstream: str
    models: Sequence[str]
    profiles: ModelProfiles
    demonstrations: Demonstrations
    small_model: str | None
    large_model: str | None
    route_confidence: float
    artifact: str | None
    recommender: str | None
    select_seconds: float | None
    table: str | None
    session_ttl: int
    keys: Sequence[str] = field(repr=False)
    upstream_key: str | None = field(repr=False)


def build_app(
    settings: Settings,
    rules: Rules,
    load_selector: Callable[[], Selector],
    clock: Callable[[], float] = time.time,
) -> Starlette:
    """The selector is loaded last, so that a wrong setting is refused at once."""
    access, routing = Access(settings.keys, settings.host), _routing(settings)
    upstream = connect(settings.upstream, settings.upstream_key)
    store: SessionStore = (
        DynamoDbStore(settings.table, settings.session_ttl, clock)
        if settings.table
        else MemoryStore(settings.session_ttl, clock)
    )
    seconds = _RECOMMENDER_SECONDS if settings.recommender else _SELECT_SECONDS
    is_remote = (settings.artifact or "").startswith("s3://")
    gateway = Gateway(
        selecting=Selecting(load_selector, settings.select_seconds or seconds, is_remote),
        upstream=upstream,
        sessions=Sessions(store),
        rules=rules,
        profiles=settings.profiles,
        demonstrations=settings.demonstrations,
        routing=routing,
        models=settings.models,
        clock=clock,
    )
    for model in (routing.small_model, routing.large_model) if routing else ():
        if not gateway.allows(model):
            raise SetupError(f"steps would be routed to {model}, which --models does not allow")
    return create_app(gateway, access)


def _routing(settings: Settings) -> Routing | None:
    if settings.small_model and settings.large_model:
        return Routing(settings.small_model, settings.large_model, settings.route_confidence)
    if settings.small_model or settings.large_model:
        raise SetupError("routing needs both --small-model and --large-model")
    return None
