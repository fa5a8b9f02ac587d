"""A world made of real scores: each row of a matrix is a variant, and each column an input."""

from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from evalclimb.stats.arrays import Floats, Ints

from ..verdicts.simulation import Simulation
from ..verdicts.worlds import eval_cases

Scenario = Literal["near", "all", "null"]
SCENARIOS: dict[Scenario, str] = {
    "near": "any variant that is at most 10 points better than the baseline may be proposed",
    "all": "any variant may be proposed",
    "null": "the 30 nearest variants, each levelled to the baseline's true score",
}


class Matrix(NamedTuple):
    scores: Floats
    binary: bool
    """A score is then the chance that a trial passes."""


@cache
def read_matrix(path: Path) -> Matrix:
    """Raises `ValueError` for a file that holds no such matrix."""
    with np.load(path, allow_pickle=False) as data:
        if "scores" not in data or "binary" not in data:
            raise ValueError("it needs the arrays `scores` (variants by cases) and `binary`")
        scores = data["scores"].astype(float)
        if scores.ndim != 2 or len(scores) < 4 or not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("`scores` needs four or more rows, and every value from 0 to 1")
        return Matrix(scores, bool(data["binary"]))


class Replay(Simulation):
    """The matrix is the population, so a variant's true score is its row's mean. An eval draws inputs with replacement.

    The baseline is from the second quarter of the variants. Proposals are other rows in a random order: they read no
    failures, and do not build on their parent.
    """

    def __init__(self, matrix: Matrix, size: int, seed: int, scenario: Scenario = "near") -> None:
        scores, self._binary = matrix
        super().__init__(seed, repeats=3 if self._binary and ((scores > 0) & (scores < 1)).any() else 1)
        self.cases, means = eval_cases(size, 1), scores.mean(axis=1)
        first = self.rng.choice(np.argsort(means)[len(means) // 4 : len(means) // 2])
        others = np.delete(np.arange(len(means)), first)
        if scenario == "near":
            others = others[means[others] <= means[first] + 0.1]
        if scenario == "null":
            others = others[np.argsort(np.abs(means[others] - means[first]))[:30]]
        self._rows: list[Floats] = [scores[first]]
        self._pool: list[Floats] = list(scores[self.rng.permutation(others)])
        if scenario == "null":
            self._pool = [self._levelled(row, 0.0) for row in self._pool]
        self._inputs, self._proposed = self.rng.integers(scores.shape[1], size=size), 0
        self.baseline = "0"

    def truth(self, variant: str) -> float:
        return float(self._rows[int(variant)].mean())

    def run(self, variant: str, cases: Ints) -> Floats:
        self.trials += len(cases)
        scores = self._rows[int(variant)][self._inputs[cases]]
        return (self.rng.random(len(cases)) < scores).astype(float) if self._binary else scores

    def propose(self, parent: str, failures: Ints) -> str:
        """After the last row, the first comes again as a new variant."""
        self.proposals, self._proposed = self.proposals + 1, self._proposed + 1
        return self._add(self._pool[(self._proposed - 1) % len(self._pool)])

    def apply_again(self, variant: str, onto: str) -> str:
        return self._add(self._rows[int(variant)])

    def with_gain(self, gain: float) -> str | None:
        """One of the five variants that gain just over this much, levelled to exactly it. None if no variant does."""
        better = sorted((row for row in self._pool if row.mean() >= self.truth("0") + gain), key=np.mean)[:5]
        return self._add(self._levelled(better[self.rng.integers(len(better))], gain)) if better else None

    def _add(self, row: Floats) -> str:
        self._rows.append(row)
        return str(len(self._rows) - 1)

    def _levelled(self, row: Floats, gain: float) -> Floats:
        """The row with random inputs given the baseline's scores, until it has exactly this gain."""
        lead = row - self._rows[0]
        excess = float(lead.sum()) - gain * len(row)
        inputs = self.rng.permutation(np.flatnonzero(lead * excess > 0))
        taken = np.minimum(np.abs(lead[inputs]).cumsum(), abs(excess))
        levelled = row.copy()
        levelled[inputs] -= np.sign(excess) * np.diff(taken, prepend=0.0)
        return levelled
