"""Other ways to write a request, for an endpoint that turns out to refuse the usual one.

Which endpoint and model take which field changes from month to month, and a refused request is free. So the endpoint
is asked, and its answer is kept for the run.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from evalclimb.core.json_values import find_json, pick
from evalclimb.core.messages.content import listed
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.records import Json
from evalclimb.core.text import to_json


class Adaptation(NamedTuple):
    """A change to a request, and the refusal that calls for it."""

    refusal: re.Pattern[str]
    change: Callable[[Json], Json]
    """It returns an equal request when there is nothing to change."""
    notice: str = ""
    """What the user is told, after the model's name. Empty when the answers stay the same."""


def adapted(request: Json, adaptations: Iterable[Adaptation]) -> Json:
    for one in adaptations:
        request = one.change(request)
    return request


def called_for(
    status: object, said: str, sent: Json, options: Iterable[Adaptation], had: Sequence[Adaptation]
) -> list[Adaptation]:
    """The options that answer an error and would change what was `sent`, which `had` some already."""
    said = said[:1000] if status in (400, 422) else ""  # The rest may quote the request.
    return [one for one in options if one not in had and one.refusal.search(said) and one.change(sent) != sent]


def _schema_in_prompt(request: Json) -> Json:
    if (schema := pick(request, "output_config.format.schema")) is None:
        return request
    asked = f"Give your final answer as JSON alone, with no other words, that fits this JSON Schema:\n{to_json(schema)}"
    system: str | list[Json] = request.get("system") or []
    blocks = [{"type": "text", "text": system}] if isinstance(system, str) else system
    changed: Json = request | {"system": [*blocks, {"type": "text", "text": asked}]}
    config = {name: value for name, value in changed.pop("output_config").items() if name != "format"}
    return changed | {"output_config": config} if config else changed


def _lenient_tools(request: Json) -> Json:
    if not request.get("tools"):
        return request
    return request | {"tools": [{k: x for k, x in tool.items() if k != "strict"} for tool in listed(request["tools"])]}


_UNKNOWN = r"(extra inputs|not (currently )?(supported|permitted|available)|unavailable|unsupported|unrecognized)"
_NO_STRUCTURE = (
    r"structured[_ ]outputs?.*(not supported|not enabled)|(not support|disallowed feature) structured[_ ]out"
)
_FORMAT = r"(output_config\.format|response_format)"
SCHEMA_IN_PROMPT = Adaptation(
    re.compile(rf"^(?!.*invalid schema).*({_FORMAT}[^.]*{_UNKNOWN}|{_UNKNOWN}[^.]*{_FORMAT}|{_NO_STRUCTURE})", re.I),
    _schema_in_prompt,
    "does not enforce a schema at this endpoint, so the schema goes into the system prompt.",
)
LENIENT_TOOLS = Adaptation(
    re.compile(rf"\bstrict\b[^.]*{_UNKNOWN}|{_UNKNOWN}.*\bstrict\b|{_NO_STRUCTURE}", re.I),
    _lenient_tools,
    "takes no `strict` tools at this endpoint, so their arguments are not enforced.",
)


_PARAMETERS = (
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "reasoning_effort", "reasoning.effort", "stop"),
    *("presence_penalty", "frequency_penalty", "logit_bias", "verbosity", "stream_options"),
)
_RENAMED = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


def _without(parameter: str) -> Adaptation:
    """For an error that names this parameter before any other. It is left out, or sent under its other name."""
    field, other = parameter.partition(".")[0], _RENAMED.get(parameter)
    names = "|".join(map(re.escape, _PARAMETERS))
    refusal = rf"^(?=.*(unsupported|not support|unrecognized|unknown (param|field)|not permitted|use .?{other}))"
    refusal += rf"((?!\b({names})\b).)*\b{re.escape(parameter)}\b"

    def change(request: Json) -> Json:
        rest = {name: value for name, value in request.items() if name != field}
        return rest | {other: request[field]} if other and field in request else rest

    done = f"it was sent as `{other}`" if other else "that was left out"
    return Adaptation(re.compile(refusal, re.I | re.S), change, f"does not accept this `{parameter}`, so {done}.")


@cache
def without_parameter() -> dict[str, Adaptation]:
    """By name, the adaptation for each parameter of OpenAI's APIs that some models refuse."""
    return {name: _without(name) for name in _PARAMETERS}


def with_bare_json(message: Json) -> Json:
    """A finished reply without the fence or the words around its JSON, as an enforced schema would have left it."""
    texts = [block["text"] for block in message["content"] if block["type"] == "text"]
    if message["stop_reason"] != "end_turn" or (found := find_json(without_thinking("".join(texts)))) is None:
        return message
    others = [block for block in message["content"] if block["type"] != "text"]
    return message | {"content": [*others, {"type": "text", "text": to_json(found)}]}
