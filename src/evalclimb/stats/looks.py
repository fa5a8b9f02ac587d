"""A group-sequential plan: when a verdict looks at its trials, and when it is no use going on.

Each look has its own share of the significance level (a Bonferroni correction), so the verdict may stop at any of them,
for any reason, and the interval of that look still holds.
"""

import math
from typing import NamedTuple

from evalclimb.stats.arrays import Floats

FEWEST_CLUSTERS = 100
"""No look comes before so many clusters, so that the interval and the guardrails say something."""
EARLY_SHARE = 0.015
"""The share of the level for each look at a part of the cases."""
INTERIM_SHARE = 0.1
"""The share for the look at all cases after one repeat, when more repeats may follow."""
FUTILE = 0.02
"""A verdict stops when the chance that it will prove anything is under this."""


class Look(NamedTuple):
    clusters: int
    repeats: int
    share: float


def plan_looks(clusters: int, repeats: int) -> list[Look]:
    """One repeat of an eighth, a quarter and half of the clusters, and so on; then of all; then every repeat."""
    parts = [clusters >> halvings for halvings in range(clusters.bit_length(), 0, -1)]
    looks = [Look(part, 1, EARLY_SHARE) for part in parts if part >= FEWEST_CLUSTERS]
    if repeats > 1:
        looks.append(Look(clusters, 1, INTERIM_SHARE))
    return [*looks, Look(clusters, repeats, 1 - sum(look.share for look in looks))]


def chance_to_pass(values: Floats, largest: float, last: Look, level: float, rerun: float | None) -> float:
    """The predictive probability, under a flat prior, that the last look will prove the mean to be above zero.

    `values` has one repeat of each cluster so far. `rerun` is the part of their variance that comes from reruns, and
    None takes all of it to be that. This is a normal approximation, which can only cost power.
    """
    from scipy.special import ndtr, ndtri

    if not len(values):
        return 1.0
    variance = float(values.var()) + largest**2 / len(values)
    lasting = max(variance - (variance if rerun is None else rerun), 0.0)
    final = (lasting + (variance - lasting) / last.repeats) / last.clusters
    shortfall = -float(ndtri(level * last.share)) * math.sqrt(final) - float(values.mean())
    return float(ndtr(-shortfall / math.sqrt(max(variance / len(values) - final, 1e-12))))
