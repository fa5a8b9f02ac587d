"""A permutation test, stratified by cluster, of whether the same cases scored lower in some runs than in others.

If nothing changed, a case's runs are exchangeable. So the test asks how often shuffling each case's own scores between
the two sets of runs gives as large a drop. A case that never varies adds no noise, one that often flips adds much, and
no model of the app is needed. Against one earlier run it is the sign test. Nothing is sampled: the p-value comes from
the permutation distribution's first three moments, with a continuity correction and an allowance for overdispersion.
"""

import math
from typing import NamedTuple

import numpy as np

from evalclimb.stats.arrays import Floats, Ints


class Drop(NamedTuple):
    size: float
    """Earlier minus later, as a mean over the cases scored in both sets of runs."""
    p_value: float
    cases: int

    def significant(self, alpha: float, min_drop: float) -> bool:
        """Whether the drop is both significant at the level `alpha` and large enough to matter."""
        return self.p_value < alpha and self.size >= min_drop - 1e-9


def drop(earlier: Floats, later: Floats, clusters: Ints, min_drop: float, *, rise: bool = False) -> Drop:
    """Test for a drop or, with `rise`, for a rise. Both arrays are runs by cases, with NaN for no score.

    A whole run is taken to move by itself by at least a third of `min_drop`, and by more if the earlier runs do.
    """
    first, losses = len(earlier), np.vstack([earlier, later]) * (1 if rise else -1)
    scored = ~np.isnan(losses)
    shared = scored[:first].any(axis=0) & scored[first:].any(axis=0)
    if not (cases := int(shared.sum())):
        return Drop(0.0, 1.0, 0)
    losses, scored = np.where(scored, losses, 0.0)[:, shared], scored[:, shared].astype(np.float64)

    def means(runs: slice) -> Floats:
        return losses[runs].sum(axis=0) / scored[runs].sum(axis=0)

    size = float((means(slice(first, None)) - means(slice(first))).mean())
    values, seen = _by_cluster((losses - means(slice(None))) * scored, scored, clusters[shared])
    n, k = seen.sum(axis=0), seen[first:].sum(axis=0)
    weight = n / (k * (n - k))
    # The exact moments of a sum of k values drawn without replacement from n whose mean is zero.
    variance = float((weight * (values**2).sum(axis=0) / (n - 1)).sum())
    if variance < 1e-18:
        return Drop(size, 1.0, cases)
    third = float((weight**2 * (n - 2 * k) * (values**2 * values).sum(axis=0) / ((n - 1) * np.maximum(n - 2, 1))).sum())
    steps = np.ptp(values, axis=0) * weight
    total = float((weight * values[first:].sum(axis=0)).sum()) - float(steps[steps > 1e-9].min()) / 2
    assumed = 1 + (min_drop / 3 * cases) ** 2 * (1 / first + 1 / len(later)) / variance
    dispersion = max(assumed, _overdispersion(values[:first], seen[:first]))
    z = total / math.sqrt(variance * dispersion)
    if dispersion > assumed and z > 0:
        # The dispersion was estimated from a few runs, so z is a t statistic. This turns it into a normal deviate.
        freedom = 8 / (1 - 1 / dispersion) ** 2
        z = math.sqrt(freedom * math.log1p(z * z / freedom)) * (1 - 1 / (4 * freedom))
    return Drop(size, _upper_tail(z, third / variance**1.5), cases)


def _by_cluster(deviations: Floats, scored: Floats, clusters: Ints) -> tuple[Floats, Floats]:
    """Cases of one group move together, so they are shuffled as one."""
    order = np.argsort(clusters, kind="stable")
    starts = np.flatnonzero(np.diff(clusters[order], prepend=-1))
    if len(starts) == len(clusters):
        return deviations, scored
    return np.add.reduceat(deviations[:, order], starts, axis=1), np.maximum.reduceat(scored[:, order], starts, axis=1)


def _overdispersion(values: Floats, seen: Floats) -> float:
    """How much more whole runs differ than their cases explain, as when a provider has good and bad days."""
    changes = np.diff(values, axis=0) * seen[1:] * seen[:-1]
    alone = float((changes**2).sum())
    measured = float((changes.sum(axis=1) ** 2).sum()) / alone if alone > 1e-18 else 1.0
    return 1 + (measured - 1) * len(changes) / (len(changes) + 2)  # A few runs say little.


def _upper_tail(z: float, skew: float) -> float:
    """The tail of a Pearson type III curve with this skew. Rare failures make it far heavier than a normal one."""
    if skew < 0.01 or z <= 0:
        return math.erfc(z / math.sqrt(2)) / 2
    from scipy.special import gammaincc

    shape = 4 / skew**2
    return float(gammaincc(shape, shape + z * math.sqrt(shape)))
