"""Reading what the user's own function or command says about an answer."""

from typing import Any, cast

from ...core.errors import GraderFailed
from ...core.graders.base import BaseGrader, Expense
from ...core.records import Answer, Case, Json, Mark
from ...core.text import as_text, shorten


class ProgramGrader(BaseGrader):
    expense = Expense.PROGRAM

    def ideal(self, case: Case) -> Answer | None:
        is_text = isinstance(case.expected, str | int | float) and not case.files
        return Answer(as_text(case.expected)) if is_text else None

    def wants_nothing(self, case: Case) -> bool:
        return case.expected == ""


def trial_data(case: Case, answer: Answer) -> Json:
    """Without the case's id and tags: a stored grade does not depend on them, so a grader must not either."""
    return {"input": case.input, "expected": case.expected, "output": answer.output, "tool_calls": answer.tool_calls}


def read_mark(value: Any, who: str) -> Mark:
    score, reason, extracted = value, "", None
    if isinstance(value, dict):
        fields = cast("Json", value)
        score = next((fields[key] for key in ("score", "pass", "passed") if key in fields), None)
        reason, extracted = fields.get("reason") or "", fields.get("extracted")
    elif isinstance(value, list) and len(pair := cast("list[Any]", value)) == 2 and isinstance(pair[1], str):
        score, reason = pair
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise GraderFailed(
            f"{who} gave {shorten(repr(cast('object', value)), 200)}, which is not a grade. It must give true, false, "
            "a number from 0 to 1, or one of those as `score` with a `reason`."
        )
    said = shorten(as_text(reason), 4000) or f"{who} gave {score}."
    return Mark(float(score), said, None if extracted is None else shorten(as_text(extracted), 200))
