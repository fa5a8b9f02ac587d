"""From the `grader` section to a working grader."""

from pathlib import Path

from ...core.errors import BadInput
from ...core.graders.base import BaseGrader
from ...core.graders.label import Label
from ...core.graders.text import Contains, Exact, Regex
from ...core.records import Eval
from ...core.settings import grader as kinds
from ...core.settings.grader import GraderSettings, JudgeSettings, each_grader


def build_grader(eval: Eval) -> BaseGrader:
    """Raises `BadInput`, before anything is spent, for a grader that cannot work on these cases."""
    match settings := eval.settings.grader:
        case kinds.ExactSettings():
            return Exact(settings, eval.cases)
        case kinds.LabelSettings():
            return Label(settings, eval.cases)
        case kinds.ContainsSettings():
            return Contains(settings, eval.cases)
        case kinds.RegexSettings():
            return Regex(settings, eval.cases)
        case _:
            raise BadInput("This grader is not built yet.")


def grader_files(settings: GraderSettings, folder: Path) -> list[Path]:
    """The grader's own files. They are part of its fingerprint, and hidden from apps and proposers."""
    return []


def judge_models(settings: GraderSettings) -> list[str]:
    return list(dict.fromkeys(one.model for one in each_grader(settings) if isinstance(one, JudgeSettings)))
