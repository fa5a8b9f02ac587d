"""The nightly rule: what tonight's scores mean, given the nights before. `benchmarks/nightly.py` measures it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Literal

import numpy as np
from pydantic import BaseModel

from evalclimb.core.results import BaselineResult
from evalclimb.core.text import plural
from evalclimb.stats.alarms.drop import Drop, drop
from evalclimb.stats.arrays import Floats, Ints
from evalclimb.stats.health import case_means

Outcome = Literal[
    "first", "steady", "improved", "regression", "drift", "unresolved", "recovered", "model_changed", "edited",
    "accepted",
]  # fmt: skip
Grading = Literal["same", "old_rules", "other_grader"]
"""How an earlier run's scores were made: as tonight's, by the same grader under older built-in rules, or by another."""

NIGHTLY_CHECK = "nightly"
"""The name of the check that holds a night's finding. It is about the app, where the others are about the score."""
REFERENCE_NIGHTS = 14
DRIFT_NIGHTS = 7
REGRESSION_ALPHA = 0.005
DRIFT_ALPHA = 0.0004
RISE_ALPHA = 0.00002
"""One-sided significance levels. A rise's is strict, as a lucky reference would make every later night look bad."""


class Conditions(BaseModel, frozen=True):
    """What a night ran on, to tell a change of the eval from a change of the app."""

    cases: str
    grader: str
    variant: str
    setup: str
    served_models: list[str]
    rules: int = 1
    """As `Provenance.grading_rules`. A variant's id may change with it, though the app has not."""
    branch: str | None = None
    """The git branch, unless it is the default one."""


class Night(BaseModel, frozen=True):
    """What the rule found on one night."""

    run_id: str
    conditions: Conditions
    outcome: Outcome
    summary: str
    drop: float | None = None
    """The reference minus the nights in question, on the `compared` cases that they share."""
    compared: int = 0
    reference: list[str] = []
    """The runs that tonight was held against."""
    low: list[str] = []
    """The runs since the score fell, tonight's last. Empty when it has not."""
    restarts: bool = False
    """Later nights are not compared with those before this one."""
    metric: str | None = None
    """The metric that this finding is about. None stands for the score."""
    score: "Night | None" = None
    metrics: "dict[str, Night]" = {}
    """With named metrics, the score and each of them have a finding, and the night's own is the most urgent."""

    def of(self, metric: str | None) -> "Night | None":
        """The finding on one metric, or with None on the score."""
        return self.score or self if metric is None else self.metrics.get(metric)

    @property
    def low_metrics(self) -> list[str]:
        return [name for name, night in self.metrics.items() if night.low]

    @property
    def alarm(self) -> bool:
        """The score has newly fallen."""
        return bool(self.low) and self.outcome != "unresolved"


class Flip(BaseModel, frozen=True):
    """A case whose score, or the metric that the night's finding is about, moved by half or more."""

    case_id: str
    before: float
    now: float


class NightlyResult(BaselineResult, frozen=True):
    night: Night
    flipped: list[Flip]
    """The cases that moved against the reference nights, worst first."""
    cost_per_trial: float | None
    seconds_per_trial: float | None
    trend: str
    """The path of the trend page."""


def flips(case_ids: Sequence[str], reference: Floats, now: Floats) -> list[Flip]:
    """The cases that flipped, worst first. `reference` is nights by cases."""
    before = case_means(reference.T)
    moved = sorted(np.flatnonzero(np.abs(now - before) >= 0.5).tolist(), key=lambda n: now[n] - before[n])
    return [Flip(case_id=case_ids[n], before=before[n], now=now[n]) for n in moved]


@dataclass(frozen=True)
class Tonight:
    """What the rule needs to know of tonight's run, and how it reads the earlier ones."""

    run_id: str
    conditions: Conditions
    scores: Callable[[str], Floats]
    """Any run's score on each of tonight's cases, with NaN where it has none."""
    clusters: Ints
    min_drop: float
    accept: bool = False
    grading: Callable[[str], Grading] = lambda _: "same"
    finished: Callable[[str], Floats] | None = None
    """As `scores`, for the share of trials that the app did not lose."""
    metric: str | None = None
    """The metric that `scores` gives, if it is not the score."""
    share: float = 1.0
    """Its part of each significance level."""
    may_rise: bool = True
    """Whether a clear gain becomes the new level."""


def judge(tonight: Tonight, history: Sequence[Night]) -> Night:
    """Tonight's finding. `history` is the earlier nights of the same eval, oldest first."""
    past = history[max((n for n, night in enumerate(history) if night.restarts), default=0) :]
    rule = _Alarm(tonight, past)
    if not past:
        return rule.restart("first", "First night: later nights are compared with it.")
    if tonight.accept:
        return rule.restart("accepted", "Accepted: later nights are compared with this one.")
    last = past[-1]
    reference = last.reference if last.low else rule.recent or _Alarm(tonight, past, "old_rules").recent
    gradings = {tonight.grading(run) for run in (*reference, *last.low)}
    if not reference or "other_grader" in gradings:
        return rule.restart("edited", "The grader was edited, so the history starts again.")
    if not rule.compare(reference, rule.now).cases:
        return rule.restart("edited", "No case is as it was on earlier nights, so the history starts again.")
    if "old_rules" in gradings:
        return _Alarm(tonight, past, "old_rules").across_rules(reference)
    return rule.after_a_fall() if last.low else rule.regression() or rule.drift() or rule.no_fall()


class _Alarm:
    def __init__(self, tonight: Tonight, past: Sequence[Night], grading: Grading = "same") -> None:
        """Only the nights that were graded in this way can be the reference."""
        self.tonight, self.past, self.now = tonight, past, [tonight.run_id]
        self.scores, self._grading = cache(tonight.scores), grading
        self._in = f" in `{tonight.metric}`" if tonight.metric else ""
        self._subject = f"`{tonight.metric}`" if tonight.metric else "the score"

    @cached_property
    def healthy(self) -> list[str]:
        """The first and the last nights that were not low. So a regression cannot become the new normal by lasting."""
        runs = [night.run_id for night in self.past if not night.low]

        def ends(ordered: Iterable[str]) -> Iterable[str]:
            usable = (run for run in ordered if self.tonight.grading(run) == self._grading)
            return islice(usable, REFERENCE_NIGHTS + DRIFT_NIGHTS)

        needed = {*ends(runs), *ends(reversed(runs))}  # Those between are never read, and so never graded again.
        return [run for run in runs if run in needed]

    @property
    def recent(self) -> list[str]:
        return self.healthy[-REFERENCE_NIGHTS:]

    def compare(self, earlier: Sequence[str], later: Sequence[str], *, rise: bool = False) -> Drop:
        before, after = (np.array([self.scores(run) for run in runs]) for runs in (earlier, later))
        return drop(before, after, self.tonight.clusters, self.tonight.min_drop, rise=rise)

    def significant(self, change: Drop, alpha: float) -> bool:
        return change.significant(alpha, self.tonight.min_drop)

    def night(
        self, outcome: Outcome, summary: str, reference: Sequence[str] = (), low: Sequence[str] = (), *,
        restarts: bool = False, change: Drop | None = None,
    ) -> Night:  # fmt: skip
        change = change or (self.compare(reference, self.now) if reference else None)
        return Night(
            run_id=self.tonight.run_id,
            conditions=self.tonight.conditions,
            outcome=outcome,
            summary=summary,
            drop=change.size if change else None,
            compared=change.cases if change else 0,
            reference=list(reference),
            low=list(low),
            restarts=restarts,
            metric=self.tonight.metric,
        )

    def restart(self, outcome: Outcome, summary: str) -> Night:
        return self.night(outcome, summary, restarts=True)

    def fell(self, reference: Sequence[str], alpha: float = REGRESSION_ALPHA) -> bool:
        return self.significant(self.compare(reference, self.now), alpha * self.tonight.share)

    def regression(self) -> Night | None:
        return self.fall(self.recent, self.now) if self.fell(self.recent) else None

    def fall(self, reference: Sequence[str], low: Sequence[str]) -> Night:
        gap = _gap(self.compare(reference, self.now), reference)
        if swap := self.model_swap():
            return self.night("model_changed", f"{swap}, and {self._subject} is {gap}.", reference, low)
        old, new = self.past[-1].conditions, self.tonight.conditions
        if old.variant == new.variant:
            cause = "The app's files and settings did not change."
        elif old.rules == new.rules:
            cause = "The app changed since last night."
        else:
            cause = "evalclimb was upgraded since last night, so it cannot tell whether the app changed."
        return self.night("regression", f"Regression{self._in}: {gap}. {cause}", reference, low)

    def across_rules(self, reference: Sequence[str]) -> Night:
        """The reference was graded under older rules, and cannot be graded again. Only lost trials prove a new fall."""
        last, finished = self.past[-1], self.tonight.finished
        if finished and _Alarm(replace(self.tonight, scores=finished), self.past).fell(last.low or reference):
            return self.fall(reference, self.now)
        doubt = "The built-in graders' rules have changed since those nights, which cannot be graded again for free"
        if last.low:
            night = self.after_a_fall(new_fall=self.tonight.grading(last.run_id) == "same")
            return night.model_copy(update={"summary": f"{night.summary} {doubt}."})
        gap = _gap(self.compare(reference, self.now), reference)
        if not self.fell(reference):
            return self.no_fall().model_copy(update={"restarts": True})
        summary = f"No alarm: {self._subject} is {gap}, but that may be only a change in grading. {doubt}."
        summary += f" {swap}." if (swap := self.model_swap()) else ""
        outcome = "model_changed" if swap else "edited"
        return self.night(outcome, f"{summary} The history starts again.", reference, restarts=True)

    def drift(self) -> Night | None:
        """The last week against the nights before it, and against the first ones, which no slow slide can move."""
        week = min(DRIFT_NIGHTS, (len(self.healthy) + 1) // 2)
        if week < 3:
            return None
        earlier, later = self.healthy[: 1 - week], self.healthy[1 - week :] + self.now
        for reference in dict.fromkeys([tuple(earlier[:REFERENCE_NIGHTS]), tuple(earlier[-REFERENCE_NIGHTS:])]):
            change = self.compare(reference, later)
            sure = self.significant(change, DRIFT_ALPHA * self.tonight.share)
            if sure and self.compare(reference, self.now).size >= change.size / 2:
                summary = f"Slow drift{self._in}: the last {week} nights are {_gap(change, reference)}."
                return self.night("drift", summary, reference, later, change=change)
        return None

    def after_a_fall(self, new_fall: bool = True) -> Night:
        """With `new_fall` off, a further fall raises no second alarm."""
        reference, before = self.past[-1].reference, self.past[-1].low
        low = [*before, *self.now][-DRIFT_NIGHTS:]
        change, lately = self.compare(reference, self.now), self.compare(reference, low)
        before = [run for run in before if self.tonight.grading(run) == self.tonight.grading(before[-1])]
        if new_fall and self.fell(reference) and self.fell(before, REGRESSION_ALPHA / 4):
            return self.fall(reference, self.now)
        rise = self.compare(before, self.now, rise=True)
        back_up = not self.significant(change, 0.2) and (rise.p_value < 0.05 or rise.size >= 3 * self.tonight.min_drop)
        faded = lately.p_value > REGRESSION_ALPHA or lately.size < 0.75 * self.tonight.min_drop
        gap = _gap(change, reference)
        if back_up or (faded and not self.significant(change, 0.05)):
            return self.night("recovered", f"Recovered{self._in}: {gap}, which is no alarm.", reference)
        summary = f"Still low{self._in}: {gap}. Fix the app, or run with --accept to make this the new level."
        return self.night("unresolved", summary, reference, low)

    def no_fall(self) -> Night:
        change = self.compare(self.recent, self.now)
        gap = _gap(change, self.recent)
        alpha, higher = RISE_ALPHA * self.tonight.share, self.tonight.may_rise and change.size < 0
        rose = higher and self.significant(self.compare(self.recent, self.now, rise=True), alpha)
        if swap := self.model_swap():
            return self.night("model_changed", f"{swap}. No regression: {gap}.", self.recent, restarts=rose)
        if rose:
            return self.night("improved", f"Improved: {gap}. This is the new level.", self.recent, restarts=True)
        if self.past[-1].conditions.grader != self.tonight.conditions.grader:
            summary = f"The grader was edited, and earlier nights were graded again. No regression: {gap}."
            return self.night("edited", summary, self.recent)
        if self.past[-1].conditions.cases != self.tonight.conditions.cases:
            return self.night("edited", f"The cases were edited. No regression: {gap}.", self.recent)
        return self.night("steady", f"No regression: {gap}.", self.recent)

    def model_swap(self) -> str | None:
        """Only the provider's doing counts. A model that the user chose is an edit of the app."""
        old, new = self.past[-1].conditions, self.tonight.conditions
        known = {model for night in self.past[-DRIFT_NIGHTS:] for model in night.conditions.served_models}
        if old.setup != new.setup or not old.served_models or set(new.served_models) <= known:
            return None
        return f"The served model changed from {', '.join(old.served_models)} to {', '.join(new.served_models)}"


def _gap(change: Drop, reference: Sequence[str]) -> str:
    gap = f"{abs(change.size) * 100:.1f} points {'below' if change.size > 0 else 'above'}"
    gap = gap if abs(change.size) >= 0.0005 else "level with"
    return f"{gap} {plural(len(reference), 'earlier night')} on {plural(change.cases, 'case')}"
