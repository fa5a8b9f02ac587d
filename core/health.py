"""Checks on a set of trials that say whether their score can be believed."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np

from .errors import Unfinished
from .lab import Floats
from .records import Case, Result, Status
from .results import Check, Estimate
from .text import plural, shorten

_HEADROOM = 0.95
_FIXES: dict[Status, str] = {
    "truncated": "Raise the app's `max_tokens`",
    "timeout": "Raise `timeout`, or find what hangs",
    "error": "Mend the app, or check that the provider is up and ANTHROPIC_BASE_URL is right",
    "grader_error": "Mend the grader, or check its judge",
}


def count_statuses(results: Sequence[Result]) -> dict[Status, int]:
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in get_args(Status)}


def groups_of(cases: Sequence[Case]) -> list[str | None]:
    return [case.group for case in cases]


def score_grid(cases: Sequence[Case], results: Sequence[Result]) -> Floats:
    """Cases by repeats, with NaN where there is no score."""
    row = {case.id: number for number, case in enumerate(cases)}
    grid = np.full((len(cases), max((r.repeat for r in results), default=0) + 1), np.nan)
    for result in results:
        if result.score is not None:
            grid[row[result.case_id], result.repeat] = result.score
    return grid


def case_means(grid: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.nansum(grid, axis=1) / np.isfinite(grid).sum(axis=1)


def _unscored(results: Sequence[Result]) -> tuple[list[Result], str]:
    failed = [result for result in results if result.score is None]
    kinds = Counter[Status](result.status for result in failed).most_common()
    counts = ", ".join(f"{count:,} {status}" for status, count in kinds)
    fix = _FIXES.get(kinds[0][0]) if kinds else ""
    return failed, f"{len(failed):,} of {plural(len(results), 'trial')} had no score ({counts}). {fix}"


def require_scores(results: Sequence[Result]) -> None:
    """With this many trials missing, the rest are no fair sample, and no score is better than a wrong one."""
    failed, summary = _unscored(results)
    if len(failed) > len(results) / 2 or (len(failed) >= 10 and len(failed) > len(results) / 5):
        errors = Counter(result.error for result in failed if result.error).most_common(1)
        raise Unfinished(
            f"The score is void: {summary}, then run the same command again; finished trials are kept.",
            "".join(f"The most common error: {shorten(error, 800)}" for error, _ in errors),
        )


def plumbing(results: Sequence[Result]) -> Check:
    failed, summary = _unscored(results)
    refused = sum(result.status == "refused" for result in results)
    also = f" The model refused {plural(refused, 'time')}; refusals are graded." if refused else ""
    if failed:
        return Check(name="plumbing", status="warn", message=f"{summary}. They are left out of the score.{also}")
    message = f"No timeout, API error or cut-off answer in {plural(len(results), 'trial')}.{also}"
    return Check(name="plumbing", status="pass", message=message)


def headroom(score: Estimate) -> Check:
    if score.mean >= _HEADROOM - 1e-9:
        message = f"At {score.mean:.1%} there is little headroom. Aim a climb at cost or latency, or add harder cases."
        return Check(name="headroom", status="warn", message=message)
    return Check(name="headroom", status="pass", message=f"At {score.mean:.1%} there is room to improve.")


def served_models(results: Sequence[Result]) -> list[str]:
    return sorted({result.served_model for result in results if result.served_model})


def must_pass(cases: Sequence[Case], results: Sequence[Result]) -> list[Check]:
    marked = {case.id for case in cases if case.must_pass}
    broken = {r.case_id for r in results if r.case_id in marked and (r.score or 0) < 1}
    if broken:
        message = f"{len(broken):,} of {plural(len(marked), 'must-pass case')} did not pass every time."
        return [Check(name="must-pass", status="warn", message=message)]
    return [Check(name="must-pass", status="pass", message="Every must-pass case that ran passed.")] if marked else []
