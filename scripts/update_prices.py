"""Writes the shipped prices from genai-prices (MIT, by Pydantic), and what that lacks from the
catalogue in litellm (MIT, by BerriAI).

Run it with: uv run --with genai-prices --with litellm python -m scripts.update_prices
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from genai_prices.data import providers

from toolmask.core.json_data import Json
from toolmask.models.names import ModelName

_FILE = Path(__file__).resolve().parent.parent / "src/toolmask/models/prices.json"
# Not open weights: under such a name the model may well run on the user's own machine.
_HOSTED_ONLY = re.compile(r"claude-[a-z]+-\d|gpt-\d|o\d|gemini-\d")
_MAKERS = ("anthropic", "openai", "google")
_CATALOGUE = "litellm/model_prices_and_context_window_backup.json"
_WITH_TOOLS = re.compile("jamba-1-5")
_LONG = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")


def entries() -> Iterator[tuple[ModelName, Json]]:
    by_id = {provider.id: provider for provider in providers}
    for provider in ("aws", *_MAKERS):
        for model in sorted(by_id[provider].models, key=lambda model: len(model.id)):
            name, prices = ModelName.of(model.id), model.get_prices(datetime.now(UTC))
            is_priced = getattr(prices, "input_mtok", None) and getattr(prices, "output_mtok", None)
            if is_priced and (provider == "aws" or _HOSTED_ONLY.match(name.name)):
                yield name, _fields(prices)


def _fields(prices: Any) -> Json:
    def base(kind: str) -> float:
        price = getattr(prices, f"{kind}_mtok", None) or prices.input_mtok
        return float(getattr(price, "base", price))

    fields = {"input_price": base("input"), "output_price": base("output")}
    fields |= {kind: round(base(kind) / base("input"), 4) for kind in ("cache_read", "cache_write")}
    for tier in getattr(prices.input_mtok, "tiers", [])[:1]:
        fields["long_prompt_tokens"] = tier.start
        fields["long_prompt_factor"] = round(float(tier.price) / base("input"), 4)
        output = [float(t.price) for t in getattr(prices.output_mtok, "tiers", [])]
        fields["long_output_factor"] = round(output[0] / base("output"), 4) if output else 1
    return fields


def catalogue_entries() -> Iterator[tuple[ModelName, Json]]:
    """The shortest id of a model comes first, since longer ones name a dearer region."""
    catalogue = json.loads(distribution("litellm").locate_file(_CATALOGUE).read_text())
    for model in sorted(catalogue, key=len):
        listed, name = catalogue[model], ModelName.of(model)
        provider = listed.get("litellm_provider", "")
        is_hosted = provider in _MAKERS and _HOSTED_ONLY.match(name.name)
        is_priced = listed.get("input_cost_per_token") and listed.get("output_cost_per_token")
        is_on_bedrock = provider.startswith("bedrock") and name.market != "direct"
        # The catalogue does not say of every model that it takes tools.
        takes_tools = listed.get("supports_function_calling") or _WITH_TOOLS.match(name.name)
        if is_priced and takes_tools and (is_hosted or is_on_bedrock):
            yield name, _catalogue_fields(listed)


def _catalogue_fields(listed: Json) -> Json:
    base, output = listed["input_cost_per_token"], listed["output_cost_per_token"]
    fields = {"input_price": round(base * 1e6, 6), "output_price": round(output * 1e6, 6)}
    for ours, theirs in (("cache_read", "cache_read"), ("cache_write", "cache_creation")):
        fields[ours] = round((listed.get(f"{theirs}_input_token_cost") or base) / base, 4)
    for tier in filter(None, map(_LONG.fullmatch, listed)):
        fields["long_prompt_tokens"] = int(tier[1]) * 1000
        fields["long_prompt_factor"] = round(listed[tier[0]] / base, 4)
        longer = listed.get(tier[0].replace("input", "output"), output)
        fields["long_output_factor"] = round(longer / output, 4)
    return fields


def main() -> None:
    table: Json = {}
    for name, fields in entries():
        table.setdefault(f"{name.market}/{name.name}", fields)
    for name, fields in catalogue_entries():
        known = table.setdefault(f"{name.market}/{name.name}", fields)
        if name.market != "direct" and "long_prompt_tokens" not in known:
            known |= {field: value for field, value in fields.items() if field.startswith("long_")}
    source = ", ".join(f"{each} {version(each)}" for each in ("genai-prices", "litellm"))
    rows = {"source": source, **dict(sorted(table.items()))}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
    _FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {len(table)} prices to {_FILE}")


if __name__ == "__main__":
    main()
