"""The race of one challenger against the incumbent on quality, which ends as soon as the rest is not worth running.

This is a heuristic that saves trials. It claims no error rate: only the verdict does.
"""

import math
from collections.abc import Iterator

import numpy as np

from evalclimb.climb.search.forecast import Forecast, Volatility, expected_improvement, informative_first
from evalclimb.climb.search.pair import Pair, Reverted
from evalclimb.climb.search.totals import Need
from evalclimb.core.results import Estimate
from evalclimb.stats.arrays import Bools, Ints
from evalclimb.stats.intervals import paired, t_quantile

KEEP_MARGIN = 0.25
"""How many standard errors train and test together must rise by."""
PRICE = 0.04
"""The improvement, in cases, that a patch which is behind must promise for each change among the cases left to run."""
FIRST_SHARE, SMALLEST_BATCH, GROWTH = 0.07, 8, 1.5
"""The first batch is this share of the cases, or that many. Each further batch multiplies the cases run by `GROWTH`."""
SIDE_BY_SIDE = 0.15
"""The share of the cases up to which all patches of a race run together."""

NO_TRAIN_GAIN = "No train gain: it fixes no more failing train cases than chance would, so it was run no further."
FLAT_TEST = "Train rose and test stayed flat: suspected overfitting."
_REGRESSION = "A regression: it fixes some failing cases, but breaks too many that passed."
_ONLY_BREAKS = "No train gain, and a regression: it broke cases that passed, and fixed none of those that it ran on."
_UNCLEAR = "No clear gain: train and test rose by too little to tell from noise."


class FixesNothing(Reverted):
    """The challenger ran on every failing case of train or of test, and improved none."""


class Race:
    """The steps of one race. Several races can take their steps side by side, since each only says what it needs."""

    def __init__(self, pair: Pair, failing: Bools, volatility: Volatility, rng: np.random.Generator) -> None:
        self.pair, self._design, self._failing = pair, pair.design, failing
        self._weights, self._usual_change = volatility.weights(failing), volatility.usual_change
        self._order = informative_first(self._design.searched, self._weights, rng)
        self._steps = self._train_then_test() if self._design.joined else self._informative_first()
        self.lead = 0.0
        """By how many standard deviations the challenger is expected to win. Infinite once it has run on all cases."""
        self.needs: list[Need] | None = None
        """The trials of the next step. None once the challenger has won."""

    def advance(self) -> None:
        """Look at the trials that it needed, and work out the next ones. Raises `Reverted` if it cannot win."""
        self.needs = next(self._steps, None)

    @property
    def progress(self) -> float:
        return float(self.pair.run.sum()) / len(self._order)

    def _informative_first(self) -> Iterator[list[Need]]:
        design = self._design
        self._require_fixes(design.train, design.test)
        while self.progress < 1:
            yield from self.pair.once(self._next_batch())
            self._require_fixes(design.train, design.test)
            self._require_promise()
        yield from self._settle(design.searched)

    def _train_then_test(self) -> Iterator[list[Need]]:
        """The verdict pays for each patch that runs on a test case, so only a clear rise on train leads there."""
        design = self._design
        for split, judged in (design.train, design.train), (design.test, design.searched):
            yield from self.pair.once(split[self._failing[split]])
            self._require_fixes(split)
            yield from self.pair.once(split)
            yield from self._settle(judged)

    def _next_batch(self) -> Ints:
        design, done = self._design, int(self.pair.run.sum())
        waiting = self._order[~self.pair.run[self._order]]
        if done and self._breaks_nothing:  # Then all depends on the failing cases.
            for split in design.train, design.test:
                if len(failing := waiting[self._failing[waiting] & np.isin(waiting, split)]):
                    return failing
        size = math.ceil(done * (GROWTH - 1)) if done else max(SMALLEST_BATCH, int(FIRST_SHARE * len(self._order)))
        return waiting if len(waiting) < 1.5 * size else waiting[:size]

    @property
    def _breaks_nothing(self) -> bool:
        return bool(self.pair.change.min() > -self._usual_change / 2)

    def _fixes_nothing(self, split: Ints) -> bool:
        failing = split[self._failing[split]]
        return bool(self.pair.run[failing].all() and not (self.pair.change[failing] > 1e-9).any())

    def _require_fixes(self, *splits: Ints) -> None:
        for split in filter(self._fixes_nothing, splits):
            reason = NO_TRAIN_GAIN if split is self._design.train else self._why_not()
            raise FixesNothing(self.pair.lost_note() + reason)

    def _require_promise(self) -> None:
        """Drop a challenger that is behind when the improvement that it may still show is not worth its trials."""
        design, pair = self._design, self.pair
        if self.progress == 1:
            self.lead = math.inf
            return
        forecast = self._forecast()
        both, rest, rest_of_test = pair.sum(design.searched), forecast.rest(design.searched), forecast.rest(design.test)
        bar = KEEP_MARGIN * math.sqrt(both.standard_error**2 + rest.squares)
        self.lead = min(
            (both.total + rest.mean - bar) / rest.deviation,
            (pair.sum(design.test).total + rest_of_test.mean - self._usual_change / 2) / rest_of_test.deviation,
        )
        changes_left = (1 - self.progress) * float(self._weights[self._order].sum()) / self._usual_change
        worth_it = expected_improvement(self.lead, rest.deviation) >= PRICE * changes_left
        if self.lead < 0 and not (worth_it or self._breaks_nothing):
            raise Reverted(pair.lost_note() + self._why_not())

    def _settle(self, cases: Ints) -> Iterator[list[Need]]:
        """Repeat both variants where they disagree, for as long as that could well change the decision."""
        pair = self.pair
        for repeats in range(2, pair.most_repeats + 1):
            if abs(self._slack(cases)) > pair.rerun_error(cases) / (repeats - 1):
                break
            yield from pair.again(pair.disagreements(cases), repeats)
        if self._slack(cases) <= 0:
            raise Reverted(pair.lost_note() + self._why_not())

    def _slack(self, cases: Ints) -> float:
        """How far the challenger is above the nearest bar: on train alone, or on train and test."""
        design, train = self._design, self.pair.sum(self._design.train)
        if cases is design.train:
            return train.slack
        both = self.pair.sum(cases)
        together = both.total - KEEP_MARGIN * both.standard_error
        return min(together, self.pair.sum(design.test).slack, train.total + train.standard_error - 1e-9)

    def _why_not(self) -> str:
        design, pair = self._design, self.pair
        train, test = pair.sum(design.train), pair.sum(design.test)
        level = self.progress == 1 and test.total > -self._usual_change / 2
        if train.slack > 0 and test.slack <= 0 and (level or self._fixes_nothing(design.test)):
            return FLAT_TEST
        if not self._breaks_nothing and (self.progress < 1 or min(train.total, test.total) <= 0):
            return _REGRESSION if (pair.change > 1e-9).any() else _ONLY_BREAKS
        return _UNCLEAR if train.total > 0 else NO_TRAIN_GAIN

    def gain(self, cases: Ints) -> Estimate | None:
        """The mean change on these cases, with the forecast for those that have not run. None if none has."""
        pair, ran = self.pair, int(self.pair.run[cases].sum())
        if ran == len(cases):
            return paired(np.zeros(ran), pair.change[cases], self._design.clusters[cases])
        seen, rest = pair.sum(cases), self._forecast().rest(cases)
        half = t_quantile(max(ran - 1, 1)) * math.sqrt(seen.standard_error**2 + rest.deviation**2 + rest.squares)
        low, mean, high = np.clip((seen.total + rest.mean + np.array([-half, 0, half])) / len(cases), -1, 1).tolist()
        return Estimate(mean=mean, low=low, high=high, cases=ran) if ran else None

    def _forecast(self) -> Forecast:
        return Forecast(self.pair.change, self.pair.run, self._failing, self._weights, self._usual_change)

    def decisive(self) -> Bools:
        """The test cases whose cluster gained more than the challenger had to spare."""
        design = self._design
        return (design.by_cluster(self.pair.change, design.test) >= self._slack(design.searched))[design.clusters]


def run_together(races: list[Race]) -> list[Race]:
    """The races that take the next step: all that are still near their start, or else the leader alone."""
    starting = [race for race in races if race.needs is not None and race.progress < SIDE_BY_SIDE]
    return starting or [max(races, key=lambda race: (race.lead, float(race.pair.change.sum())))]
