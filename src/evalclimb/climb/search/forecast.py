"""Which cases a race learns most from, and whether the cases that are left are worth running.

A patch is taken to change each case in proportion to how much earlier patches changed it, with one factor for the
failing cases and one for the passing ones. On pass-or-fail scores this is the Poisson model with a gamma prior.
"""

import math
from typing import NamedTuple

import numpy as np

from evalclimb.stats.arrays import Bools, Floats, Ints

FIRST_GUESS = 0.1, 0.2
"""The share of the passing cases, and of the failing ones, that a patch is expected to change until some have run."""
PRIOR_CASES = 10
"""The weight of that guess, in cases. A case's own record counts as much as its kind's after half as many patches."""
PRIOR_CHANGES = 0.5
"""The weight of the prior on a patch's two factors, in changed cases. It is Jeffreys' prior."""


class Volatility:
    """How much the patches of this climb have changed each case: row 0 while it passed, and row 1 while it failed."""

    def __init__(self, cases: int, flip: float) -> None:
        """`flip` is the change that one trial shows when a case goes from failing to passing."""
        self._squares, self._runs = np.zeros((2, cases)), np.zeros((2, cases))
        self._guess = PRIOR_CASES * flip**2 * np.array(FIRST_GUESS)
        self._absolute, self._squared = flip, flip**2

    def record(self, change: Floats, run: Bools, failing: Bools) -> None:
        cases = np.flatnonzero(run)
        at = failing[cases].astype(np.intp), cases
        self._squares[at] += change[cases] ** 2
        self._runs[at] += 1
        self._absolute += float(np.abs(change).sum())
        self._squared += float(change @ change)

    @property
    def usual_change(self) -> float:
        """The usual size of a change, where there is one."""
        return self._squared / self._absolute

    def weights(self, failing: Bools) -> Floats:
        """The expected square of the next patch's change on each case."""
        kinds = (self._squares.sum(axis=1) + self._guess) / (self._runs.sum(axis=1) + PRIOR_CASES)
        each = (self._squares + PRIOR_CASES / 2 * kinds[:, None]) / (self._runs + PRIOR_CASES / 2)
        return each[failing.astype(np.intp), np.arange(len(failing))]


def informative_first(cases: Ints, weights: Floats, rng: np.random.Generator) -> Ints:
    """The cases in a random order, each drawn with a chance in proportion to its weight."""
    return cases[np.argsort(rng.exponential(size=len(cases)) / weights[cases])]


class Rest(NamedTuple):
    """The summed change on cases that have not run yet."""

    mean: float
    deviation: float
    squares: float
    """The expected sum of their squared changes."""


class Forecast:
    """What one patch's changes so far say of the cases that it has not run on."""

    def __init__(self, change: Floats, run: Bools, failing: Bools, weights: Floats, usual_change: float) -> None:
        self._kinds, self._waiting = failing.astype(np.intp), np.where(run, 0.0, weights)
        prior = PRIOR_CHANGES * usual_change**2
        self._seen = np.bincount(self._kinds, weights - self._waiting, 2) + prior
        self._means = np.bincount(self._kinds, change, 2) / self._seen
        self._squares = (np.bincount(self._kinds, change**2, 2) + prior) / self._seen

    def rest(self, cases: Ints) -> Rest:
        waiting = np.bincount(self._kinds[cases], self._waiting[cases], 2)
        variance = float(self._squares @ (waiting + waiting**2 / self._seen))
        return Rest(float(self._means @ waiting), math.sqrt(variance) + 1e-9, float(self._squares @ waiting))


def expected_improvement(lead: float, deviation: float) -> float:
    """The mean of a normal variable's positive part. `lead` is its mean in standard deviations."""
    below = math.erfc(-lead / math.sqrt(2)) / 2
    return deviation * (lead * below + math.exp(-lead * lead / 2) / math.sqrt(2 * math.pi))
