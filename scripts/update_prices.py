"""Writes the shipped prices from the genai-prices package (MIT, by Pydantic).

Run it with: uv run --with genai-prices python -m scripts.update_prices
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from genai_prices.data import providers

from toolmask.core.json_data import Json
from toolmask.models.names import ModelName

_FILE = Path(__file__).resolve().parent.parent / "src/toolmask/models/prices.json"
# Not open weights: under such a name the model may well run on the user's own machine.
_HOSTED_ONLY = re.compile(r"claude-[a-z]+-\d|gpt-\d|o\d|gemini-\d")
_MAKERS = ("anthropic", "openai", "google")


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


def main() -> None:
    table: Json = {}
    for name, fields in entries():
        table.setdefault(f"{name.market}/{name.name}", fields)
    rows = {"source": f"genai-prices {version('genai-prices')}", **dict(sorted(table.items()))}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
    _FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {len(table)} prices to {_FILE}")


if __name__ == "__main__":
    main()
