"""The list prices and context windows that genai-prices knows. It is loaded when the first one is asked for."""

import re
from functools import lru_cache
from typing import NamedTuple

from evalclimb.core.records import Usage


class Listed(NamedTuple):
    """What the list says of a model. Both are None for one that it lacks."""

    usd: float | None = None
    context_window: int | None = None


@lru_cache(maxsize=16_384)
def listed(seller: str, model: str, usage: Usage, hourly: int = 0, fast: bool = False, batch: bool = False) -> Listed:
    """The cost of these tokens at a seller, such as `aws`. The other arguments are as in `Provider.cost`."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=hourly,
    )
    context = {"processing": "batch"} if batch else {"speed": "fast"} if fast else None
    try:
        price = genai_prices.calc_price(counts, model, provider_id=seller, price_context=context)
    except LookupError:
        return Listed()
    return Listed(float(price.total_price), price.model.context_window)


@lru_cache(maxsize=64)
def seller_at(address: str) -> str | None:
    """The seller whose API is at this address, if the list has it."""
    from genai_prices.data import providers

    return next((one.id for one in providers if re.match(one.api_pattern, address)), None)
