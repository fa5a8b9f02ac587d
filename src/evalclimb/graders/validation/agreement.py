"""How well two raters agree: a grader and the user, or a grader and itself."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.messages.conversation import common_start
from evalclimb.core.records import Answer, Call, Case, Json, Usage
from evalclimb.core.results import Estimate
from evalclimb.graders.base import BaseGrader
from evalclimb.stats.intervals import cluster_numbers, estimate

_DRAWS = 4000
_PRIOR_COUNT = 2


class UserLabel(NamedTuple):
    """The user's own score for one answer."""

    case: Case
    answer: Answer
    score: float
    metric: str | None = None
    """None for the answer as a whole."""


def answer_key(answer: Answer) -> str:
    """A key that two answers share only if no grader can tell them apart."""
    held = [answer.conversation.messages, answer.conversation.ended] if answer.conversation else []
    return fingerprint(outcome_key(answer), answer.status, calls_as_rows(answer.calls), *held)


def outcome_key(answer: Answer) -> str:
    """A key of an answer's output, tool calls and files, without the model calls that led to them."""
    return fingerprint(answer.output, answer.tool_calls, dict(answer.files))


def calls_as_rows(calls: Sequence[Call]) -> list[Json]:
    """The app's calls as a label keeps them: what a grader can read of each, and not its id, cost or time.

    `continues` is how many messages a request begins with that the one before it holds, and that are not repeated.
    """
    rows: list[Json] = []
    for call, before in zip(calls, (None, *calls), strict=False):
        row: Json = {"request": call.request}
        if before and (count := common_start(call.request, before.request)):
            row = {"continues": count, "request": call.request | {"messages": call.request["messages"][count:]}}
        row["response"] = {key: value for key, value in call.response.items() if key not in ("id", "usage")}
        rows.append(row | ({"error": call.error} if call.error else {}))
    return rows


def calls_from_rows(rows: Sequence[Json]) -> tuple[Call, ...]:
    """Undoes `calls_as_rows`. Rows of another shape raise `LookupError`, `TypeError` or `ValueError`."""
    calls: list[Call] = []
    for row in rows:
        request = dict(row["request"])
        if count := row.get("continues"):
            request["messages"] = calls[-1].request["messages"][:count] + request["messages"]
        calls.append(Call(request, dict(row["response"]), Usage(), None, 0.0, row.get("error")))
    return tuple(calls)


def verdicts(grader: BaseGrader) -> dict[str, float]:
    """What this grader can say of an answer, each with the score that a label keeps for it, from best to worst."""
    named = {grader.verdict(score): score for score in (0.5, 0.0, 1.0)}
    return dict(sorted(named.items(), key=lambda pair: -pair[1]))


def agreement(first: Sequence[Hashable], second: Sequence[Hashable], groups: Sequence[Hashable]) -> Estimate:
    return estimate(np.array([a == b for a, b in zip(first, second, strict=True)], float), groups)


def kappa(first: Sequence[Hashable], second: Sequence[Hashable], groups: Sequence[Hashable]) -> Estimate | None:
    """Cohen's kappa. None when the first rater gave one verdict throughout, which leaves nothing to tell apart.

    The interval is a Bayesian bootstrap over groups with a prior of two answers spread over the table. That keeps it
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
    drawn += random.gamma(_PRIOR_COUNT / size**2, size=drawn.shape)
    stacked = np.vstack([tables.sum(axis=0), drawn]).reshape(-1, size, size)
    shares = stacked / stacked.sum(axis=(1, 2), keepdims=True)
    by_chance = (shares.sum(axis=1) * shares.sum(axis=2)).sum(axis=1)
    kappas = (np.trace(shares, axis1=1, axis2=2) - by_chance) / (1 - by_chance)
    mean, (low, high) = float(kappas[0]), np.quantile(kappas[1:], [0.025, 0.975])
    return Estimate(mean=mean, low=min(float(low), mean), high=max(float(high), mean), cases=len(first))


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value of the exact sign test."""
    total = wins + losses
    return min(1.0, 2 * sum(math.comb(total, k) for k in range(min(wins, losses) + 1)) / 2**total)
