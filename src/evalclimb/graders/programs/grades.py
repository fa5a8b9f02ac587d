"""What the user's own function or command is told of a trial, and how its grade is read."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, cast

from evalclimb.apps.attachments import attachment_blocks
from evalclimb.core.errors import CallFailed, GraderFailed
from evalclimb.core.messages.transcript import seen_messages, stated_messages
from evalclimb.core.records import Answer, Case, Grade, Json
from evalclimb.core.text import as_text, shorten
from evalclimb.graders.base import BaseGrader, Expense

if TYPE_CHECKING:
    from evalclimb.apps.isolation.proxy.server import ProxySession

OFFERED = ("output", "expected", "input", "tool_calls", "files", "case", "transcript", "attachments")
"""The names that a grading function's parameters may have."""
_FOR_COMMANDS = ("input", "expected", "output", "tool_calls", "attachments", "transcript")
_SILENCE = 0.5
"""Seconds. A grader that leaves a stream as soon as it has read enough has waited less than this."""
SCORE_KEYS = ("score", "pass", "passed")
_KEYS = (*SCORE_KEYS, "reason", "extracted")


class ProgramGrader(BaseGrader):
    expense = Expense.PROGRAM
    open_metrics = True

    def ideal(self, case: Case) -> Answer | None:
        is_text = isinstance(case.expected, str | int | float) and not case.files
        return Answer(as_text(case.expected)) if is_text else None

    def wants_nothing(self, case: Case) -> bool:
        return case.expected == ""


def trial_data(case: Case, answer: Answer, wanted: Collection[str] = _FOR_COMMANDS) -> Json:
    """What a program is told of a trial: those of `OFFERED` that it wants.

    The case's id and tags are left out: a stored grade does not depend on them, so a grader must not either.
    """
    fields = {"input": case.input, "expected": case.expected}
    data = fields | {"case": fields, "output": answer.output, "tool_calls": answer.tool_calls}
    data["files"] = dict(answer.files)
    data["attachments"] = [{"name": one.name, "path": one.path} for one in case.attachments]
    if "transcript" in wanted:
        messages = seen_messages(answer) or stated_messages(
            case, answer, attachment_blocks(case.input, case.attachments)
        )
        data["transcript"] = [
            {"role": one.role, "content": one.content, "text": one.text, "conversation": one.conversation}
            for one in messages
        ]
    return {name: data[name] for name in wanted}


def require_replies(session: "ProxySession", timed_out: bool = False) -> None:
    """Raises `CallFailed` if the provider failed or hung. Even if the program caught that, what it said is no grade."""
    if session.outages:
        raise next(iter(session.outages.values()))
    waited: float | None = getattr(session.model, "unanswered_seconds", None)
    if waited is not None and (timed_out or waited >= _SILENCE):
        raise CallFailed(f"The grader stopped waiting for Claude, which had given no reply in {waited:.3g} s.")


def read_grade(value: Any, who: str) -> Grade:
    score, reason, extracted = value, "", None
    if isinstance(value, dict):
        fields = cast("Json", value)
        score = next((fields[key] for key in SCORE_KEYS if key in fields), None)
        if unknown := [f"`{shorten(key, 60)}`" for key in fields if key not in _KEYS][:10]:
            raise GraderFailed(
                f"{who} gave {', '.join(unknown)}, which cannot be stored. A grade may hold `score` or `pass`, "
                "`reason` and `extracted`. Put anything else in the text of `reason`."
            )
        reason, extracted = fields.get("reason") or "", fields.get("extracted")
    elif isinstance(value, list) and len(pair := cast("list[Any]", value)) == 2 and isinstance(pair[1], str):
        score, reason = pair
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise GraderFailed(
            f"{who} gave {shorten(repr(cast('object', value)), 200)}, which is not a grade. It must give true, false, "
            "a number from 0 to 1, or one of those as `score` with a `reason`."
        )
    said = shorten(as_text(reason), 4000) or f"{who} gave {score}."
    return Grade(float(score), said, None if extracted is None else shorten(as_text(extracted), 200))
