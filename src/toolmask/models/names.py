"""The one name of a model, among the many ids that services give it."""

import re
from dataclasses import dataclass

_REGION = re.compile(r"(global|regional|us-gov|us|eu|apac|au|ca|in|jp)\.")
_VENDOR = re.compile(r"[a-z][a-z0-9]*[a-z1]\.(?=[a-z])")
_VERSION = r"(?P<major>\d{1,2})(?:[-.](?P<minor>\d{1,2}))?(?![\da-z])"
_CLAUDE = (
    re.compile(rf"claude-(?P<family>[a-z]+)-{_VERSION}"),
    re.compile(rf"claude-{_VERSION}-(?P<family>[a-z]+)"),
)
_ENDING = re.compile(r"(-\d{8}|-\d{4}-\d\d-\d\d|-latest)?(-v\d+(:\d+)?|-\d+:\d+)?$")


@dataclass(frozen=True, slots=True)
class ModelName:
    name: str
    """It has no region, vendor, date or revision: `claude-sonnet-4-5`, `nova-lite`."""
    market: str
    """Whose prices apply: Bedrock's `global` or `regional` ones, or the maker's `direct` ones."""

    @classmethod
    def of(cls, model_id: str) -> "ModelName":
        rest, market = model_id.lower().rpartition("/")[2], "direct"
        if region := _REGION.match(rest):
            rest, market = rest[region.end() :], "global" if region[1] == "global" else "regional"
        if vendor := _VENDOR.match(rest):
            rest, market = rest[vendor.end() :], "global" if market == "global" else "regional"
        for pattern in _CLAUDE:
            if found := pattern.search(rest):
                minor = "" if found["minor"] in (None, "0") else f"-{found['minor']}"
                return cls(f"claude-{found['family']}-{found['major']}{minor}", market)
        return cls(_ENDING.sub("", rest, count=1), market)


def foundation_id(model_id: str) -> str:
    """Gives the id of the model behind one of Bedrock's inference profiles."""
    return model_id[found.end() :] if (found := _REGION.match(model_id)) else model_id
