"""What stays fixed through one climb: the user's rules, and which cases play which part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evalclimb.climb.split import SPLITS, clusters
from evalclimb.core.records import Case, Split
from evalclimb.core.settings.climb import Goal
from evalclimb.stats.arrays import Bools, Floats, Ints
from evalclimb.stats.sizes import joins, largest_cluster


@dataclass(frozen=True)
class Rules:
    """The settings of a climb that the search and the verdict go by."""

    goal: Goal = "quality"
    repeats: int = 3
    """The most trials of one variant on one case, in the search and again in the verdict."""
    min_gain: float = 0.05
    margin: float = 0.05
    seed: int = 0
    no_worse: bool = False
    """Under a quality goal, ask only for proof that the score fell by less than the margin."""


class Design:
    """A climb's split and rules. A set of cases is an array of their positions in the eval."""

    def __init__(self, cases: Sequence[Case], splits: Sequence[Split], rules: Rules) -> None:
        self.rules, self.size = rules, len(cases)
        self.train, self.test, self.sealed = (np.flatnonzero([s == split for s in splits]) for split in SPLITS)
        self.searched: Ints = np.concatenate([self.train, self.test])
        """The cases that the search may run."""
        self.must_pass: Bools = np.array([case.must_pass for case in cases])
        self.clusters: Ints = np.array(clusters(cases), np.intp)
        sealed, test = self._apart(self.sealed, self.searched), self._apart(self.test, self.train)
        self.joined = joins(len(test), len(sealed))
        """Whether the test cases join the sealed ones in the verdict."""
        self.judged: Ints = self._apart(np.concatenate([self.test, self.sealed]), self.train) if self.joined else sealed
        """The cases that give the verdict."""
        self.largest = largest_cluster(self.clusters, self.judged)

    def _apart(self, cases: Ints, exposed: Ints) -> Ints:
        """The cases with no near-duplicate among the exposed ones. Only pins can put a cluster in two splits."""
        return cases[~np.isin(self.clusters[cases], self.clusters[exposed])]

    def by_cluster(self, values: Floats, cases: Ints) -> Floats:
        """The sum of these cases' values in each cluster."""
        return np.bincount(self.clusters[cases], values[cases], minlength=self.size).astype(float)
