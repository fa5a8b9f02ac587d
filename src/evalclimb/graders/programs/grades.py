"""What the user's own function or command is told of a trial, and how its grade is read."""

from collections.abc import Collection
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, cast

from evalclimb.apps.attachments import attachment_blocks
from evalclimb.core.errors import CallFailed, GraderFailed
from evalclimb.core.messages.transcript import seen_messages, stated_messages
from evalclimb.core.records import Answer, Case, Grade, Json
from evalclimb.core.settings.metrics import MOST_METRICS, name_fault
from evalclimb.core.text import as_text, shorten
from evalclimb.graders.base import BaseGrader, Expense

if TYPE_CHECKING:
    from evalclimb.apps.isolation.proxy.server import ProxySession

_OF_CONVERSATIONS = ("conversation", "ended")
OFFERED = (
    "output",
    "expected",
    "input",
    "tool_calls",
    "files",
    "case",
    "transcript",
    "attachments",
    *_OF_CONVERSATIONS,
)
"""The names that a grading function's parameters may have."""
_FOR_COMMANDS = ("input", "expected", "output", "tool_calls", "attachments", "transcript")
_SILENCE = 0.5
"""Seconds. A grader that leaves a stream as soon as it has read enough has waited less than this."""
SCORE_KEYS = ("score", "pass", "passed")
_KEYS = (*SCORE_KEYS, "reason", "extracted")
_FORMS = "true, false, a number from 0 to 1, or one of those as `score` with a `reason`"
_NOT_APPLICABLE = "It does not apply to this case."
EVERY_METRIC = ("",)
"""The `Grade.zeroed` of a program that gave 0 and named no metric."""


class ProgramGrader(BaseGrader):
    expense = Expense.PROGRAM
    open_metrics = True

    def ideal(self, case: Case) -> Answer | None:
        is_text = isinstance(case.expected, str | int | float) and not case.files
        return Answer(as_text(case.expected)) if is_text else None

    def wants_nothing(self, case: Case) -> bool:
        return case.expected == ""


def trial_data(case: Case, answer: Answer, wanted: Collection[str] | None = None) -> Json:
    """What a program is told of a trial: those of `OFFERED` that it wants.

    The case's id and tags are left out: a stored grade does not depend on them, so a grader must not either.
    """
    held = answer.conversation
    if wanted is None:
        wanted = (*_FOR_COMMANDS, *(_OF_CONVERSATIONS if held else ()))
    fields = {"input": case.input, "expected": case.expected}
    data = fields | {"case": fields, "output": answer.output, "tool_calls": answer.tool_calls}
    data["files"] = dict(answer.files)
    data["attachments"] = [{"name": one.name, "path": one.path} for one in case.attachments]
    data |= {"conversation": list(held.messages) if held else [], "ended": held and held.ended}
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
    """A program's grade: a score, named scores, or both. Named scores alone give their mean."""
    fields = cast("Json", value) if isinstance(value, dict) else {}
    if not (named := _named_scores(fields, who)):
        score, reason = _score_of(value, who)
        grade = Grade(float(score), reason or f"{who} gave {score}.", zeroed=() if score else EVERY_METRIC)
    else:
        metrics = {name: float(one[0]) for name, one in named.items() if one}
        reasons = {name: one[1] if one else _NOT_APPLICABLE for name, one in named.items() if not one or one[1]}
        if fields.keys() & SCORE_KEYS:
            score = _score_of({key: fields[key] for key in SCORE_KEYS if key in fields}, who)[0]
        elif metrics:
            score = fmean(metrics.values())
        else:
            raise GraderFailed(f"{who} gave None for every metric, which leaves no score.")
        lines = (f"{name}: {value:.3g}. {reasons.get(name, '')}".strip() for name, value in metrics.items())
        reason = _text(fields.get("reason") or "\n".join(lines) or f"{who} gave {score}.")
        grade = Grade(float(score), reason, metrics=metrics, reasons=reasons)
    extracted = fields.get("extracted")
    return grade if extracted is None else replace(grade, extracted=shorten(as_text(extracted), 200))


def _named_scores(fields: Json, who: str) -> dict[str, tuple[float, str] | None]:
    """The score and reason under each name, beside the usual keys or in `metrics`. None does not apply."""
    given = {name: value for name, value in fields.items() if name not in _KEYS}
    if isinstance(given.get("metrics"), dict):
        given |= given.pop("metrics")
    if len(given) > MOST_METRICS:
        raise GraderFailed(f"{who} gave {len(given):,} metrics, and a grader may have {MOST_METRICS}.")
    named: dict[str, tuple[float, str] | None] = {}
    for name, value in given.items():
        if fault := "the name is a number" if name.isdigit() else name_fault(name):
            raise GraderFailed(f"{who} gave a metric that needs another name: {fault}.")
        try:
            named[name] = None if value is None else _score_of(value, who)
        except GraderFailed:
            raise GraderFailed(
                f"{who} gave `{name}`, which cannot be stored: {shorten(repr(value), 200)} is not a metric's score. "
                f"It must be {_FORMS}. Put anything else in the text of `reason`."
            ) from None
    return named


def _score_of(value: Any, who: str) -> tuple[float, str]:
    """The score and the reason, from a bare score, a pair or an object."""
    score, reason = value, ""
    if isinstance(value, dict):
        fields = cast("Json", value)
        score, reason = next((fields[key] for key in SCORE_KEYS if key in fields), None), fields.get("reason") or ""
    elif isinstance(value, list) and len(pair := cast("list[Any]", value)) == 2 and isinstance(pair[1], str):
        score, reason = pair
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        shown = shorten(repr(cast("object", value)), 200)
        raise GraderFailed(f"{who} gave {shown}, which is not a grade. It must give {_FORMS}, or an object of those.")
    return score, _text(reason)


def _text(reason: object) -> str:
    return shorten(as_text(reason), 4000)
