"""The tiers, as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tier:
    memory_mib: int
    requests_per_second: int
    burst: int


TIERS = {
    # 1,769 MB is where Lambda gives one whole vCPU, and the encoder uses one thread.
    "small": Tier(memory_mib=1769, requests_per_second=10, burst=20),
}
