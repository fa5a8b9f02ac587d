"""What a call cost, and the most that it could cost."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any, cast

from evalclimb.core.records import Json, Usage
from evalclimb.core.settings.eval import Price
from evalclimb.providers import provider_of

UNCOUNTED = "uncounted"
"""True in the `usage` of a reply whose endpoint reported no tokens, so that its cost is unknown and not zero."""
CAUTIOUS = Price(input=5, output=25)
"""What a model with no known price counts as against the budget. Few cost more. It is never shown as a cost."""
_WRITE_5M, _WRITE_1H = 1.25, 2.0
"""Cache writes, as multiples of the input price."""
_US_ONLY = 1.1
_SEARCH = 0.01
"""Dollars for one web search, in a batch too. Fetches cost only their tokens."""
_OWN_STEPS = ("message", "fallback_message")
_CONTEXT = 1_000_000
"""The most tokens that any model reads."""
_IMAGE_TOKENS = 5000
"""The API scales an image down until it takes fewer tokens than this."""
TOKENS_A_SECOND = 200
"""No model is taken to write faster, until it is seen to."""
_SERVER_TOOLS = ("web_", "code_execution", "tool_search", "advisor", "mcp_")


def usage_of(response: Json) -> Usage:
    """All the tokens that a reply was billed for."""
    parts = _billed(response["usage"])
    if len(parts) == 1:
        return _tokens(parts[0])
    return Usage(*map(sum, zip(*map(astuple, map(_tokens, parts)), strict=True)))


def _billed(usage: Json) -> list[Json]:
    """The usage of each time that a model ran. The top of `usage` omits compactions, advisors and refusals."""
    if not (steps := objects_in(usage.get("iterations"))):
        return [usage]
    return steps if any(step.get("type") in _OWN_STEPS for step in steps) else [usage, *steps]


def _tokens(usage: Json) -> Usage:
    return Usage(
        _count(usage, "input_tokens"),
        _count(usage, "output_tokens"),
        _count(usage, "cache_read_input_tokens"),
        _count(usage, "cache_creation_input_tokens"),
    )


def _count(counts: object, name: str) -> int:
    value = cast("Json", counts).get(name) if isinstance(counts, dict) else 0
    return value if isinstance(value, int) and value > 0 else 0


def _premium(part: Json) -> float:
    """The factor on every token's price, for a request or a reply's usage."""
    return _US_ONLY if part.get("inference_geo") == "us" else 1.0


def open_ended(request: Json, body: bytes) -> bool:
    """Whether the provider may read or write more than the request's size and `max_tokens` show."""
    if "max_tokens" not in request or any(map(request.get, ("mcp_servers", "container", "compaction", "fallbacks"))):
        return True
    if "compact" in str(request.get("context_management")):
        return True
    if any(str(tool.get("type")).startswith(_SERVER_TOOLS) for tool in objects_in(request.get("tools"))):
        return True
    return b'"document"' in body and any(source.get("type") != "text" for source in _sources(request, "document"))


def _input_bytes(request: Json, body: bytes) -> int:
    """The request's size, with each image counted as the most tokens that it can take."""
    images = _sources(request, "image") if b'"image"' in body else ()
    return len(body) + sum(_IMAGE_TOKENS - len(str(source.get("data", ""))) for source in images)


def _sources(part: Json, kind: str) -> Iterator[Json]:
    """The `source` of each block of this kind, tool results included."""
    for block in objects_in(part.get("messages") or part.get("content")):
        if block.get("type") == kind:
            yield from objects_in([block.get("source")])
        yield from _sources(block, kind)


def objects_in(items: object) -> list[Json]:
    """The objects in what should be a list of them. An app may send anything."""
    return [x for x in cast("list[Any]", items) if isinstance(x, dict)] if isinstance(items, list) else []


def unpriced(model: str) -> str:
    """What the user is told of a model that counts at the `CAUTIOUS` price."""
    return (
        f"{model} has no known price, so it counts against the budget at ${CAUTIOUS.input:g} and ${CAUTIOUS.output:g} "
        f'for a million tokens in and out. State its own: `prices: {{"{model}": {{input: 1, output: 5}}}}`.'
    )


class Prices:
    """Prices calls by the eval's `prices`, or else by their provider's list."""

    def __init__(self, stated: Mapping[str, Price], otherwise: Price | None = None) -> None:
        """`otherwise` is the price of a model that has none."""
        self._stated, self._otherwise = stated, otherwise

    def actual(self, model: str, response: Json, batch: bool = False) -> float | None:
        """What a reply to a request for this model cost. None when a price is unknown."""
        usage: Json = response["usage"]
        if usage.get(UNCOUNTED):
            return None
        total, fast = 0.0, usage.get("speed") == "fast"
        for step in _billed(usage):
            is_stated = step.get("type", "message") == "message" and model in self._stated
            ran = model if is_stated else step.get("model") or model
            tokens = _tokens(step)
            hourly = min(tokens.cache_write_tokens, _count(step.get("cache_creation"), "ephemeral_1h_input_tokens"))
            if (cost := self.cost(str(ran), tokens, hourly, fast, batch)) is None:
                return None
            total += cost
        return total * _premium(usage) + _SEARCH * _count(usage.get("server_tool_use"), "web_search_requests")

    def worst(self, request: Json, body: bytes, batch: bool = False) -> float | None:
        """The most that a request can cost: a token for each byte, all written to the cache if any asks to be."""
        tokens = min(_CONTEXT, _input_bytes(request, body) // 256 * 256 + 256)
        tokens += 1024 if "tools" in request or "output_config" in request else 0
        written = tokens if b"cache_control" in body else 0
        usage = Usage(tokens - written, request.get("max_tokens", 0), 0, written)
        cost = self.cost(request["model"], usage, written * (b'"1h"' in body), request.get("speed") == "fast", batch)
        return cost and cost * _premium(request)

    def likely(self, request: Json, body: bytes, seconds: float, seen: int = 0) -> float:
        """A generous guess at the cost of a request that ran for so many seconds, and was `seen` to write so much."""
        written = max(seen, min(request.get("max_tokens", 0), int(seconds * TOKENS_A_SECOND)))
        return self.cost(request["model"], Usage(min(_CONTEXT, _input_bytes(request, body) // 3), written)) or 0.0

    def cost(self, model: str, usage: Usage, hourly: int = 0, fast: bool = False, batch: bool = False) -> float | None:
        """Dollars for these tokens, or None when the price is unknown. The arguments are as in `Provider.cost`."""
        provider, name = provider_of(model)
        if provider.local:
            return 0.0
        if (price := self._stated.get(model)) is None:
            if (listed := provider.cost(name, usage, hourly, fast, batch)) is not None or not self._otherwise:
                return listed
            price = self._otherwise
        written = (usage.cache_write_tokens - hourly) * _WRITE_5M + hourly * _WRITE_1H
        read = usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
        total = (usage.input_tokens + written) * price.input + read + usage.output_tokens * price.output
        return total / 1e6 * (0.5 if batch else 1)
