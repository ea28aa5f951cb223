"""The settings of the container forms. docs/containers.md explains each."""

import ipaddress
from dataclasses import dataclass
from zoneinfo import available_timezones

from toolmask.core.errors import SetupError
from toolmask_cdk.settings import Settings, invalid
from toolmask_cdk.tiers import Tier

_ZONES = {"us-east-1": "America/New_York", "ap-northeast-1": "Asia/Tokyo"}
_HOUR = r"(1?\d|2[0-3])"


@dataclass(frozen=True)
class Night:
    start: int
    end: int
    zone: str


@dataclass(frozen=True)
class ContainerConfig:
    replicas: tuple[int, int]
    """The fewest and the most."""
    cidr: str
    ecr_prefix: str
    night: Night | None
    nat_gateways: int


def read_container_config(
    given: Settings, compute: str, tier: Tier, region: str, is_development: bool
) -> ContainerConfig | None:
    if compute != "eks":
        given.refuse(("night", "timeZone"), "-c compute=eks")
    if compute == "lambda":
        given.refuse(("replicas", "cidr", "ecrPrefix"), "-c compute=fargate or eks")
        return None
    given.refuse(("concurrency", "adapterVersion"), "-c compute=lambda")
    if not tier.replicas:
        raise SetupError(
            f"-c compute={compute} would take the {tier.name} tier's whole budget; "
            "give -c tier=medium or large"
        )
    advice = "the fewest and the most, such as 2-10"
    bounds = given.matching("replicas", r"[1-9]\d*-\d+", advice, "{}-{}".format(*tier.replicas))
    fewest, most = map(int, bounds.split("-"))
    if fewest > most:
        raise invalid("replicas", bounds, f"give {advice}")
    return ContainerConfig(
        (fewest, most),
        _cidr(given),
        given.matching("ecrPrefix", r"[a-z0-9]+([._/-][a-z0-9]+)*", "a name such as mirror"),
        _night(given, region, is_development) if compute == "eks" else None,
        1 if is_development else 2,
    )


def _cidr(given: Settings) -> str:
    advice = "a private range of /16 to /20, such as 10.0.0.0/16"
    cidr = given.matching("cidr", r"[\d.]+/(1[6-9]|20)", advice, "10.0.0.0/16")
    try:
        return str(ipaddress.IPv4Network(cidr))
    except ValueError as error:
        raise invalid("cidr", cidr, f"give {advice}") from error


def _night(given: Settings, region: str, is_development: bool) -> Night | None:
    default = "20-7" if is_development else "off"
    advice = "two different hours such as 20-7, or off"
    hours = given.matching("night", rf"off|{_HOUR}-(?!\1$){_HOUR}", advice, default)
    zone = given.text("timeZone", _ZONES.get(region, "Etc/UTC"))
    if hours == "off":
        return None
    if zone not in available_timezones():
        raise invalid("timeZone", zone, "give a name such as Europe/Oslo")
    start, end = map(int, hours.split("-"))
    return Night(start, end, zone)
