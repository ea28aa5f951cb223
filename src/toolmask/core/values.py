"""Changes a frozen value of either kind, as `copy.replace` does from Python 3.13 on.

What a request passes through is a msgspec Struct, which is many times quicker than a dataclass to
define, make and change. Settings, reports and the library's public types are dataclasses.
"""

import dataclasses
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

T = TypeVar("T")


def replace(value: T, /, **changes: Any) -> T:
    if isinstance(value, Struct):
        return structs.replace(value, **changes)
    return cast(T, dataclasses.replace(cast(Any, value), **changes))  # noqa: TID251
