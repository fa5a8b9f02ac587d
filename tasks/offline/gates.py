"""The gates that a CI job sets for a finished run, and the JUnit and Markdown files that the job reads."""

from pathlib import Path
from typing import Literal

from evalclimb.core.errors import BadInput
from evalclimb.core.results import BaselineResult, Check, Estimate, Verdict, VerdictResult
from evalclimb.loading import EvalSource, locate, settings_of
from evalclimb.stats.alarms.regression import NightlyResult
from evalclimb.stats.tries import ALPHA

from ...reports.formats import interval, points
from ...reports.junit import junit
from ...reports.summary import baseline_markdown, checks_table, document, nightly_markdown, verdict_markdown
from ...reports.views.metrics import reliability
from ...reports.views.trials import cases_run
from ...storage.runs import load_cases, load_results
from ...storage.store import Store

GATE = "no-regression"
TOO_FEW = "Too few cases pass to tell a fall from noise, so any fall of `nightly.min_drop` fails."


def apply_gates(
    eval_path: EvalSource,
    result: BaselineResult | VerdictResult,
    min_score: float | None = None,
    no_regression: bool = False,
    junit_path: Path | None = None,
    markdown_path: Path | None = None,
    require_merge: bool = False,
) -> list[Check]:
    """One check for each gate that was set. The files are written whether or not they pass."""
    store = Store(locate(eval_path).parent)
    score = result.details.final if isinstance(result, VerdictResult) else result.score
    checks = [] if min_score is None else [_min_score(score, min_score)]
    if isinstance(result, VerdictResult):
        checks += [_no_loss(result.details, settings_of(eval_path).nightly.min_drop)] if no_regression else []
        checks += [_merges(result.details, "fail")] * require_merge
    elif no_regression and isinstance(result, NightlyResult) and result.night.low:
        checks.append(Check(name=GATE, status="fail", message=result.night.summary))
    elif no_regression and (gate := store.notes.gate(result.run_id).read()):
        checks.append(gate)
    if missed := store.notes.missed_sync(result.run_id).read():
        checks = _out_of_step(checks, missed)
    if junit_path:
        _write(junit_path, _junit(store, result, checks))
    if markdown_path and isinstance(result, NightlyResult):
        _write(markdown_path, nightly_markdown(result, checks))
    elif markdown_path:
        text = verdict_markdown(result) if isinstance(result, VerdictResult) else baseline_markdown(result)
        _write(markdown_path, document(checks_table("Gate", checks), text.rstrip()))
    return checks


def _out_of_step(checks: list[Check], why: str) -> list[Check]:
    """The gates of a run that could not sync with its remote. Those that rely on the history fail."""
    doubt = "The run was judged by this machine's history alone, which may be out of date."
    gates = [
        one if one.name == "min-score" else Check(name=one.name, status="fail", message=f"{doubt} {one.message}")
        for one in checks
    ]
    return [*gates, Check(name="remote", status="warn", message=why)]


def _min_score(score: Estimate, bar: float) -> Check:
    met = score.mean >= bar - 1e-9
    message = f"The score of {score.mean:.2%} {'meets' if met else 'is under'} {bar:.2%}."
    return Check(name="min-score", status="pass" if met else "fail", message=message)


def _no_loss(verdict: Verdict, min_drop: float) -> Check:
    """A verdict's reference is its git ref, and not the accepted level."""
    gain = verdict.gain
    change = f"{points(gain.mean)} points ({interval(gain, points)})"
    faults = [f"Regression: {change}."] * (gain.high < 0 and not verdict.merge)  # A margin may allow it.
    if not (faults or verdict.merge) and gain.mean < 0 and gain.mean <= -min_drop and _hides_any_fall(verdict):
        faults.append(f"{TOO_FEW} The change is {change}.")
    # Too few cases for a merge are no regression.
    faults += [check.message for check in verdict.guardrails if check.status == "fail" and check.name != "size"]
    fine = (
        f"No regression beyond {'the margin' if gain.high < 0 else 'noise'}: {change}."
        if gain.cases
        else "The app is unchanged."
    )
    return Check(name=GATE, status="fail" if faults else "pass", message=" ".join(faults) or fine)


def _hides_any_fall(verdict: Verdict) -> bool:
    """Whether the loss of every case that the ref passes could be luck, each being a coin's toss."""
    too_few = any(check.name == "size" and check.status == "fail" for check in verdict.guardrails)
    return too_few or 0.5 ** (verdict.baseline.mean * verdict.gain.cases) > ALPHA / 2


def _merges(verdict: Verdict, otherwise: Literal["warn", "fail"], name: str = "require-merge") -> Check:
    return Check(name=name, status="pass" if verdict.merge else otherwise, message=verdict.summary)


def _junit(store: Store, result: BaselineResult | VerdictResult, gates: list[Check]) -> str:
    """Of a verdict, it has the working tree's trials and the cases that they ran on."""
    cases, trials = load_cases(store, result.provenance.cases), load_results(store, result.run_id)
    if isinstance(result, VerdictResult):
        trials = [trial for trial in trials if trial.variant == result.provenance.variant]
        cases, gates = cases_run(cases, trials), [_merges(result.details, "warn", "verdict"), *gates]
        return junit(result.provenance.eval, cases, trials, gates)
    estimates = {f"metric.{name}": one for name, one in result.metrics.items()} | reliability(result)
    if result.partial:
        return junit(f"{result.provenance.eval} (partial)", cases_run(cases, trials), trials, gates, estimates)
    return junit(result.provenance.eval, cases, trials, gates, estimates)


def _write(path: Path, text: str) -> None:
    """Write in place, since the path may be a device or a file that the CI system holds open."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. The run itself is stored.") from None
