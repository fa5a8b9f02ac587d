"""What must not get worse while the goal improves, and what counts as a real saving."""

from dataclasses import dataclass

import numpy as np

from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.totals import CaseTotals
from evalclimb.core.results import Check, Estimate
from evalclimb.core.settings.climb import Goal
from evalclimb.core.text import plural
from evalclimb.stats.arrays import Bools, Floats, Ints
from evalclimb.stats.intervals import paired, ratio

NOTABLE_RISE = 1.25
TOO_MANY_TIMES = 3.0
MOST_UNSCORED = 0.2


@dataclass(frozen=True)
class Resource:
    """What a trial uses up: money or time.

    The absolute amounts are per trial: they keep a few tokens or milliseconds from deciding.
    """

    name: Goal
    harmless_rise: float
    jitter: float
    real_saving: float
    """The least saving that counts, as a share of the old amount."""

    def of(self, totals: CaseTotals) -> Floats:
        return totals.cost if self.name == "cost" else totals.seconds

    def ratio(self, old: CaseTotals, new: CaseTotals, clusters: Ints) -> Estimate | None:
        return ratio(self.of(old), self.of(new), clusters)

    def rise(self, old: CaseTotals, new: CaseTotals) -> float:
        return known_mean(self.of(new) - self.of(old)) or 0.0

    def saves(self, old: CaseTotals, new: CaseTotals, clusters: Ints) -> bool:
        times = self.ratio(old, new, clusters)
        if times is None or -self.rise(old, new) <= self.jitter:
            return False
        return times.high < 1 and times.mean <= 1 - self.real_saving

    def check(self, old: CaseTotals, new: CaseTotals, clusters: Ints) -> Check | None:
        """The guardrail on this resource. It is None where there is nothing to compare, as with a free model."""
        times, rise = self.ratio(old, new, clusters), self.rise(old, new)
        name = self.name.capitalize()
        if times is None and rise > self.harmless_rise:
            return Check(name=self.name, status="fail", message=f"{name} per trial rose from nothing to {rise:.3g}.")
        if times is None:
            return None
        message = f"{name} per trial is {times.mean:.2f} times the baseline's."
        if times.low > TOO_MANY_TIMES and rise > self.harmless_rise:
            return Check(name=self.name, status="fail", message=f"{message} The limit is {TOO_MANY_TIMES:g} times.")
        if times.low > NOTABLE_RISE and rise <= self.jitter and self.name == "latency":
            message += f" That is under {self.jitter * 1000:g} ms more."
        notable = times.low > NOTABLE_RISE and rise > self.jitter
        return Check(name=self.name, status="warn" if notable else "pass", message=message)


RESOURCES: dict[Goal, Resource] = {
    "cost": Resource("cost", harmless_rise=0.01, jitter=0.0, real_saving=0.02),
    "latency": Resource("latency", harmless_rise=5.0, jitter=0.01, real_saving=0.1),
}


def known_mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def resource_checks(goal: Goal, baseline: CaseTotals, new: CaseTotals, clusters: Ints) -> list[Check]:
    checks = (resource.check(baseline, new, clusters) for name, resource in RESOURCES.items() if name != goal)
    return [check for check in checks if check]


def lost_check(old: CaseTotals, new: CaseTotals, clusters: Ints) -> Check:
    more = int((new.lost > old.lost).sum())
    if more <= (new.lost < old.lost).sum():
        return Check(name="lost cases", status="pass", message="The app finishes as many cases as before.")
    message = f"The app crashes, times out or is cut off on {plural(more, 'case')} that it used to finish."
    clear = paired(old.lost, new.lost, clusters).low > 0
    return Check(name="lost cases", status="fail" if clear else "warn", message=message)


def unscored_check(old: CaseTotals, new: CaseTotals) -> Check:
    """Trials that the provider or the grader failed on are left out, so too many of them could hide a loss."""
    run = (old.asked > 0) & (new.asked > 0)
    missing = int((run & ((old.graded == 0) | (new.graded == 0))).sum())
    if not missing:
        return Check(name="unscored cases", status="pass", message="Every case has a score for both variants.")
    message = f"Provider or grader errors left {missing:,} of {plural(int(run.sum()), 'case')} without a comparison."
    status = "fail" if missing > MOST_UNSCORED * run.sum() else "warn"
    return Check(name="unscored cases", status=status, message=message)


def guarded(rules: Rules, old: CaseTotals, new: CaseTotals) -> list[tuple[CaseTotals, CaseTotals]]:
    """What a must-pass case may not get worse on: the target, the score and each held metric."""
    others = dict.fromkeys([*[None] * (rules.metric is not None), *rules.hold])
    return [(old, new), *((old.on(name), new.on(name)) for name in others)]


def fell(pairs: list[tuple[CaseTotals, CaseTotals]], cases: Ints) -> Bools:
    """Which of the cases have a lower mean in any of these pairs of totals."""
    return np.logical_or.reduce(
        [np.zeros(len(cases), bool), *(new.mean[cases] < old.mean[cases] for old, new in pairs)]
    )


def worsened(rules: Rules, old: CaseTotals, new: CaseTotals) -> Bools:
    return np.logical_or.reduce([_worsened(*pair) for pair in guarded(rules, old, new)])


def _worsened(old: CaseTotals, new: CaseTotals) -> Bools:
    """The cases that got worse, beyond one stray trial in three or the rerun variance of a graded score."""
    drop = old.mean - new.mean
    before, after = (np.fmax.reduce(one, axis=1) == np.fmin.reduce(one, axis=1) for one in (old.grid(), new.grid()))
    return (drop > 0.34) | (before & after & (drop > 1e-9))  # Where all repeats agree, any drop counts.


def must_pass_check(count: int) -> Check:
    if count:
        return Check(name="must-pass cases", status="fail", message=f"It breaks {plural(count, 'must-pass case')}.")
    return Check(name="must-pass cases", status="pass", message="No must-pass case got worse.")
