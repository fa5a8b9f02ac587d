"""The bars that a CI job sets for a finished run, and the files that it reads."""

from collections.abc import Sequence
from pathlib import Path

from ..adapters.settings_file import read_settings
from ..core.drop import drop
from ..core.errors import BadInput, Unfinished
from ..core.health import groups_of, require_scores
from ..core.records import Case, Result
from ..core.regression import NightlyResult
from ..core.results import BaselineResult, Check
from ..core.stats import cluster_numbers
from ..core.text import plural
from ..reports.junit import junit
from ..reports.summary import baseline_markdown, checks_table, document
from ..reports.trend import nightly_markdown
from ..storage.history import Scores
from ..storage.runs import list_runs, load_cases, load_results
from ..storage.store import Store
from .browse import locate

GATE_CHANCE = 0.025
"""The lower end of a 95% interval. A gate guards one change, where a nightly alarm is tried every night."""


def apply_gates(
    eval_path: str | Path,
    result: BaselineResult,
    min_score: float | None = None,
    no_regression: bool = False,
    junit_path: Path | None = None,
    markdown_path: Path | None = None,
) -> list[Check]:
    """One check for each bar that was set. The files are written whether or not they pass."""
    path = locate(eval_path)
    store = Store(path.parent)
    cases, results = load_cases(store, result.provenance.cases), load_results(store, result.run_id)
    checks = [] if min_score is None else [_min_score(result, results, min_score)]
    if no_regression and isinstance(result, NightlyResult):
        checks.append(_check("no-regression", not result.night.low, result.night.summary))
    elif no_regression:
        checks.append(_no_regression(store, path, result, cases))
    if junit_path:
        _write(junit_path, junit(result.provenance.eval, cases, results, checks))
    if markdown_path and isinstance(result, NightlyResult):
        _write(markdown_path, nightly_markdown(result, checks))
    elif markdown_path:
        _write(markdown_path, document(checks_table("Gate", checks), baseline_markdown(result).rstrip()))
    return checks


def _check(name: str, passed: bool, message: str) -> Check:
    return Check(name=name, status="pass" if passed else "fail", message=message)


def _min_score(result: BaselineResult, results: Sequence[Result], bar: float) -> Check:
    try:
        require_scores(results)
    except Unfinished:
        return _check("min-score", False, "Too many trials had no score for the rest to count.")
    met = result.score.mean >= bar - 1e-9
    return _check("min-score", met, f"The score of {result.score.mean:.2%} {'meets' if met else 'is under'} {bar:.2%}.")


def _no_regression(store: Store, path: Path, result: BaselineResult, cases: Sequence[Case]) -> Check:
    """Against the last baseline or nightly run that was not itself found low, so that running again cannot pass."""
    runs = [run for run in list_runs(store, path.name) if run.kind in ("baseline", "nightly") and run.result]
    earlier = (
        run
        for run in reversed(runs)
        if run.run_id != result.run_id
        and run.grader == result.provenance.grader
        and not store.note(f"{run.run_id}-regressed")
        and not (run.kind == "nightly" and NightlyResult.model_validate_json(run.result or "").night.low)
    )
    scores = Scores(store, runs, cases, result.provenance.repeats)
    clusters = cluster_numbers(groups_of(cases), len(cases))
    last, least = next(earlier, None), read_settings(path).nightly.min_drop
    change = last and drop(scores(last.run_id)[None], scores(result.run_id)[None], clusters, least)
    if not (last and change and change.cases):
        message = "No earlier run has these cases and this grader. Later runs are compared with this one."
        return Check(name="no-regression", status="warn", message=message)
    fell = change.chance < GATE_CHANCE and change.size >= least - 1e-9
    gap = f"{-100 * change.size + 0:+.1f} points against run {last.run_id} on {plural(change.cases, 'case')}"
    if fell:
        store.save_note(f"{result.run_id}-regressed", True)
        return _check("no-regression", False, f"Regression: {gap}. To accept it, run once without --no-regression.")
    return _check("no-regression", True, f"No regression beyond noise: {gap}.")


def _write(path: Path, text: str) -> None:
    """In place, since the path may be a device or a file that the CI system holds open."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. The run itself is stored.") from None
