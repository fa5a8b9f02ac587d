"""The graders. Their settings classes can be imported from here, as in `Label(field="queue")`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalclimb.core.default_models import plain_name
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.settings.grader import GraderSettings, JudgeSettings, each_grader
from evalclimb.graders.base import BaseGrader, refuse_assertions, require
from evalclimb.graders.combined import Combined
from evalclimb.graders.function import Function as Function
from evalclimb.graders.registry import TYPES, build_one, settings_class
from evalclimb.graders.weighted import Named, Weighted

if TYPE_CHECKING:  # Only for editors. `__getattr__` finds every type in `TYPES`.
    from evalclimb.graders.code.assertions import Assertions as Assertions
    from evalclimb.graders.code.contains import Contains as Contains
    from evalclimb.graders.code.exact import Exact as Exact
    from evalclimb.graders.code.fields import Fields as Fields
    from evalclimb.graders.code.json_schema import JsonSchema as JsonSchema
    from evalclimb.graders.code.label import Label as Label
    from evalclimb.graders.code.math import Math as Math
    from evalclimb.graders.code.number import Number as Number
    from evalclimb.graders.code.regex import Regex as Regex
    from evalclimb.graders.code.tool_call import ToolCall as ToolCall
    from evalclimb.graders.judging.pairwise import Pairwise as Pairwise
    from evalclimb.graders.judging.rubric import Rubric as Rubric
    from evalclimb.graders.programs.command import Command as Command
    from evalclimb.graders.programs.python import Python as Python


def __getattr__(name: str) -> Any:
    for type_name, place in TYPES.items():
        if place.endswith(f":{name}"):
            return settings_class(type_name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def build_grader(eval: Eval) -> BaseGrader:
    """The eval's grader. Raises `BadInput`, before anything is spent, for one that cannot work on these cases."""
    _check_apart(eval)
    listed = each_grader(eval.settings.grader)
    if not any(one.type == "assertions" for one in listed):  # A judge would pass over a case's assertions.
        for judge in (one for one in listed if isinstance(one, JudgeSettings)):
            refuse_assertions(eval.cases, judge.type)
    parts = [build_one(settings, eval) for settings in listed]
    if any(one.name for one in listed):
        grader = Weighted(parts)
        require(eval.cases, grader.applies_to, "weighted", "something to check for a grader with a weight above 0")
        return grader
    if any(one.weight is not None for one in listed):
        raise BadInput("A grader has a `weight`, but none has a `name`. Name each, as in `{name: queue, weight: 3}`.")
    if not any(part.given_names or part.settings.metric_weights for part in parts):
        return parts[0] if len(parts) == 1 else Combined(parts)
    if len(parts) > 1:
        raise BadInput(
            "A list of graders with no `name` scores their lowest and has no metrics, so it cannot take `weights` or "
            "named claims. Give each grader a `name`."
        )
    return Named(parts[0])


def grader_files(settings: GraderSettings, folder: Path) -> list[Path]:
    """The grader's own files and folders. They are part of its fingerprint, and hidden from apps and proposers."""
    return list(dict.fromkeys(path for one in each_grader(settings) for path in one.own_paths(folder)))


def judge_models(settings: GraderSettings) -> list[str]:
    return list(dict.fromkeys(one.model for one in each_grader(settings) if isinstance(one, JudgeSettings)))


def is_judge(settings: GraderSettings, model: str | None) -> bool:
    """Whether this model would grade its own answers. It is the same one with a date, or at another provider."""
    under_test, *judges = (re.sub(r"-\d{8}$", "", plain_name(name)) for name in (model or "", *judge_models(settings)))
    return under_test in judges


def _check_apart(eval: Eval) -> None:
    """Refuse a grader that shares its model or its file with the app."""
    app, grader = eval.settings.app, eval.settings.grader
    if is_judge(grader, app.api.model):
        raise BadInput(
            f"{app.api.model} is both the model under test and the judge, and models favour their own answers. "
            "Set the grader's `model` to another one."
        )
    entry = eval.folder / (app.python or "").rpartition(":")[0]
    if app.python and entry in grader_files(grader, eval.folder):
        raise BadInput(f"{entry.name} holds both the app and its grader. Move the grader to a file of its own.")
