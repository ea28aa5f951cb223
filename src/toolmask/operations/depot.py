"""A made-up catalog for `toolmask doctor`, large enough that hiding its tools pays."""

from itertools import product

from toolmask.core.messages import Definition

_SCHEMA = {"type": "object", "properties": {"serial": {"type": "string"}}, "required": ["serial"]}
_NOTE = "It needs the item's serial number, and answers with the record as it then stands. " * 6
_VERBS = "weigh count inspect relabel reserve return insure scrap move price pack seal"
_THINGS = "pallet crate barrel parcel sack drum reel bale tank coil bin cage tray keg box"
DEPOT = {
    f"{verb}_{thing}": Definition(
        f"{verb}_{thing}", f"Use it to {verb} a {thing}. {_NOTE}", _SCHEMA
    )
    for verb, thing in product(_VERBS.split(), _THINGS.split())
}
