"""A paired comparison of two runs, case by case."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from evalclimb.core.messages.content import without_base64
from evalclimb.core.records import Case, Trial
from evalclimb.core.results import BaselineResult, Estimate
from evalclimb.core.text import as_text, plural, shorten
from evalclimb.stats import intervals as stats
from evalclimb.stats.frames import by_case, trial_frame
from evalclimb.stats.metrics import metric_names

if TYPE_CHECKING:
    from polars import DataFrame


class RegradeResult(BaselineResult, frozen=True):
    regraded_run: str
    changed: int
    """Trials whose score is not the one that they had in that run."""


class Change(BaseModel, frozen=True):
    case_id: str
    input: str
    """The start and the end of the case's input."""
    a: float
    b: float


class MetricComparison(BaseModel, frozen=True):
    """One metric in both runs, on the cases that have it in both."""

    a: Estimate
    b: Estimate
    gain: Estimate


class Comparison(BaseModel, frozen=True):
    run_a: str
    run_b: str
    gain: Estimate
    """B minus A."""
    a: Estimate
    b: Estimate
    metrics: dict[str, MetricComparison] = {}
    cost_ratio: Estimate | None
    """B over A, per trial. None where a cost is unknown, or A cost nothing."""
    summary: str
    changes: list[Change]
    """The cases whose score differs, the largest loss first."""
    notes: list[str]
    differs_in: list[str] = []
    """The names of the app's files, settings and other conditions that are not the same in both runs."""
    report: str = ""


def _case_means(run: Sequence[Sequence[Trial]]) -> "DataFrame":
    """Each case's mean score and cost, from its trials. A case may have another id in each run."""
    import polars as pl

    frame = trial_frame((own[0].case_id if own else "" for own in run), [trial for own in run for trial in own])
    rows = by_case(frame, len(run), score=pl.col("score").drop_nulls(), cost=pl.col("cost_usd").drop_nulls())
    means = {name: [fmean(known) if known else None for known in rows[name].to_list()] for name in ("score", "cost")}
    return pl.DataFrame(means, schema=dict.fromkeys(means, pl.Float64)).with_row_index("case")


def compare_metric(own: Sequence[Sequence[Sequence[Trial]]], metric: str, groups: stats.Groups) -> MetricComparison:
    """`own` has each run's trials of each case."""

    def mean(trials: Sequence[Trial]) -> float:
        values = [value for trial in trials if (value := trial.counted_for(metric)) is not None]
        return sum(values) / len(values) if values else np.nan

    means = np.array([[mean(trials) for trials in run] for run in own])
    a, b = np.where(np.isnan(means).any(axis=0), np.nan, means)
    return MetricComparison(a=stats.estimate(a, groups), b=stats.estimate(b, groups), gain=stats.paired(a, b, groups))


def compare(
    runs: tuple[str, str], cases: Sequence[Case], trials: Sequence[Mapping[str, Sequence[Trial]]], notes: Sequence[str]
) -> Comparison | None:
    """B against A, or None when no case has a score in both. `trials` has each run's trials by `Case.input_key`."""
    import polars as pl

    own = [[run.get(case.input_key, ()) for case in cases] for run in trials]
    pairs = _case_means(own[0]).join(_case_means(own[1]), on="case", suffix="_b", maintain_order="left")
    change = pl.col("score_b") - pl.col("score")
    both = pairs.filter(change.is_not_null())
    if both.is_empty():
        return None
    a, b = pairs.select(pl.when(change.is_not_null()).then(pl.col("score", "score_b"))).to_numpy().T
    groups, notes = [case.group for case in cases], list(notes)
    gain = stats.paired(a, b, groups)
    if left_out := len(trials[0].keys() | trials[1].keys()) - len(both):
        notes.append(f"Left out: {plural(left_out, 'case')} without a score in both runs.")
    lost = [sum(trial.lost for repeats in run for trial in repeats) for run in own]
    if any(lost):
        notes.append(f"Trials that crashed, timed out or were cut off score 0: {lost[0]:,} in A, {lost[1]:,} in B.")
    in_a, in_b = (metric_names(trial for repeats in run for trial in repeats) for run in own)
    for side, names, others in (("A", in_a, in_b), ("B", in_b, in_a)):
        if alone := [f"`{name}`" for name in names if name not in others]:
            notes.append(f"Not compared, as only {side} has data: {', '.join(alone)}.")
    moved = both.filter(change.abs() > 1e-9).sort(change, "case")
    return Comparison(
        run_a=runs[0],
        run_b=runs[1],
        gain=gain,
        a=stats.estimate(a, groups),
        b=stats.estimate(b, groups),
        metrics={name: compare_metric(own, name, groups) for name in in_b if name in in_a},
        cost_ratio=stats.ratio(pairs["cost"].to_numpy(), pairs["cost_b"].to_numpy(), groups),
        summary=_summary(gain),
        changes=[_change(cases[int(n)], old, new) for n, old, new in moved["case", "score", "score_b"].iter_rows()],
        notes=notes,
    )


def _change(case: Case, a: float, b: float) -> Change:
    return Change(case_id=case.id, input=shorten(as_text(without_base64(case.input)), 400), a=a, b=b)


def _summary(gain: Estimate) -> str:
    word = "B is better than A" if gain.low > 0 else "B is worse than A" if gain.high < 0 else "B is within noise of A"
    size = f"{100 * gain.mean:+.1f} points (95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    return f"{word}: {size} on {plural(gain.cases, 'case')}."
