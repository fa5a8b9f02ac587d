"""The rule of `--no-regression`: how a run stands against the accepted level. `benchmarks/nightly.py` measures it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from evalclimb.stats.alarms.drop import Drop, drop
from evalclimb.stats.alarms.regression import REGRESSION_ALPHA, RISE_ALPHA
from evalclimb.stats.arrays import Floats, Ints

GATE_ALPHA = 0.025
"""The one-sided significance level of a gate. It guards one change, where the nightly test is repeated every night."""
RARE_METRIC_DROP = 0.5
"""The fall that fails a metric with too few passes to test, if it takes two cases or more. One may be chance."""


class Standing(NamedTuple):
    """How a run compares with the accepted level, on the cases that both have."""

    change: Drop
    fell: bool
    rose: bool
    too_few: bool
    """Not even a fall to zero could be told from noise, so the size of a fall alone decides."""


def stand(
    level: Floats, now: Floats, clusters: Ints, min_drop: float, alpha: float, app_changed: bool, *,
    share: float = 1.0, is_metric: bool = False,
) -> Standing:  # fmt: skip
    """Compare a run's scores with the accepted level's. A fall counts at a `share` of the significance level `alpha`.

    Where not even a fall to zero could reach that share, it counts at the whole level.

    A lucky run that became the level would fail every later one. So a rise needs far stronger evidence than a fall,
    unless it has no sign of luck: the app changed, and no case got worse.
    """

    def against(scores: Floats, rise: bool = False) -> Drop:
        return drop(level[None], scores[None], clusters, min_drop, rise=rise)

    change, at_zero = against(now), against(now * 0).p_value
    too_few = at_zero >= alpha
    needed = np.inf if too_few else alpha if at_zero >= alpha * share else alpha * share
    rare_drop = max(RARE_METRIC_DROP, 2 / max(change.cases, 1)) * (too_few and is_metric)
    fell = change.size > 1e-9 and change.significant(needed, max(min_drop, rare_drop))
    clean = app_changed and not (now < level).any()
    rose = against(now, rise=True).significant(share * (REGRESSION_ALPHA if clean else RISE_ALPHA), min_drop)
    return Standing(change, fell, rose, too_few)


def first_known(layers: Iterable[Floats], cases: int) -> Floats:
    """Each case's score from the first layer that has one. Later layers are read only while some case has none."""
    level = np.full(cases, np.nan)
    for layer in layers:
        level = np.where(np.isnan(level), layer, level)
        if not np.isnan(level).any():
            break
    return level
