"""The power analysis: the smallest gain that the verdict can prove on this eval, and what would lower it."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from evalclimb.core.results import Noise
from evalclimb.core.text import plural
from evalclimb.stats.arrays import Floats
from evalclimb.stats.bounds import p_value
from evalclimb.stats.intervals import Groups, cluster_numbers, mean_variance
from evalclimb.stats.looks import plan_looks
from evalclimb.stats.sizes import joins, largest_cluster, sizes
from evalclimb.stats.tries import FIRST_TRY, candidates

POWER = 0.8
BREAKS = 0.45
"""Real patches flip cases both ways: real prompts break 0.4 to 0.5 cases for each one that they fix."""
CHURN = 0.55
"""However little it gains, a real patch breaks a share of the cases: up to this multiple of their scores' variance."""
MOST_REPEATS = 10
REVISED = "This revises the climb's first estimate"


class VerdictPlan(NamedTuple):
    """The verdict that is to come: its cases, the size of its largest cluster, and its significance level."""

    cases: int
    largest: int
    level: float


def rerun_variance(scores: Floats) -> float | None:
    """The variance of one trial around its case's own mean. None when no case was run twice.

    The search repeats a sample of the cases that first passed and of those that first failed, so each kind is
    weighed by its share of all cases.
    """
    counts = (~np.isnan(scores)).sum(axis=1)
    if not (counts > 1).any():
        return None
    low = scores[:, 0] < 0.5
    kinds = [kind for kind in (low & (counts > 0), ~low & (counts > 0)) if (kind & (counts > 1)).any()]
    variances = [np.nanvar(scores[kind & (counts > 1)], axis=1, ddof=1).mean() for kind in kinds]
    return round(float(np.average(variances, weights=[kind.sum() for kind in kinds])), 12)


def variance_from_reruns(scores: Floats) -> float | None:
    """The part of the mean score's variance that comes from rerunning. None when no case was run twice."""
    rerun, counts = rerun_variance(scores), (~np.isnan(scores)).sum(axis=1)
    return rerun and rerun * float((1 / counts[counts > 0]).sum()) / int((counts > 0).sum()) ** 2


def measure(
    scores: Floats,
    groups: Groups,
    min_gain: float,
    plan: VerdictPlan | None = None,
    repeats: int | None = None,
    broken: float | None = None,
) -> Noise:
    """The variance components and the minimum detectable gain of `scores`: cases by repeats, NaN where one is missing.

    The verdict follows `plan`, by default a first try on the usual split, with up to `repeats` trials of each case.
    `broken` is the share of the cases that the patch breaks, where a climb has seen that.
    """
    cases, repeats = len(scores), repeats or int(scores.shape[1])
    counts = (~np.isnan(scores)).sum(axis=1)
    seen, clusters = counts > 0, cluster_numbers(groups, cases)
    rerun, largest = rerun_variance(scores), largest_cluster(clusters)
    plan = plan or _default_plan(cases, largest)
    means = np.nansum(scores[seen], axis=1) / counts[seen]
    variance = mean_variance(means, clusters[seen])[0]
    from_reruns = variance_from_reruns(scores) or 0.0
    between = max(float(means.var()) - (rerun or 0) * float((1 / counts[seen]).mean()), 0.0) if seen.any() else 0.0
    # Cases of one cluster tend to be fixed and broken together. This is Kish's design effect, at a correlation of 1.
    members = np.minimum(np.bincount(clusters), plan.largest)
    design_effect = float(members @ members) / max(int(members.sum()), 1) or 1.0

    def proves(gain: float, verdict: VerdictPlan, times: int) -> bool:
        breaks = usual_breaks(gain, between) if broken is None else broken
        return _proves(gain, breaks, verdict, design_effect, rerun, times)

    enough = next((r for r in range(1, max(MOST_REPEATS, repeats) + 1) if proves(min_gain, plan, r)), None)
    detectable = min(bisect_left(range(1001), True, key=lambda g: proves(g / 1000, plan, repeats)) / 1000, 1.0)
    needed = cases
    if detectable > min_gain:
        wanted, more = max(min_gain, 0.001), range(cases + 1, 10**9)
        needed = more.start + bisect_left(more, True, key=lambda n: proves(wanted, _default_plan(n, largest), repeats))
    noise = Noise(
        run_to_run=None if rerun is None else math.sqrt(from_reruns),
        case_to_case=math.sqrt(max(variance - from_reruns, 0)),
        detectable_gain=detectable,
        min_gain=min_gain,
        repeats_needed=enough,
        cases_needed=needed,
        advice="",
    )
    why = "" if broken is None else f" {REVISED}, by how many cases its kept patches broke."
    return noise.model_copy(update={"advice": _advice(noise, plan.cases, repeats) + why})


def revised(noise: Noise) -> Noise:
    """The estimate with advice that says that it takes the place of the one which the climb began with."""
    return noise if REVISED in noise.advice else noise.model_copy(update={"advice": f"{noise.advice} {REVISED}."})


def about(metric: str | None, noise: Noise) -> Noise:
    """The estimate with advice that names the metric which it is of."""
    return noise.model_copy(update={"advice": f"On `{metric}`: {noise.advice}"}) if metric else noise


def usual_breaks(gain: float, variance: float) -> float:
    """The share of the cases that a real patch with this gain breaks, where the cases' scores have this variance."""
    return max(gain * BREAKS / (1 - BREAKS), CHURN * variance)


def _default_plan(cases: int, largest: int) -> VerdictPlan:
    _, test, sealed = sizes(cases).values()
    if joins(test, sealed):
        return VerdictPlan(test + sealed, largest, FIRST_TRY.level(candidates(["kept"])))
    return VerdictPlan(sealed, largest, FIRST_TRY.level())


def _proves(
    gain: float, breaks: float, plan: VerdictPlan, design_effect: float, rerun: float | None, repeats: int
) -> bool:
    """Whether the verdict has 80% power at this true gain: its test passes a sample at the gain's 20th percentile."""
    from scipy.special import ndtri

    effective_n = plan.cases / design_effect
    if effective_n < 1:
        return False
    flips = min(gain + 2 * breaks, 1.0)
    reruns = 2 * (rerun or 0) / repeats / design_effect
    low_gain = gain - float(ndtri(POWER)) * math.sqrt((flips - gain**2 + reruns) / effective_n)
    # The clusters that were fixed and those that were broken; and the others, which reruns move a little either way.
    changes = np.array([1, -1, math.sqrt(reruns), -math.sqrt(reruns)])
    shares = np.array([flips + low_gain, flips - low_gain, 1, 1]) / 2
    level = plan.level * plan_looks(int(effective_n), 1 if rerun == 0 else repeats)[-1].share
    worst = -max(plan.largest, design_effect)
    return low_gain > 0 and p_value(design_effect * changes, worst, effective_n * shares) <= level


def _advice(noise: Noise, cases: int, repeats: int) -> str:
    can = f"With {plural(cases, 'held-out case')} for its verdict and {plural(repeats, 'repeat')}, a climb " + (
        f"can prove a gain of {100 * noise.detectable_gain:.1f} points four times in five"
        if noise.detectable_gain < 1
        else "cannot be counted on to prove any gain"
    )
    if noise.run_to_run is None:
        can += ", if reruns give the same results (a second repeat would tell)"
    wanted = f"{100 * noise.min_gain:g} points"
    if noise.detectable_gain <= noise.min_gain:
        return f"{can}, which is enough for a min_gain of {wanted}."
    more_cases = f"grow the eval to about {noise.cases_needed:,} cases"
    if noise.repeats_needed:
        return f"{can}. To prove {wanted}, set repeats to {noise.repeats_needed}, or {more_cases}."
    return f"{can}. To prove {wanted}, {more_cases}. More repeats cannot do it: the limit is the number of cases."
