"""What a call cost, and the most that it could cost."""

from collections.abc import Mapping
from functools import lru_cache

from ...core.records import Json, Usage
from ...core.settings.eval import Price

_WRITE_5M, _WRITE_1H = 1.25, 2.0
"""Cache writes, as multiples of the input price."""


def is_local(model: str) -> bool:
    return model.startswith("local:")


def usage_of(response: Json) -> Usage:
    usage = response["usage"]
    return Usage(
        usage.get("input_tokens") or 0,
        usage.get("output_tokens") or 0,
        usage.get("cache_read_input_tokens") or 0,
        usage.get("cache_creation_input_tokens") or 0,
    )


class Prices:
    def __init__(self, stated: Mapping[str, Price]) -> None:
        self._stated = stated

    def actual(self, model: str, response: Json, batch: bool = False) -> float | None:
        raw: Json = response["usage"]
        writes: Json = raw.get("cache_creation") or {}
        tools: Json = raw.get("server_tool_use") or {}
        hour, searches = writes.get("ephemeral_1h_input_tokens") or 0, tools.get("web_search_requests") or 0
        return self.cost(model, usage_of(response), hour, searches, raw.get("speed") == "fast", batch)

    def worst(self, request: Json, size: int, batch: bool = False) -> float | None:
        """No token is shorter than a byte, and no input is dearer than a one-hour cache write."""
        tokens = (size // 256 + 1) * 256 + (1024 if "tools" in request or "output_config" in request else 0)
        usage = Usage(0, request.get("max_tokens", 0), 0, tokens)
        return self.cost(request["model"], usage, tokens, 0, request.get("speed") == "fast", batch)

    def cost(
        self, model: str, usage: Usage, hour: int = 0, searches: int = 0, fast: bool = False, batch: bool = False
    ) -> float | None:
        """None when the price is unknown. `hour` is how many of the cache writes last an hour."""
        if is_local(model):
            return 0.0
        if (price := self._stated.get(model)) is None:
            return _listed(model, usage, hour, searches, fast, batch)
        written = (usage.cache_write_tokens - hour) * _WRITE_5M + hour * _WRITE_1H
        read = usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        total = (usage.input_tokens + written) * price.input + read + usage.output_tokens * price.output
        return total / 1e6 * (0.5 if batch else 1)


@lru_cache(maxsize=16_384)
def _listed(model: str, usage: Usage, hour: int, searches: int, fast: bool, batch: bool) -> float | None:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=hour,
        web_searches=searches,
    )
    context = {"processing": "batch"} if batch else {"speed": "fast"} if fast else None
    try:
        return float(genai_prices.calc_price(counts, model, provider_id="anthropic", price_context=context).total_price)
    except LookupError:
        return None
