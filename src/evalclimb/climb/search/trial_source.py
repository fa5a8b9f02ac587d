"""How the search asks for trials without knowing where they come from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from evalclimb.core.records import Trial
from evalclimb.stats.arrays import Bools, Floats, Ints
from evalclimb.stats.metrics import metric_names


class Order(NamedTuple):
    """Trials of one variant: case number `cases[i]` at repeat number `repeats[i]`, both counted from 0."""

    variant: str
    cases: Ints
    repeats: Ints


class Outcomes(NamedTuple):
    """The results of an order, with one entry for each trial."""

    score: Floats
    """`Trial.counted_for` the climb's target, with NaN for None."""
    lost: Bools
    """`Trial.lost`."""
    cost: Floats
    """NaN where the price is unknown."""
    seconds: Floats
    metrics: Mapping[str | None, Floats] = {}
    """The same as `score` for each metric that any of the trials has, and under None for the score itself."""
    trials: Sequence[Trial] = ()
    """The trials themselves, unless they are simulated. They say what a metric counts that none of them has."""

    @classmethod
    def of(cls, trials: Sequence[Trial], target: str | None = None) -> "Outcomes":
        score, cost, seconds = np.array([(t.counted, t.cost_usd, t.seconds) for t in trials], float).reshape(-1, 3).T
        metrics: dict[str | None, Floats] = {name: _counted(trials, name) for name in metric_names(trials)}
        return cls(score, np.array([trial.lost for trial in trials], bool), cost, seconds, metrics, trials).on(target)

    def on(self, metric: str | None) -> "Outcomes":
        """The same trials, with this metric as their score."""
        metrics: dict[str | None, Floats] = {None: self.score, **self.metrics}
        score = metrics[metric] if metric in metrics else _counted(self.trials, metric)
        return self._replace(score=score, metrics=metrics)


def _counted(trials: Sequence[Trial], metric: str | None) -> Floats:
    return np.array([trial.counted_for(metric) for trial in trials], float)


class TrialSource(Protocol):
    def __call__(self, orders: Sequence[Order], fresh: bool = False) -> list[Outcomes]:
        """Run the orders side by side. Asking again for a trial gives the same outcome, at no cost.

        Fresh trials are a separate set, which no earlier run and no other kind of order has seen.
        """
        ...
