"""How one trial is described in every report."""

from collections.abc import Sequence

from evalclimb.core.records import Case, Trial

from ..formats import percent

UNSCORED = {"truncated": "Cut off", "timeout": "Timed out", "error": "Error", "grader_error": "Grader error"}
SIGNS = {"good": "✓", "bad": "✗", "warn": "◐", "plain": "!"}


def standing(score: float) -> tuple[str, str]:
    """The tone and the word for a score or a metric."""
    return ("good", "Pass") if score >= 1 else ("bad", "Fail") if score <= 0 else ("warn", percent(score, 0))


def outcome(trial: Trial) -> tuple[str, str]:
    """A trial's tone and its result in a word or two. A provider's or grader's failure is neither pass nor fail."""
    score = trial.score
    if score is None:
        return "bad" if trial.lost else "plain", UNSCORED.get(trial.status, "Not graded")
    tone, word = standing(score)
    word = word if trial.answered else f"{word}, no answer found"
    return tone, f"{word}, refused" if trial.status == "refused" else word


def cases_run(cases: Sequence[Case], trials: Sequence[Trial]) -> list[Case]:
    tried = {trial.case_id for trial in trials}
    return [case for case in cases if case.id in tried]
