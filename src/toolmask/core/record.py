"""The account of one request. It holds no text of the caller's but model and tool names."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Record:
    """Filled in as the request goes, so that a failed one still says how far it came.

    docs/gateway.md explains each field.
    """

    route: str
    status: int = 200
    model: str | None = None
    policy: str | None = None
    reason: str | None = None
    offered: int | None = None
    shown: int | None = None
    shortlisted: int | None = None
    confidence: float | None = None
    tokens_offered: int | None = None
    tokens_shortlisted: int | None = None
    missed: list[str] = field(default_factory=list)
    hidden_calls: int | None = None
    model_calls: int | None = None
    recoveries: int | None = None
    thinking_dropped: bool | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    estimated_saving_usd: float | None = None
    recommender_input_tokens: int | None = None
    recommender_output_tokens: int | None = None
    select_ms: float | None = None
    model_ms: float | None = None
    store_error: str | None = None
