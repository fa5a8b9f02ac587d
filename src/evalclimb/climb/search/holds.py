"""Held metrics as a guardrail in the race. Like the rest of the race it is a heuristic, and only the verdict proves.

Each is compared with the original baseline, so that the small losses of several patches cannot add up.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from evalclimb.climb.search.design import Design
from evalclimb.climb.search.pair import DISAGREEMENT, MOST_REPEATS, Pair, Reverted
from evalclimb.climb.search.totals import VariantTotals
from evalclimb.climb.search.wording import named
from evalclimb.core.results import Estimate
from evalclimb.stats.arrays import Floats, Ints
from evalclimb.stats.intervals import paired
from evalclimb.stats.noise import rerun_variance
from evalclimb.stats.tries import GateResult

CLEARLY = 2.0
"""A loss that is so many standard errors beyond the margin needs no further case or repeat."""
_OTHER_REASONS = 8
"""For how many reasons the test cases can revert a patch, besides staying flat, when nothing is held."""


class Holds:
    """The held metrics of one search. A method that enforces them raises `Reverted`."""

    def __init__(self, totals: VariantTotals, baseline: str, names: Sequence[str | None]) -> None:
        """Make it once the baseline has had its first reruns."""
        self._totals, self._baseline = totals, baseline
        self.first: Mapping[str | None, Floats] = {name: totals[baseline].on(name).grid() for name in names}
        """The baseline's first trials on each held metric, as cases by repeats."""
        self.reruns = {name: rerun_variance(grid) for name, grid in self.first.items()}

    def watch(self, pair: Pair, incumbent: str) -> None:
        """Drop a challenger that is already clearly beyond the margin, even if the cases that are left stay level."""
        design = pair.design
        cases = design.train if design.joined and not pair.run[design.test].any() else design.searched
        for name in self.first:
            slack, error = self._slack(pair, incumbent, name, cases)
            if slack < -CLEARLY * error:
                raise self._broken(pair, name)

    def require(self, pair: Pair, incumbent: str, cases: Ints) -> None:
        """Hold each metric on these cases, on all of which the challenger has run. A noisy loss must repeat."""
        for name, rerun in self.reruns.items():
            most = min(pair.design.rules.repeats, MOST_REPEATS) if rerun else 1
            for repeats in range(2, most + 2):
                slack, error = self._slack(pair, incumbent, name, cases)
                if slack >= 0:
                    break
                if repeats > most or slack < -CLEARLY * error:
                    raise self._broken(pair, name)
                changed = cases[np.abs(self._change(name, self._baseline, pair.variant)[cases]) > 1e-9]
                self._totals.fill([self._baseline, pair.variant], changed, repeats)

    def beyond(self, design: Design, variant: str) -> list[str | None]:
        """The held metrics on which a variant that has run on train and test is already beyond the margin."""
        gains = self.gains(variant, design.clusters)
        return [name for name, gain in gains.items() if gain.mean < -design.rules.margin - 1e-9]

    def gains(self, variant: str, clusters: Ints) -> dict[str | None, Estimate]:
        """Each held metric's change from the original baseline, on the cases that the variant has run."""
        changes = {name: self._change(name, self._baseline, variant) for name in self.first}
        return {name: paired(np.zeros(len(change)), change, clusters) for name, change in changes.items()}

    def fell(self, incumbent: str, variant: str, cases: Ints) -> list[int]:
        """Those of the cases on which some held metric is clearly lower than the incumbent's."""
        drops = (
            self._change(name, incumbent, variant)[cases] < -(DISAGREEMENT if rerun else 1e-9)
            for name, rerun in self.reruns.items()
        )
        return [case for drop in drops for case in cases[drop].tolist()]

    def _change(self, name: str | None, old: str, new: str) -> Floats:
        """The change on each case. A metric that the new variant's graded answers no longer get has fallen to 0."""
        after = self._totals[new].on(name)
        return np.where((after.graded > 0) & (after.count == 0), 0.0, after.mean) - self._totals[old].on(name).mean

    def _slack(self, pair: Pair, incumbent: str, name: str | None, cases: Ints) -> tuple[float, float]:
        """By how many cases the summed change is inside the margin, and the standard error of that sum."""
        design, change = pair.design, self._change(name, self._baseline, pair.variant)
        scored = np.count_nonzero(self._totals[self._baseline].on(name).count[cases])
        # Newly opened cases can put the incumbent itself beyond the margin. A patch answers only for further losses.
        floor = min(
            -design.rules.margin * scored, float(np.nansum(self._change(name, self._baseline, incumbent)[cases]))
        )
        sums = design.by_cluster(np.nan_to_num(change), cases)
        return float(sums.sum()) - floor + 1e-9, math.sqrt(sums @ sums)

    def _broken(self, pair: Pair, name: str | None) -> Reverted:
        """The reason has no figure, since the proposer reads it and the test cases have a part in it."""
        return Reverted(
            f"It breaks a held metric: {named(name)} fell further below the original baseline than the margin of "
            f"{100 * pair.design.rules.margin:g} points."
        )


def further_candidates(results: Sequence[GateResult], held: int) -> float:
    """What holds multiply `tries.candidates` by: each held metric is one more reason that a revert can give."""
    kept = [number for number, result in enumerate(results) if result == "kept"]
    return (1 + held / _OTHER_REASONS) ** min(results[: max(kept, default=0)].count("other"), 100)
