"""The built-in types of grader, and how what the user gives as `grader` becomes their settings."""

from difflib import get_close_matches
from pkgutil import resolve_name
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, TypeAdapter

from evalclimb.core.eval import Eval
from evalclimb.core.settings.grader import BaseGraderSettings
from evalclimb.core.settings.metrics import MetricName
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.function import Function, FunctionGrader

TYPES = {
    "exact": "code.exact:Exact",
    "label": "code.label:Label",
    "number": "code.number:Number",
    "math": "code.math:Math",
    "contains": "code.contains:Contains",
    "regex": "code.regex:Regex",
    "fields": "code.fields:Fields",
    "json_schema": "code.json_schema:JsonSchema",
    "tool_call": "code.tool_call:ToolCall",
    "assertions": "code.assertions:Assertions",
    "command": "programs.command:Command",
    "python": "programs.python:Python",
    "rubric": "judging.rubric:Rubric",
    "pairwise": "judging.pairwise:Pairwise",
}
"""Each `type`, with the module and name of its settings class. A module is imported when its type is first used.

Beside the settings class `Name` stands the class `NameGrader`, which is made from those settings and the eval.
"""

_OTHER_TOOLS_NAMES = {
    "equals": "exact",
    "match": "exact",
    "includes": "contains",
    "classification": "label",
    "choice": "label",
    "judge": "rubric",
    "llm": "rubric",
    "tests": "command",
    "skill": "tool_call",
}


def settings_class(name: str) -> type[BaseGraderSettings]:
    if name not in TYPES:
        near = get_close_matches(name.lower(), [*TYPES, *_OTHER_TOOLS_NAMES], n=1)
        hint = f"Did you mean `{_OTHER_TOOLS_NAMES.get(near[0], near[0])}`? " if near else ""
        raise ValueError(f"unknown type `{name}`. {hint}The types are: {', '.join(TYPES)}.")
    return resolve_name(f"evalclimb.graders.{TYPES[name]}")


def build_one(settings: BaseGraderSettings, eval: Eval) -> BaseGrader:
    if isinstance(settings, Function):
        return FunctionGrader(settings, eval)
    return resolve_name(f"evalclimb.graders.{TYPES[settings.type]}Grader")(settings, eval)


def _is_function(given: object) -> bool:
    return callable(given) or hasattr(given, "grade")


def _is_grader(given: Any) -> bool:
    if isinstance(given, dict):
        return "type" in given or _is_function(cast("dict[str, Any]", given).get("function"))
    return isinstance(given, BaseGraderSettings) or _is_function(given) or (isinstance(given, str) and given in TYPES)


def _is_by_name(given: dict[Any, Any]) -> bool:
    """Whether a mapping holds graders by their names. `{typ: exact}` is rather one grader with a misspelt key."""
    if isinstance(given.get("type"), str) or _is_function(given.get("function")):
        return False
    return any(_is_grader(one) and (len(given) > 1 or not isinstance(one, str)) for one in given.values())


def _named(name: Any, settings: BaseGraderSettings) -> BaseGraderSettings:
    if settings.name not in (None, name):
        raise ValueError(f"`{name}` also has `name: {settings.name}`. Remove one of its two names.")
    return settings.model_copy(update={"name": name})


def read_grader(given: Any) -> BaseGraderSettings:
    """The settings of one grader. The type is picked first, so that a `ValueError` speaks of that type alone."""
    if isinstance(given, BaseGraderSettings):
        return given
    if _is_function(given):
        return Function(given)
    data: Any = {"type": given} if isinstance(given, str) else given
    if isinstance(data, dict) and _is_function((fields := cast("dict[str, Any]", data)).get("function")):
        return Function(**fields)
    if not isinstance(data, dict) or "type" not in data:
        raise ValueError(f"needs a `type`, as in `{{type: exact}}`. The types are: {', '.join(TYPES)}.")
    return settings_class(str(cast("dict[str, Any]", data)["type"])).model_validate(data)


_OneGrader = Annotated[Any, BeforeValidator(read_grader)]


def read_graders(given: Any) -> BaseGraderSettings | list[BaseGraderSettings]:
    """The settings of the whole `grader` section."""
    if isinstance(given, dict) and _is_by_name(by_name := cast("dict[Any, Any]", given)):
        read = TypeAdapter(dict[MetricName, _OneGrader]).validate_python(by_name)
        return [_named(name, settings) for name, settings in read.items()]
    if not isinstance(given, list | tuple):
        return read_grader(given)
    if not given:
        raise ValueError("is an empty list. Give at least one grader, as in `{type: exact}`.")
    return TypeAdapter(list[_OneGrader]).validate_python(given)
