"""Checks that a code grader fits the app's outputs, so that a misfit is not mistaken for a bad app."""

from collections.abc import Iterable, Sequence
from itertools import islice

from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.records import Answer, Case, Trial
from evalclimb.core.results import Check
from evalclimb.core.text import plural
from evalclimb.graders.answers.declared import marked_answer
from evalclimb.graders.base import BaseGrader, CodeGrader, Expense

_COMMON = 0.3
"""A fitting grader finds no answer in a quarter of the outputs of some published runs, where the model gave none."""
_NOTABLE = 0.05
_ENOUGH = 10
_SAMPLE = 200


def fit_checks(grader: BaseGrader, trials: Sequence[Trial], outputs: Iterable[tuple[Case, Answer]]) -> list[Check]:
    """The `answers` check, or none if the grader seems to fit. It names no case, since some are held out.

    `outputs` is read only for a grader that searches whole outputs, so it may be loaded lazily.
    """
    graded = [trial for trial in trials if trial.status == "ok" and trial.score is not None]
    check = _unanswered(graded) or _nothing_passes(grader, graded) or _passes_on_working(grader, outputs)
    check = check or _never_right(grader, graded)
    return [check] if check else []


def _unanswered(graded: Sequence[Trial]) -> Check | None:
    missing = sum(not trial.answered for trial in graded)
    if missing < 2 or missing <= _NOTABLE * len(graded):
        return None
    message = (
        f"The grader could not find an answer in {missing:,} of {plural(len(graded), 'output')} "
        f"({missing / len(graded):.0%}), which scored 0. Read a few in the report. If the answer is there, say where "
        "with `after` or `field`, or choose another grader. If it is not, have the app end on `Answer: ...`."
    )
    return Check(name="answers", status="fail" if missing >= _COMMON * len(graded) else "warn", message=message)


def _nothing_passes(grader: BaseGrader, graded: Sequence[Trial]) -> Check | None:
    cases = {trial.case_id for trial in graded}
    if grader.expense > Expense.CODE or len(cases) < _ENOUGH or any(trial.score for trial in graded):
        return None
    message = (
        f"Not one of {plural(len(graded), 'output')} passed, which is more often the grader's fault than the app's. "
        "Read a few in the report, and check that they have the form of the expected answers."
    )
    return Check(name="answers", status="fail", message=message)


def _never_right(grader: BaseGrader, graded: Sequence[Trial]) -> Check | None:
    """A metric of plain code that is 0 on every case, as when a field has another name or form in the outputs."""
    never: list[str] = []
    for name in grader.metric_names:
        if grader.grader_of(name).expense == Expense.CODE and not any(one.metrics.get(name) for one in graded):
            never += [f"`{name}`"] * (len({one.case_id for one in graded if name in one.metrics}) >= _ENOUGH)
    message = (
        f"Not one output passed on {', '.join(never[:10])}, which is more often the grader's fault than the app's. "
        "Read a few with `failures --metric`, and check that they have the form of the expected answers."
    )
    return Check(name="answers", status="warn", message=message) if never else None


def _passes_on_working(grader: BaseGrader, outputs: Iterable[tuple[Case, Answer]]) -> Check | None:
    """Whether outputs that end on a marked answer pass on what they say before it."""
    searchers = [one for one in grader.parts if isinstance(one, CodeGrader) and one.searches_everything]
    sample = list(islice(outputs, _SAMPLE)) if searchers else []
    for part in searchers:
        passed = [(case, answer.output) for case, answer in sample if part.grade_sync(case, answer).score]
        marked = [(case, said) for case, output in passed if (said := marked_answer(without_thinking(output)))]
        lucky = sum(not part.grade_sync(case, Answer(said)).score for case, said in marked)
        if len(marked) > len(passed) / 2:  # The app marks its answers, so the rest gave none.
            lucky += len(passed) - len(marked)
        if lucky >= 2 and lucky > _NOTABLE * len(passed):
            message = (
                f"Of {plural(len(passed), 'passing output')} that were checked, {lucky:,} pass on their working and "
                "not on a final answer. If only the answer counts, use `label`, `number`, "
                "or `exact` with `after`."
            )
            return Check(name="answers", status="warn", message=message)
    return None
