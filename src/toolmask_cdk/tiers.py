"""The tiers, as data. docs/deployment.md gives what each costs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tier:
    name: str
    requests_per_day: int
    """The traffic that it is sized for."""
    memory_mib: int
    warm_instances: tuple[int, int]
    """The fewest and the most that are kept initialised."""
    concurrency: int | None
    """Reserved, and so also the limit."""
    replicas: tuple[int, int] | None
    """The fewest and the most containers, if it has those forms."""
    requests_per_second: int
    burst: int
    monthly_budget_usd: int
    token_spike_per_hour: int
    monitoring: str = "full"
    log_days: int = 30
    development_log_days: int = 7


# Several times the peak in docs/benchmarks.md. It is the least that buys a whole vCPU, and more
# would buy nothing, as the encoder uses one thread.
_MEMORY_MIB = 1769

TIERS = {
    tier.name: tier
    for tier in (
        Tier(
            "small",
            requests_per_day=100,
            memory_mib=_MEMORY_MIB,
            warm_instances=(0, 0),
            concurrency=None,  # A new account has none to reserve.
            replicas=None,
            requests_per_second=10,
            burst=20,
            monthly_budget_usd=150,
            token_spike_per_hour=2_000_000,
            monitoring="basic",
        ),
        Tier(
            "medium",
            requests_per_day=1_000,
            memory_mib=_MEMORY_MIB,
            warm_instances=(1, 1),
            concurrency=100,
            replicas=(2, 10),
            requests_per_second=50,
            burst=100,
            monthly_budget_usd=800,
            token_spike_per_hour=20_000_000,
        ),
        Tier(
            "large",
            requests_per_day=10_000,
            memory_mib=_MEMORY_MIB,
            warm_instances=(2, 20),
            concurrency=500,
            replicas=(2, 50),
            requests_per_second=250,
            burst=500,
            monthly_budget_usd=5_000,
            token_spike_per_hour=200_000_000,
        ),
    )
}
