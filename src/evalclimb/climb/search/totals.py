"""What the search has paid for: each variant's trials, summed by case."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evalclimb.climb.search.trial_source import Order, Outcomes, TrialSource
from evalclimb.stats.arrays import Floats, Ints


class CaseTotals:
    """One variant's trials, summed by case. A trial without a score is `asked` for, but is not in `count`."""

    def __init__(self, cases: int) -> None:
        self.asked: Ints = np.zeros(cases, np.intp)
        self._sums: Floats = np.zeros((6, cases))
        self.count: Floats = self._sums[0]
        self.total: Floats = self._sums[1]
        self.graded: Floats = self._sums[2]
        """Like `count`, with the trials whose grade merely lacks this metric."""
        self._average()
        self.any_lost = False
        self._trials: list[tuple[Order, Outcomes]] = []
        self._by_metric: dict[str | None, CaseTotals] = {}

    def add(self, order: Order, outcomes: Outcomes) -> None:
        self.asked += np.bincount(order.cases, minlength=len(self.asked))
        self.any_lost |= bool(outcomes.lost.any())
        self._trials.append((order, outcomes))
        scored, seen = ~np.isnan(outcomes.score), ~np.isnan(outcomes.metrics.get(None, outcomes.score))
        score = np.where(scored, outcomes.score, 0.0)
        rows = np.array([scored, score, seen, outcomes.lost, outcomes.cost, outcomes.seconds])
        np.add.at(self._sums.T, order.cases[seen], rows.T[seen])
        self._average()

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that the trials have."""
        return list(dict.fromkeys(name for _, one in self._trials for name in one.metrics if name is not None))

    def on(self, metric: str | None) -> "CaseTotals":
        """The totals so far with this metric as the score. None stands for the score itself, whatever the target."""
        if metric not in self._by_metric:
            self._by_metric[metric] = CaseTotals(len(self.asked))
        totals = self._by_metric[metric]
        for order, outcomes in self._trials[len(totals._trials) :]:
            totals.add(order, outcomes.on(metric))
        return totals

    def copy(self) -> "CaseTotals":
        """The totals so far, which later trials will not change."""
        totals = CaseTotals(len(self.asked))
        for order, outcomes in self._trials:
            totals.add(order, outcomes)
        return totals

    def grid(self) -> Floats:
        """The scores as cases by repeats, with NaN where there is none."""
        scores = np.full((len(self.asked), max(int(self.asked.max()), 1)), np.nan)
        for order, outcomes in self._trials:
            scores[order.cases, order.repeats] = outcomes.score
        return scores

    def _average(self) -> None:
        """Work out each case's means per trial, which are NaN where no trial has a score."""
        self.mean: Floats = self.total / np.where(self.count > 0, self.count, np.nan)
        means: list[Floats] = list(self._sums[3:] / np.where(self.graded > 0, self.graded, np.nan))
        self.lost, self.cost, self.seconds = means


class Need(NamedTuple):
    """So many repeats of one variant on these cases, counting those that it has."""

    variant: str
    cases: Ints
    repeats: int = 1


class VariantTotals:
    """Each variant's per-case totals. It asks the trial source only for the trials that they lack."""

    def __init__(self, source: TrialSource, cases: int, fresh: bool = False) -> None:
        self._source, self._fresh = source, fresh
        self._by_variant: dict[str, CaseTotals] = defaultdict(lambda: CaseTotals(cases))

    def __getitem__(self, variant: str) -> CaseTotals:
        return self._by_variant[variant]

    def fill(self, variants: list[str], cases: Ints, repeats: int = 1) -> None:
        """Bring the variants up to so many repeats of these cases, in one call to the trial source."""
        self.meet([Need(variant, cases, repeats) for variant in dict.fromkeys(variants)])

    def meet(self, needs: Sequence[Need]) -> None:
        """Run what the needs lack, in one call to the trial source. No two may be of the same variant."""
        orders: list[Order] = []
        for variant, cases, repeats in needs:
            numbers, which = np.nonzero(self[variant].asked[cases] <= np.arange(repeats)[:, None])
            if len(which):
                orders.append(Order(variant, cases[which], numbers))
        if orders:
            for order, outcomes in zip(orders, self._source(orders, fresh=self._fresh), strict=True):
                self[order.variant].add(order, outcomes)
