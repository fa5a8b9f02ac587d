"""One challenger against the incumbent, case by case, and the rules that hold under every goal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evalclimb.climb.search.design import Design
from evalclimb.climb.search.guardrails import (
    RESOURCES,
    fell,
    guarded,
    lost_check,
    must_pass_check,
    resource_checks,
    worsened,
)
from evalclimb.climb.search.totals import CaseTotals, Need, VariantTotals
from evalclimb.core.results import Check
from evalclimb.core.text import plural
from evalclimb.stats.arrays import Bools, Floats, Ints

DISAGREEMENT = 0.3
"""On a noisy app, a change in a case's expected score beyond this is checked with repeats."""
MOST_REPEATS = 3
ABOUT_THE_SAME = 1.1, 1.5
"""Under a cost or latency goal, the ratio to the lowest so far that a quality patch may have: at first, and at most."""


class Reverted(Exception):
    """The challenger cannot win. The message goes to the proposer, so it names no case."""


@dataclass(frozen=True)
class ShrunkEstimate:
    """A variant's expected score on each case: the mean of its trials, shrunk towards a prior (empirical Bayes).

    Cases get picked for having failed, and some failed by chance. Against a raw 0 any patch would seem to fix those,
    by regression to the mean. The baseline's prior is its mean score, and a challenger's is the incumbent's estimate.
    """

    variant: str
    totals: CaseTotals
    prior: Floats
    shrinkage: float = 0.0
    """The prior's weight in trials: 0 for a deterministic app."""
    rerun_variance: float = 0.0

    def expected(self) -> Floats:
        total, count = self.totals.total + self.shrinkage * self.prior, self.totals.count
        return np.divide(total, count + self.shrinkage, out=self.prior.copy(), where=count > 0)


class ChangeSum(NamedTuple):
    """A sum of per-case changes, its cluster-robust standard error, and how far it is above what counts as flat."""

    total: float
    standard_error: float
    slack: float


class Pair:
    """The two variants, and what their trials show. A method that enforces a rule raises `Reverted`."""

    def __init__(self, design: Design, totals: VariantTotals, incumbent: ShrunkEstimate, variant: str) -> None:
        self.design, self.variant, self._totals, self._incumbent = design, variant, totals, incumbent
        self._both = [variant, incumbent.variant]
        self._old, self._new = incumbent.totals, totals[variant]
        self.most_repeats = min(design.rules.repeats, MOST_REPEATS) if incumbent.shrinkage else 1
        self.change: Floats = np.zeros(design.size)
        """The challenger's expected score minus the incumbent's: 0 on a case that was not run."""
        self.run: Bools = np.zeros(design.size, bool)

    def challenger(self) -> ShrunkEstimate:
        old = self._incumbent
        return ShrunkEstimate(self.variant, self._new, old.expected(), old.shrinkage, old.rerun_variance)

    def once(self, cases: Ints) -> Iterator[list[Need]]:
        """Ask for the challenger's first trial of these cases, and then take it in."""
        yield [Need(self.variant, cases)]
        self._take_in(cases)

    def again(self, cases: Ints, repeats: int) -> Iterator[list[Need]]:
        """Ask for so many repeats of both variants on these cases, and then take them in."""
        yield [Need(variant, cases, repeats) for variant in self._both]
        self._take_in(cases)

    def run_both(self, cases: Ints, repeats: int = 1) -> None:
        self._totals.fill(self._both, cases, repeats)
        self._take_in(cases)

    def _take_in(self, cases: Ints) -> None:
        self.run[cases] = True
        challenger = self.challenger()
        change = challenger.expected() - challenger.prior
        if self._new.any_lost:
            # A lost trial counts against the patch even on a case that was failing anyway.
            extra = np.nan_to_num(self._new.lost) - np.nan_to_num(self._old.lost)
            change = np.where(extra > 0, np.minimum(change, -extra), change)
        unscored = (self._old.asked > 0) & (self._old.count == 0)
        self.change = np.where(self.run & ~unscored, change, 0.0)

    def disagreements(self, cases: Ints) -> Ints:
        return cases[np.abs(self.change[cases]) > (DISAGREEMENT if self._incumbent.shrinkage else 1e-9)]

    def rerun_error(self, cases: Ints) -> float:
        """How far one more trial of each disagreement could move the sum of the changes."""
        variance = len(self.disagreements(cases)) * self._incumbent.rerun_variance
        return math.sqrt(variance) / (1 + self._incumbent.shrinkage)

    def sum(self, cases: Ints) -> ChangeSum:
        change = self.change[cases]
        sums = np.bincount(self.design.clusters[cases], change)
        flat = float(change @ change) / max(2 * float(np.abs(change).sum()), 1e-9)
        total = float(change.sum())
        return ChangeSum(total, math.sqrt(sums @ sums), total - max(flat, 1e-9))

    def lost_note(self) -> str:
        count = int((self._new.lost > np.nan_to_num(self._old.lost)).sum()) if self._new.any_lost else 0
        lost = f"Lost cases: the app crashed, timed out or was cut off on {plural(count, 'case')}"
        return f"{lost}, which counts against the patch. " if count else ""

    def must_pass(self) -> None:
        cases = self.design.searched[self.design.must_pass[self.design.searched]]
        if len(cases):
            self.run_both(cases)
            rules, lower = self.design.rules, self._new.mean[cases] < self._incumbent.expected()[cases]
            self.run_both(cases[lower | fell(guarded(rules, self._old, self._new)[1:], cases)], rules.repeats)
            broken = int(worsened(rules, self._old, self._new)[cases].sum())
            _enforce(must_pass_check(broken), "A must-pass case failed.")

    def guardrails(self, baseline: CaseTotals) -> None:
        design = self.design
        _enforce(lost_check(self._old, self._new, design.clusters), "Lost cases.")
        for check in resource_checks(design.rules.goal, baseline, self._new, design.clusters):
            _enforce(check, "A guardrail failed.")

    def saves(self) -> bool:
        """Whether the challenger is really cheaper or faster than the incumbent, as far as it has been run."""
        return RESOURCES[self.design.rules.goal].saves(self._old, self._new, self.design.clusters)

    def hold(self, baseline: ShrunkEstimate) -> None:
        """Require of a saving that quality is within the margin of the original baseline, so losses cannot add up."""
        design, margin = self.design, self.design.rules.margin
        against = Pair(design, self._totals, baseline, self.variant)
        for name, cases in ("train", design.train), ("test", design.test), ("train and test", design.searched):
            self.run_both(cases)
            against.run_both(cases)
            against.run_both(against.disagreements(cases), self.most_repeats)
            rise = against.sum(cases)
            slack = rise.total + margin * len(cases) + (0 if cases is design.searched else rise.standard_error)
            if slack < -1e-9:
                raise Reverted(
                    f"{against.lost_note()}A regression: it saves, but quality on {name} fell further below the "
                    f"original baseline than the margin of {100 * margin:g} points."
                )
        if not self.saves():
            raise Reverted(f"No real saving: {design.rules.goal} is about the same as before.")

    def require_no_dearer(self, baseline: CaseTotals, cheapest: CaseTotals) -> None:
        """A quality patch may give back half of what has been saved, within limits."""
        resource, clusters = RESOURCES[self.design.rules.goal], self.design.clusters
        times, saved = resource.ratio(cheapest, self._new, clusters), resource.ratio(cheapest, baseline, clusters)
        limit = float(np.clip((1 + saved.mean) / 2 if saved else 1, *ABOUT_THE_SAME))
        if times and times.low > limit and resource.rise(cheapest, self._new) > resource.jitter:
            raise Reverted(f"No saving: {resource.name} per trial is {times.mean:.2f} times the lowest so far.")


def _enforce(check: Check, rule: str) -> None:
    if check.status == "fail":
        raise Reverted(f"{rule} {check.message}")
