"""How a server is set up, and the gateway that follows from it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from starlette.applications import Starlette

from toolmask.core.cache import SharedCache
from toolmask.core.errors import SetupError
from toolmask.core.record import Record
from toolmask.core.release import Release
from toolmask.core.store import SessionStore
from toolmask.gateway.capture import Capture
from toolmask.gateway.gateway import Gateway
from toolmask.gateway.live import Live
from toolmask.gateway.models import Models
from toolmask.gateway.selecting import Selecting
from toolmask.gateway.sessions import Sessions
from toolmask.models.profiles import ModelProfiles
from toolmask.policy.hints import Demonstrations
from toolmask.policy.routing import Routing
from toolmask.policy.rules import Rules
from toolmask.selector import Selector
from toolmask.server.access import Access
from toolmask.server.app import create_app
from toolmask.server.responding import Emit
from toolmask.stores.captures import Captures
from toolmask.stores.dynamodb import DynamoDbStore
from toolmask.stores.memory import MemoryStore
from toolmask.stores.releases import Releases
from toolmask.stores.s3 import S3
from toolmask.telemetry import plain
from toolmask.upstreams.connect import connect

if TYPE_CHECKING:
    from toolmask.stores.valkey import ValkeyCache

_SELECT_SECONDS, _RECOMMENDER_SECONDS = 2.0, 10.0
_EDGE_SECONDS = 120.0  # Reading all tools would take a small model longer than any selection.
_S3_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Settings:
    """Options of `toolmask serve`, which has their defaults and help."""

    host: str
    trust_network: bool
    upstream: str
    models: Sequence[str]
    aliases: Mapping[str, str]
    profiles: ModelProfiles
    demonstrations: Demonstrations
    small_model: str | None
    large_model: str | None
    route_confidence: float
    artifact: str | None
    releases: str | None
    capture: str | None
    cloudwatch: str | None
    recommender: str | None
    select_seconds: float | None
    table: str | None
    session_ttl: int
    cache: str | None = field(repr=False)
    keys: Sequence[str] = field(repr=False)
    upstream_key: str | None = field(repr=False)


def build_app(
    settings: Settings,
    rules: Rules,
    load_selector: Callable[[str | None, SharedCache | None], Selector],
    clock: Callable[[], float] = time.time,
) -> Starlette:
    """`load_selector` takes a published artifact's folder, or None for the one in the options.

    It is called last, so that a wrong setting is refused at once.
    """
    models = Models(settings.models, settings.aliases, settings.profiles)
    access = Access(settings.keys, settings.host, settings.trust_network)
    routing, cache = _routing(settings, models), _cache(settings.cache)
    upstream = connect(settings.upstream, settings.upstream_key)
    store: SessionStore = (
        DynamoDbStore(settings.table, settings.session_ttl, clock)
        if settings.table
        else MemoryStore(settings.session_ttl, clock)
    )
    seconds = _RECOMMENDER_SECONDS if settings.recommender else _SELECT_SECONDS
    seconds = _EDGE_SECONDS if rules.edge else seconds
    write = _telemetry(settings.cloudwatch)
    live = _live(settings, lambda folder: load_selector(folder, cache))

    def emit(record: Record) -> None:
        record.cache_error = cache.fault if cache else None
        write(record)

    gateway = Gateway(
        live=live,
        selecting=Selecting(live, settings.select_seconds or seconds),
        upstream=upstream,
        sessions=Sessions(store),
        rules=rules,
        demonstrations=settings.demonstrations,
        routing=routing,
        models=models,
        capture=Capture(Captures(settings.capture)) if settings.capture else None,
        clock=clock,
    )
    return create_app(gateway, access, emit)


def _live(settings: Settings, load_selector: Callable[[str | None], Selector]) -> Live:
    if not settings.releases:
        # An artifact in S3 may be out of reach for a while, which must not stop the server.
        is_remote = (settings.artifact or "").startswith("s3://")
        return Live(load_selector, Release if is_remote else None)
    s3 = S3(_S3_SECONDS, attempts=2)
    releases = Releases(settings.releases, s3)

    def load(version: str | None) -> Selector:
        return releases.load(version, load_selector) if version else load_selector(None)

    return Live(load, releases.live)


def _cache(url: str | None) -> "ValkeyCache | None":
    if not url:
        return None
    from toolmask.stores.valkey import ValkeyCache

    return ValkeyCache(url)


def _telemetry(stack: str | None) -> Emit:
    if not stack:
        return plain.emit
    from toolmask.telemetry.cloudwatch import CloudWatch

    return CloudWatch(stack)


def _routing(settings: Settings, models: Models) -> Routing | None:
    for model in filter(None, (settings.small_model, settings.large_model)):
        if not models.allows(model):
            raise SetupError(f"steps would be routed to {model}, which --models does not allow")
    if settings.small_model and settings.large_model:
        return Routing(settings.small_model, settings.large_model, settings.route_confidence)
    if settings.small_model or settings.large_model:
        raise SetupError("routing needs both --small-model and --large-model")
    return None
