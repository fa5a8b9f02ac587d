"""Looking into records whose parts may be missing, of another type, or held as text, as in a table's cell."""

import ast
import json
import re
import warnings
from typing import Any, cast

from evalclimb.core.json_values import as_list, as_object
from evalclimb.core.records import Json
from evalclimb.datasets.readers.base import Row
from evalclimb.datasets.readers.json_stream import decoded

_LONGEST_LITERAL = 1 << 20
YES = ("true", "yes", "y", "vrai", "wahr", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина")
NO = ("false", "no", "n", "faux", "falsch", "falso", "onwaar", "fałsz", "ложь")
"""Excel saves a true or false cell in its own language."""
TOOL_CALLS = "a list of objects, each with `name` and `input`"


def structure(value: Any) -> Any:
    """The list or object that a cell holds as JSON, or as pandas writes one. Anything else comes back as it is."""
    if not isinstance(value := decoded(value), str) or len(value) > _LONGEST_LITERAL:
        return value
    if not re.match(r"\s*(\[\s*)?(\{\s*)?(?<=[\[{\s])'", value) or value.lstrip()[0] == "'":
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            return decoded(json.dumps(ast.literal_eval(value.strip())))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return value


def dig(value: Any, *path: str | int) -> Any:
    """The value at this path, through JSON text on the way, or None."""
    for step in path:
        value = decoded(value) if type(value) is str else value
        if isinstance(value, dict):
            value = cast("dict[str | int, Any]", value).get(step)
        elif isinstance(step, int) and (members := items(value)):
            value = members[step]
        else:
            return None
    return value


def items(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value := decoded(value), list) else []


def fields(value: Any) -> Json:
    return cast("Json", value) if isinstance(value := decoded(value), dict) else {}


def first(data: Json, *names: str) -> Any:
    """The first of these fields that holds anything."""
    for name in names:
        if value := data.get(name):
            return value
    return None


def tool_calls_of(row: Row, strict: bool = True) -> tuple[Json, ...]:
    """Each call's `name` and `input`. If the row's `tool_calls` holds anything else, that is an error or no calls."""
    calls = [tool_call_of(item) for item in as_list(structure(row.get("tool_calls")) or None)]
    if None in calls and strict:
        raise row.error(f"`tool_calls` must be {TOOL_CALLS}.")
    return () if None in calls else tuple(filter(None, calls))


def tool_call_of(item: Any) -> Json | None:
    """One call as Anthropic, OpenAI or LangChain write it."""
    call = as_object(item) or {}
    call = as_object(call.get("function")) or call
    given = as_object(first(call, "input", "arguments", "args") or {})
    name = call.get("name")
    return {"name": name, "input": given} if isinstance(name, str) and given is not None else None
