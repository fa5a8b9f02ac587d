"""How small a gain the eval can prove, and what would help."""

import math

import numpy as np

from .lab import Floats
from .results import Noise
from .split import sizes
from .stats import Groups, cluster_numbers, mean_variance


def measure(scores: Floats, groups: Groups, min_gain: float, held_out: int | None = None) -> Noise:
    """`scores` is cases by repeats, with NaN where a trial is missing."""
    counts = (~np.isnan(scores)).sum(axis=1)
    seen = counts > 0
    cases = max(int(seen.sum()), 1)
    means = np.nanmean(scores[seen], axis=1) if seen.any() else np.zeros(0)
    variance, _ = mean_variance(means, cluster_numbers(groups, len(scores))[seen])
    wobble = float(np.nanvar(scores[counts > 1], axis=1, ddof=1).mean()) if (counts > 1).any() else None
    repeats = max(int(counts.max(initial=1)), 1)
    rerun = (wobble or 0) / repeats
    held = held_out or max(len(scores) - sizes(len(scores))["train"], 1)
    gain = min((7.85 + math.sqrt(7.85**2 + 8 * (held + 7.85) * 7.85 * rerun)) / (2 * (held + 7.85)), 1.0)
    needed = math.ceil(7.85 * (min_gain + 2 * rerun) / min_gain**2 * len(scores) / held)
    return Noise(
        run_to_run=None if wobble is None else math.sqrt(rerun / cases),
        case_to_case=math.sqrt(max(variance - rerun / cases, 0)),
        detectable_gain=gain,
        min_gain=min_gain,
        repeats_needed=repeats if gain <= min_gain else None,
        cases_needed=needed,
        advice=f"The verdict can prove a gain of {100 * gain:.1f} points. {100 * min_gain:g} take {needed} cases.",
    )
