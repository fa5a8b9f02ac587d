"""The user's rules for one climb, and which cases play which part."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from evalclimb.climb.split import SPLITS, clusters
from evalclimb.core.records import Case, Split
from evalclimb.core.results import MetricRole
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
    parallel: int = 1
    """The most proposals that are asked for at once."""
    no_worse: bool = False
    """Under a quality goal, ask only for proof that the score fell by less than the margin."""
    settle_loss: bool = False
    """Let the verdict go on while it may still prove a loss, even when it can no longer say merge."""
    rounds: int | None = None
    """The most patches to try, where the user has said."""
    metric: str | None = None
    """The target, which the trial source gives as each trial's score. None stands for the score itself."""
    hold: tuple[str | None, ...] = ()
    """The metrics that may not fall by more than the margin."""

    def role(self, metric: str | None) -> MetricRole:
        return "target" if metric == self.metric else "held" if metric in self.hold else "other"


class Design:
    """A climb's split and rules. A set of cases is an array of their positions in the eval."""

    def __init__(self, cases: Sequence[Case], splits: Sequence[Split], rules: Rules) -> None:
        self.rules, self.size = rules, len(cases)
        self.must_pass: Bools = np.array([case.must_pass for case in cases])
        self.pinned: Bools = np.array([case.split is not None for case in cases])
        self.clusters: Ints = np.array(clusters(cases), np.intp)
        self._ranks: Ints = np.random.default_rng([abs(rules.seed), self.size]).permutation(self.size)[self.clusters]
        self._deal(np.array([SPLITS.index(split) for split in splits], np.intp))

    def _deal(self, splits: Ints) -> None:
        self._splits = splits
        self.train, self.test, self.sealed = (np.flatnonzero(splits == number) for number in range(len(SPLITS)))
        self.searched: Ints = np.concatenate([self.train, self.test])
        """The cases that the search may run."""
        sealed, test = self._apart(self.sealed, self.searched), self._apart(self.test, self.train)
        self.joined = joins(len(test), len(sealed))
        """Whether the test cases join the sealed ones in the verdict."""
        judged = self._apart(np.concatenate([self.test, self.sealed]), self.train) if self.joined else sealed
        self.judged: Ints = self.shuffled(judged)
        """The cases that give the verdict, in the order in which it runs them."""
        self.largest = largest_cluster(self.clusters, self.judged)

    def shuffled(self, cases: Ints) -> Ints:
        """The cases in a random order that the seed fixes, with those of one cluster as neighbours."""
        return cases[np.argsort(self._ranks[cases], kind="stable")]

    def moved(self, cases: Ints, split: Split) -> Self:
        """The design with these cases in another split."""
        design, splits = copy(self), self._splits.copy()
        splits[cases] = SPLITS.index(split)
        design._deal(splits)
        return design

    @property
    def judged_clusters(self) -> int:
        return len(np.unique(self.clusters[self.judged]))

    def up_to(self, count: int) -> Self:
        """The design whose verdict has only the first so many clusters."""
        design, ranks = copy(self), self._ranks[self.judged]
        design.judged = self.judged[np.isin(ranks, np.unique(ranks)[:count])]
        return design

    def _apart(self, cases: Ints, exposed: Ints) -> Ints:
        """The cases with no near-duplicate among the exposed ones. Only pins can put a cluster in two splits."""
        return cases[~np.isin(self.clusters[cases], self.clusters[exposed])]

    def by_cluster(self, values: Floats, cases: Ints) -> Floats:
        """The sum of these cases' values in each cluster."""
        return np.bincount(self.clusters[cases], values[cases], minlength=self.size).astype(float)
