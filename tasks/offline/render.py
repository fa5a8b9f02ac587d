"""Writes a run's report and an eval's trend page from what the store holds."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from evalclimb.climb.ladder import LadderResult
from evalclimb.core.records import Case, Trial, Variant
from evalclimb.core.results import BaselineResult, ClimbResult, RunResult, VerdictResult
from evalclimb.core.text import plural
from evalclimb.graders.validation.checks import ValidationResult
from evalclimb.stats.alarms.regression import NightlyResult

from ...reports.formats import interval, percent, points
from ...reports.html.comparing import write_ladder
from ...reports.html.grading import write_validation
from ...reports.html.runs import ClimbFiles, write_baseline, write_climb, write_night, write_verdict
from ...reports.html.trend import write_trend
from ...reports.views.changes.differences import files_diff
from ...reports.views.changes.flips import earlier_run
from ...reports.views.trials import cases_run
from ...storage.runs import Run, list_runs, load_cases, load_results, load_variants
from ...storage.store import Store
from ...storage.trials import other_calls, transcripts
from .pages.flips import flip_texts
from .pages.index import write_index_page
from .pages.other_runs import earlier_climbs, earlier_night

OUTAGE = "outage"
"""The headline of a night that could not be scored."""
_RESULTS: dict[str, type[RunResult]] = {
    "hillclimb": ClimbResult,
    "verdict": VerdictResult,
    "validate-grader": ValidationResult,
    "ladder": LadderResult,
    "nightly": NightlyResult,
}


def render_run(store: Store, result: RunResult, cases: Sequence[Case], trials: Sequence[Trial]) -> Path:
    folder, stream = store.report_folder(result.run_id), transcripts(store, result.run_id, trials)
    if isinstance(result, ClimbResult):
        return _render_climb(store, result, cases, trials)
    if isinstance(result, VerdictResult):
        return write_verdict(folder, result, cases, store.notes.splits(result.run_id).read(), trials, stream)
    if isinstance(result, ValidationResult):
        return write_validation(folder, result)
    if isinstance(result, LadderResult):
        return write_ladder(folder, result, cases, trials, stream, load_variants(store, (t.variant for t in trials)))
    if isinstance(result, NightlyResult):
        return write_night(folder, result, cases, trials, stream, earlier_night(store, result, cases, trials))
    assert isinstance(result, BaselineResult)
    # A partial run shows nothing of the cases that it left out, since most of those are held out.
    return write_baseline(folder, result, cases_run(cases, trials) if result.partial else cases, trials, stream)


def _render_climb(store: Store, result: ClimbResult, cases: Sequence[Case], own: Sequence[Trial]) -> Path:
    """A climb that continues others shows their trials and calls too."""
    run_id, earlier = result.run_id, earlier_climbs(store, result, cases, own)
    trials = [*own, *(trial for one in earlier for trial in one.trials)]
    stream = chain(transcripts(store, run_id, own), *(one.transcripts(store) for one in earlier))
    calls = [call for name in [*(one.run_id for one in reversed(earlier)), run_id] for call in other_calls(store, name)]
    variants = load_variants(store, [*result.versions, result.final_variant, *(trial.variant for trial in trials)])
    files = ClimbFiles(variants, _patch(store, result, variants) if result.patch else None)
    splits = store.notes.splits(run_id).read()
    return write_climb(store.report_folder(run_id), result, cases, splits, trials, stream, calls, files)


def _patch(store: Store, result: ClimbResult, variants: Mapping[str, Variant]) -> bytes | None:
    """The saved patch. Another machine's is made again, unless it edits the eval's file, which is not stored."""
    if (saved := store.patch_path(result.run_id)).exists():
        return saved.read_bytes()
    old, new = variants.get(result.provenance.variant), variants.get(result.final_variant)
    return files_diff(old, new).encode() if old and new and old.api == new.api else None


def render_stored(store: Store, run: Run) -> Path:
    """Write a finished run's report again."""
    result = _RESULTS.get(run.kind, BaselineResult).model_validate_json(run.result or "")
    return render_run(store, result, load_cases(store, run.cases), load_results(store, run.run_id))


def forget_pruned(store: Store, eval_file: str, pruned: Collection[str]) -> None:
    """Write again each page that shows a pruned run's transcripts, or links to its report."""
    runs, continued = list_runs(store, eval_file), set(pruned)
    for run in (run for run in runs if run.result and run.run_id not in pruned):
        climb = ClimbResult.model_validate_json(run.result or "") if run.kind == "hillclimb" else None
        if climb and climb.continues in continued:
            continued.add(run.run_id)
        night = nightly_result(run)
        if (run.run_id in continued or (night and earlier_run(night) in pruned)) and store.has_report(run.run_id):
            render_stored(store, run)
    if store.trend_page(eval_file).exists():
        write_trend_page(store, eval_file)
    else:
        write_index_page(store)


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
