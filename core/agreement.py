"""How well two raters agree: a grader and the user, or a grader and itself."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .fingerprint import fingerprint
from .records import Answer, Case
from .results import Estimate
from .stats import cluster_numbers, estimate

_DRAWS = 4000
_IMAGINED = 2


class UserLabel(NamedTuple):
    """The user's own score for one answer."""

    case: Case
    answer: Answer
    score: float


def answer_key(answer: Answer) -> str:
    return fingerprint(answer.output, answer.tool_calls, dict(answer.files))


def agreement(first: Sequence[Hashable], second: Sequence[Hashable], groups: Sequence[Hashable]) -> Estimate:
    return estimate(np.array([a == b for a, b in zip(first, second, strict=True)], float), groups)


def kappa(first: Sequence[Hashable], second: Sequence[Hashable], groups: Sequence[Hashable]) -> Estimate | None:
    """Cohen's kappa. None when the first rater gave one verdict throughout, which leaves nothing to tell apart.

    The interval is a Bayesian bootstrap over groups with two imagined answers spread over the table. That keeps it
    wide where a handful of answers all agree.
    """
    if len(set(first)) < 2:
        return None
    number = {verdict: index for index, verdict in enumerate(sorted({*first, *second}, key=str))}
    size = len(number)
    cells = np.array([number[a] * size + number[b] for a, b in zip(first, second, strict=True)])
    places = cluster_numbers(groups, len(first)) * size**2 + cells
    tables = np.bincount(places, minlength=len(first) * size**2).reshape(len(first), -1)
    # Groups with the same table share one draw, so the work does not grow with the number of labels.
    kinds, counts = np.unique(tables[tables.any(axis=1)], axis=0, return_counts=True)
    random = np.random.default_rng(0)
    drawn = random.gamma(counts, size=(_DRAWS, len(counts))) @ kinds
    drawn += random.gamma(_IMAGINED / size**2, size=drawn.shape)
    stacked = np.vstack([tables.sum(axis=0), drawn]).reshape(-1, size, size)
    shares = stacked / stacked.sum(axis=(1, 2), keepdims=True)
    chance = (shares.sum(axis=1) * shares.sum(axis=2)).sum(axis=1)
    kappas = (np.trace(shares, axis1=1, axis2=2) - chance) / (1 - chance)
    mean, (low, high) = float(kappas[0]), np.quantile(kappas[1:], [0.025, 0.975])
    return Estimate(mean=mean, low=min(float(low), mean), high=max(float(high), mean), cases=len(first))


def sign_test(wins: int, losses: int) -> float:
    """The chance of a split at least this uneven, either way, from a fair coin."""
    total = wins + losses
    return min(1.0, 2 * sum(math.comb(total, k) for k in range(min(wins, losses) + 1)) / 2**total)
