"""How many cases train, test and sealed get, and which of them give the verdict."""

import math

import numpy as np

from evalclimb.core.records import Split
from evalclimb.stats.arrays import Ints

FEWEST_TO_SEAL = 40
_FEWEST_TRAIN = 12
_MOST_TRAIN, _MOST_TEST = 8, 23
"""The most cases that train and test get, as multiples of the cube root of all."""


def sizes(cases: int) -> dict[Split, int]:
    """How many cases each split gets by default."""
    if cases < FEWEST_TO_SEAL:
        train = max(round(0.4 * cases), 1)
        return {"train": train, "test": cases - train, "sealed": 0}
    # Every round pays for train and test, and gains little from more of them. Test, which no proposer reads, is the
    # better judge of a patch. Train takes cases from it when there are few failures to read.
    train = max(_FEWEST_TRAIN, round(min(cases / 5, _MOST_TRAIN * math.cbrt(cases))))
    test = min(cases // 2 - train, round(_MOST_TEST * math.cbrt(cases)))
    return {"train": train, "test": test, "sealed": cases - train - test}


def fewest_sealed(cases: int) -> int:
    """How many cases stay sealed when a climb opens some: a third, and so many that train and test at most treble."""
    return max(math.ceil(cases / 3), FEWEST_TO_SEAL, cases - 3 * (cases - sizes(cases)["sealed"]))


def joins(test: int, sealed: int) -> bool:
    """Whether so many test cases join so many sealed ones in the verdict, which then pays for their part in the search.

    It follows from the sizes alone: taking the better of two verdicts would double the probability of a wrong merge.
    """
    return test > sealed


def largest_cluster(numbers: Ints, judged: Ints | None = None) -> int:
    """The size of the largest cluster that the verdict speaks for: any but the eval's largest, unless it is judged."""
    counts = np.bincount(numbers, minlength=2)
    return int(counts[numbers[:0] if judged is None else numbers[judged]].max(initial=max(np.sort(counts)[-2], 1)))
