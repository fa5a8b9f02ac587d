"""Writes a run's report and an eval's trend page from what the store holds."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from evalclimb.climb.ladder import LadderResult
from evalclimb.core.records import Case, Trial
from evalclimb.core.results import BaselineResult, ClimbResult, RunResult, VerdictResult
from evalclimb.core.text import plural
from evalclimb.graders.validation.checks import ValidationResult
from evalclimb.stats.alarms.regression import NightlyResult

from ...reports.formats import interval, percent, points
from ...reports.html.grading import write_ladder, write_validation
from ...reports.html.runs import write_baseline, write_climb, write_verdict
from ...reports.html.trend import write_trend
from ...reports.views.trials import cases_run
from ...storage.runs import Run, list_runs
from ...storage.store import Store
from ...storage.trials import other_calls, transcripts
from .pages.flips import flip_texts
from .pages.index import write_index_page

OUTAGE = "outage"
"""The headline of a night that could not be scored."""


def render_run(store: Store, result: RunResult, cases: Sequence[Case], trials: Sequence[Trial]) -> Path:
    folder, stream = store.report_folder(result.run_id), transcripts(store, result.run_id, trials)
    if isinstance(result, ClimbResult):
        splits = store.notes.splits(result.run_id).read()
        return write_climb(folder, result, cases, splits, trials, stream, other_calls(store, result.run_id))
    if isinstance(result, VerdictResult):
        return write_verdict(folder, result, cases, store.notes.splits(result.run_id).read(), trials, stream)
    if isinstance(result, ValidationResult):
        return write_validation(folder, result)
    if isinstance(result, LadderResult):
        return write_ladder(folder, result)
    assert isinstance(result, BaselineResult)
    # A partial run shows nothing of the cases that it left out, since most of those are held out.
    return write_baseline(folder, result, cases_run(cases, trials) if result.partial else cases, trials, stream)


def headline(result: RunResult) -> str:
    if isinstance(result, ClimbResult | VerdictResult):
        gain, against = result.gain, f" against {result.against.ref}" if isinstance(result, VerdictResult) else ""
        return f"{result.verdict}: {points(gain.mean)} points ({interval(gain, points)}){against}"
    if isinstance(result, ValidationResult | LadderResult):
        return result.headline
    assert isinstance(result, BaselineResult)
    score = result.score
    return f"{'partial: ' * result.partial}{percent(score.mean)} ({interval(score)}) on {plural(score.cases, 'case')}"


def nightly_result(run: Run) -> NightlyResult | None:
    """The run's result, if it is a nightly run that has finished."""
    return NightlyResult.model_validate_json(run.result) if run.kind == "nightly" and run.result else None


def write_trend_page(store: Store, eval_file: str) -> Path:
    runs = list_runs(store, eval_file, "nightly")
    nights = [nightly_result(run) or run.started for run in runs if run.result or run.headline == OUTAGE]
    reports = {run.run_id for run in runs if store.has_report(run.run_id)}
    page = write_trend(store.trend_page(eval_file), nights, reports, partial(flip_texts, store))
    write_index_page(store)
    return page
