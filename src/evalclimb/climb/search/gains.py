"""What the verdict's trials show of one metric: its gain with Gaffke's bounds, and whether it is held."""

from collections.abc import Mapping

import numpy as np

from evalclimb.climb.search.design import Design
from evalclimb.climb.search.totals import CaseTotals
from evalclimb.core.results import Estimate, HoldStatus, MetricChange
from evalclimb.stats.arrays import Floats
from evalclimb.stats.bounds import lower_bound
from evalclimb.stats.intervals import estimate, paired
from evalclimb.stats.looks import Look, chance_to_pass


def by_cluster(design: Design, values: Floats) -> tuple[Floats, Floats]:
    """The sum and the number of the known values in each cluster of the verdict's cases."""
    cases = design.judged[~np.isnan(values[design.judged])]
    sizes = design.by_cluster(np.ones(design.size), cases)
    return design.by_cluster(values, cases)[sizes > 0], sizes[sizes > 0]


def bounded_gain(design: Design, old: CaseTotals, new: CaseTotals, low_level: float, high_level: float) -> Estimate:
    """The mean gain and its interval. Only the lower end can say merge, so only it pays for tries and selection."""

    def least(before: CaseTotals, after: CaseTotals, level: float) -> float:
        # A grader may fail on just the bad answers, so a missing score is imputed at its worst (Manski's bounds).
        asked = np.where(before.count + after.count > 0, before.asked, np.nan)
        change = (after.total - before.total - (before.asked - before.count)) / asked
        return lower_bound(*by_cluster(design, change), design.largest, level)

    change = new.mean - old.mean
    change = change[~np.isnan(change)]
    mean = float(change.mean()) if len(change) else 0.0
    low, high = least(old, new, low_level), -least(new, old, high_level)
    return Estimate(mean=mean, low=min(low, mean), high=max(high, mean), cases=len(change))


def uniform_bound(design: Design, change: float, level: float) -> float:
    """The interval's lower end if every case changed by exactly this much."""
    return lower_bound(*by_cluster(design, np.full(design.size, change)), design.largest, level)


def chance_above(design: Design, change: Floats, null: float, last: Look, level: float, rerun: float | None) -> float:
    """The chance that the last look will prove the mean of these changes to be above `null`."""
    sums, sizes = by_cluster(design, change)
    from_reruns = rerun and 2 * rerun * float(sizes.sum()) / max(len(sizes), 1)
    return chance_to_pass(sums - null * sizes, design.largest, last, level, from_reruns)


def hold_status(gain: Estimate, margin: float) -> HoldStatus:
    """A metric is broken only when it fell by more than the margin, and the interval rules out that it is level."""
    if gain.low > -margin:
        return "held"
    return "broken" if gain.mean < -margin and gain.high < 0 else "unproved"


def metric_changes(
    design: Design,
    old: CaseTotals,
    new: CaseTotals,
    levels: tuple[float, float] | None = None,
    known: Mapping[str | None, Estimate] | None = None,
) -> dict[str | None, MetricChange]:
    """Every metric, and under None the score if that is not the target.

    `levels` are those of the two ends of each gain's interval. Without them nothing was tested, so nothing is held.
    `known` has the gains that are worked out already.
    """
    rules, changes = design.rules, dict[str | None, MetricChange]()
    for name in dict.fromkeys([*[None] * (rules.metric is not None), *old.metrics, *new.metrics, *rules.hold]):
        before, after = old.on(name), new.on(name)
        if levels:
            gain = (known or {}).get(name) or bounded_gain(design, before, after, *levels)
        else:
            gain = paired(before.mean, after.mean, design.clusters)
        changes[name] = MetricChange(
            role=rules.role(name),
            baseline=estimate(before.mean, design.clusters),
            final=estimate(after.mean, design.clusters),
            gain=gain,
            hold=hold_status(gain, rules.margin) if levels and name in rules.hold else None,
        )
    return changes
