"""How small a gain the verdict can prove on this eval, and what would help."""

import math

import numpy as np

from .lab import Floats
from .results import Noise
from .split import sizes
from .stats import Groups, cluster_numbers, mean_variance, t_quantile
from .text import plural

POWER = 0.8
BREAKS = 0.2
"""Real patches flip cases both ways. The advice allows for one case broken for every five fixed."""
MOST_REPEATS = 10


def wobble(scores: Floats) -> float | None:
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


def measure(
    scores: Floats, groups: Groups, min_gain: float, held_out: int | None = None, repeats: int | None = None
) -> Noise:
    """`scores` is cases by repeats, with NaN where a trial is missing.

    The verdict has `held_out` cases, by default those of the usual split, and up to `repeats` trials of each.
    """
    cases, repeats = len(scores), repeats or int(scores.shape[1])
    held_out = held_out or _held_out(cases)
    counts = (~np.isnan(scores)).sum(axis=1)
    seen, clusters = counts > 0, cluster_numbers(groups, cases)
    rerun = wobble(scores)
    means = np.nansum(scores[seen], axis=1) / counts[seen]
    variance = mean_variance(means, clusters[seen])[0]
    from_reruns = (rerun or 0) * float((1 / counts[seen]).sum()) / max(len(means), 1) ** 2
    # Cases of one cluster tend to be fixed and broken together.
    together = float(np.square(np.bincount(clusters)).sum()) / max(cases, 1)

    def provable(held: int, times: int) -> float:
        return _provable(held, together, (rerun or 0) / times)

    enough = next((r for r in range(1, max(MOST_REPEATS, repeats) + 1) if provable(held_out, r) <= min_gain), None)
    detectable, needed = provable(held_out, repeats), cases
    if detectable > min_gain:
        while provable(_held_out(needed), repeats) > max(min_gain, 0.001) or needed == cases:
            needed += max(needed // 50, 1)
    noise = Noise(
        run_to_run=None if rerun is None else math.sqrt(from_reruns),
        case_to_case=math.sqrt(max(variance - from_reruns, 0)),
        detectable_gain=detectable,
        min_gain=min_gain,
        repeats_needed=enough,
        cases_needed=needed,
        advice="",
    )
    return noise.model_copy(update={"advice": _advice(noise, held_out, repeats)})


def _held_out(cases: int) -> int:
    return cases - sizes(cases)["train"]


def _provable(cases: int, together: float, rerun: float) -> float:
    """The gain g that the verdict proves with the promised power: g² = z² * (flips * g - g² + reruns) / cases."""
    if cases < 2 * together:
        return 1.0
    freedom = round(cases / together) - 1
    scale = (t_quantile(freedom) + t_quantile(freedom, POWER)) ** 2 / cases
    flips = together * (1 + BREAKS) / (1 - BREAKS)
    square, linear, constant = 1 + scale * together, scale * flips, scale * 2 * rerun
    return min((linear + math.sqrt(linear**2 + 4 * square * constant)) / (2 * square), 1.0)


def _advice(noise: Noise, held_out: int, repeats: int) -> str:
    can = (
        f"With {plural(held_out, 'held-out case')} and {plural(repeats, 'repeat')}, a climb can prove a gain of "
        f"{100 * noise.detectable_gain:.1f} points four times in five"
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
