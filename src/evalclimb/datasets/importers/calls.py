"""The tool calls in a logged reply, in every dialect that logs use."""

from typing import Any, cast

from evalclimb.core.records import Json
from evalclimb.datasets.importers.turns import is_call, is_message, turn
from evalclimb.datasets.readers.values import fields, first, items, structure, tool_call_of

_ALTERNATIVES = ("choices", "candidates", "generations")
_HOLDERS = {"content", "parts", "kwargs", "data", "message", "messages", "output", "body", *_ALTERNATIVES}
_WRAPPERS = ("function", "toolUse", "functionCall")
_NAMES = ("name", "toolName", "tool_name")
_SIGNS = {*_WRAPPERS, *_NAMES}


def logged_calls(value: Any) -> list[Json]:
    """The `name` and `input` of each call in a response, or in the messages since the user last spoke."""
    if not value:
        return []
    held: Any = structure(value) if isinstance(value, str) else value
    if isinstance(held, list):
        return _in_list(cast("list[Any]", held))
    found = _in_object(cast("Json", held)) if isinstance(held, dict) else []
    return [] if found and _role(held) == "tool" else found  # A tool's result may hold anything.


def _role(value: Any) -> str | None:
    return turn(value).role if is_message(value) else None


def _in_list(members: list[Any]) -> list[Json]:
    found = [logged_calls(one) for one in members]
    asked = [at for at, one in enumerate(members) if _role(one) == "user"] if any(found) else []
    return [call for calls in found[asked[-1] + 1 if asked else 0 :] for call in calls]


def _in_object(data: Json) -> list[Json]:
    if listed := first(data, "tool_calls", "function_call"):
        return [call for one in items(listed) or [listed] for call in _read(one)]
    if not _SIGNS.isdisjoint(data) and is_call(data):
        return _read(data)
    for key, inner in data.items():
        if key in _HOLDERS and (found := logged_calls(items(inner)[:1] if key in _ALTERNATIVES else inner)):
            return found
    return []


def _read(block: Any) -> list[Json]:
    call = fields(first(fields(block), *_WRAPPERS)) or fields(block)
    found = tool_call_of(call | {"name": first(call, *_NAMES)})
    return [found] if found else []
