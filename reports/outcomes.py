"""A run's outcome in a few words, for a list of runs."""

from typing import NamedTuple

from evalclimb.core.results import BaselineResult, ClimbResult, RunResult, VerdictResult
from evalclimb.graders.validation.checks import ValidationResult
from evalclimb.stats.alarms.regression import NightlyResult

from .formats import percent, points, ratio, words
from .views import headlines

ATTENTION = "⚠️"
"""Marks a bad outcome where text has no colour. Unlike most emoji, it also shows with no emoji font."""


class Outcome(NamedTuple):
    word: str
    """Such as `regression` or `do-not-merge`. It is empty for a run that only gives a score."""
    line: str
    """The word with the figures behind it."""
    summary: str
    """The same in whole sentences."""
    bad: bool = False
    """Whether something is wrong with the app or the eval. A patch that is not worth merging is not."""


def outcome_of(result: RunResult, headline: str) -> Outcome:
    """`headline` is the run's line in `evalclimb runs`, which stands in where a kind of run has no shorter one."""
    if isinstance(result, ClimbResult | VerdictResult):
        return Outcome(result.verdict, _verdict_line(result), result.details.summary)
    if isinstance(result, NightlyResult):
        night = result.night
        summary = f"{night.summary} {headlines.baseline_sentence(result)}"
        if not night.low and _untrusted(result):
            return Outcome("unhealthy", f"{_night_line(result)}, a health check failed", summary, True)
        return Outcome(night.outcome.replace("_", "-"), _night_line(result), summary, bool(night.low))
    if isinstance(result, BaselineResult):
        bad = _untrusted(result)
        line = percent(result.score.mean) + ", a health check failed" * bad
        return Outcome("unhealthy" * bad, line, headlines.baseline_sentence(result), bad)
    bad = isinstance(result, ValidationResult) and not result.passed
    return Outcome("unhealthy" * bad, headline, headline, bad)


def _untrusted(result: BaselineResult) -> bool:
    return any(check.status == "fail" for check in headlines.health_checks(result))


def _night_line(result: NightlyResult) -> str:
    night = result.night
    where = f" in {night.metric}" if night.metric else ""
    change = "" if night.drop is None else f" ({points(-night.drop)} points{where})"
    return f"{percent(result.score.mean)}, {words(night.outcome).lower()}{change}"


def _verdict_line(result: headlines.Judged) -> str:
    verdict, word = result.details, result.verdict.replace("-", " ")
    if not headlines.has_patch(result):
        score = f", {percent(verdict.baseline.mean)}" if verdict.baseline.cases else ""
        return f"{word}{score} ({'no patch was kept' if isinstance(result, ClimbResult) else 'the app is unchanged'})"
    if not verdict.gain.cases:
        return word
    where = f" in {verdict.metric}" if verdict.metric else ""
    goal = {"cost": verdict.cost_ratio, "latency": verdict.latency_ratio}.get(result.goal)
    saving = f", {result.goal} {ratio(goal.mean)}" if goal else ""
    scores = f"{percent(verdict.baseline.mean)} → {percent(verdict.final.mean)}"
    return f"{word}{saving}, {scores} ({points(verdict.gain.mean)} points{where})"
