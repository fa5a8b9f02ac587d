"""The gates that a CI job sets for a finished run, and the JUnit and Markdown files that the job reads."""

from pathlib import Path

from evalclimb.core.errors import BadInput
from evalclimb.core.results import BaselineResult, Check
from evalclimb.loading import EvalSource, locate
from evalclimb.stats.regression import NightlyResult

from ...reports.junit import junit
from ...reports.summary import baseline_markdown, checks_table, document, nightly_markdown
from ...storage.runs import load_cases, load_results
from ...storage.store import Store
from .render import cases_shown

GATE = "no-regression"


def apply_gates(
    eval_path: EvalSource,
    result: BaselineResult,
    min_score: float | None = None,
    no_regression: bool = False,
    junit_path: Path | None = None,
    markdown_path: Path | None = None,
) -> list[Check]:
    """One check for each gate that was set. The files are written whether or not they pass."""
    store = Store(locate(eval_path).parent)
    checks = [] if min_score is None else [_min_score(result, min_score)]
    if no_regression and isinstance(result, NightlyResult) and result.night.low:
        checks.append(Check(name=GATE, status="fail", message=result.night.summary))
    elif no_regression and (gate := store.notes.gate(result.run_id).read()):
        checks.append(gate)
    checks += remote_gate(store, result.run_id, no_regression)
    if junit_path:
        cases, trials = load_cases(store, result.provenance.cases), load_results(store, result.run_id)
        name = result.provenance.eval + " (partial)" * result.partial
        _write(junit_path, junit(name, cases_shown(result, cases, trials), trials, checks))
    if markdown_path and isinstance(result, NightlyResult):
        _write(markdown_path, nightly_markdown(result, checks))
    elif markdown_path:
        _write(markdown_path, document(checks_table("Gate", checks), baseline_markdown(result).rstrip()))
    return checks


def remote_gate(store: Store, run_id: str, needs_history: bool = True) -> list[Check]:
    """A check for a run that could not sync with its remote. It fails if a gate that was set relies on the history."""
    if not (why := store.notes.missed_sync(run_id).read()):
        return []
    if not needs_history:
        return [Check(name="remote", status="warn", message=why)]
    message = f"The run was judged by this machine's history alone, which may be out of date. {why}"
    return [Check(name=GATE, status="fail", message=message)]


def _min_score(result: BaselineResult, bar: float) -> Check:
    met = result.score.mean >= bar - 1e-9
    message = (
        f"The {'partial ' * result.partial}score of {result.score.mean:.2%} {'meets' if met else 'is under'} {bar:.2%}."
    )
    return Check(name="min-score", status="pass" if met else "fail", message=message)


def _write(path: Path, text: str) -> None:
    """Write in place, since the path may be a device or a file that the CI system holds open."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. The run itself is stored.") from None
