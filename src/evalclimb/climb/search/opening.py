"""Which held-out cases a climb opens when it runs short of failures. The choice never looks at their scores."""

from dataclasses import dataclass

import numpy as np

from evalclimb.climb.search.design import Design
from evalclimb.core.records import Split
from evalclimb.stats.arrays import Bools, Ints
from evalclimb.stats.sizes import fewest_sealed

FEW_FAILURES = 10
"""A climb starts with at least so many train failures, if test cases can be spared for that."""
_MOST_TRAIN = 0.56
"""Train takes cases from test up to this share of the two."""
_SMALLEST_STEP = 10


@dataclass(frozen=True)
class Opening:
    """Cases that move from one split to a more exposed one, for good."""

    cases: tuple[int, ...]
    was: Split
    now: Split


def from_sealed(design: Design, now: Split, used: Bools) -> Opening | None:
    """Half as many cases as the split has, from those that no verdict has `used` and the next would come to last."""
    size = len(design.train if now == "train" else design.test)
    spare = len(design.judged) - max(fewest_sealed(design.size), len(design.test))
    wanted = min(max(size // 2, _SMALLEST_STEP), spare // 2 if now == "test" else spare)
    cases = _whole_clusters(design, design.judged[::-1], wanted, design.pinned | used)
    return Opening(cases, "sealed", now) if cases else None


def from_test(design: Design) -> Opening | None:
    """A fifth as many cases as train has. The best variant has run on them already, so they cost nothing."""
    spare = int(_MOST_TRAIN * len(design.searched)) - len(design.train)
    cases = _whole_clusters(design, design.shuffled(design.test), min(len(design.train) // 5, spare), design.pinned)
    return Opening(cases, "test", "train") if cases else None


def _whole_clusters(design: Design, cases: Ints, most: int, fixed: Bools) -> tuple[int, ...]:
    """Up to `most` of the first cases, among which a cluster's are neighbours. One that has a `fixed` case stays."""
    cases = cases[~np.isin(design.clusters[cases], design.clusters[fixed])]
    if len(cases) > (most := max(most, 0)):
        cases = cases[:most][design.clusters[cases[:most]] != design.clusters[cases[most]]]
    return tuple(cases.tolist())
