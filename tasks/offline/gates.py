"""The gates that a CI job sets for a finished run, and the JUnit and Markdown files that the job reads."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Case, Trial
from evalclimb.core.results import BaselineResult, Check, Estimate, Verdict, VerdictResult
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.text import plural
from evalclimb.graders import build_grader
from evalclimb.graders.known_metrics import about_names, require_known
from evalclimb.loading import EvalSource, load_eval, locate, settings_of
from evalclimb.stats import health
from evalclimb.stats.alarms.level import GATE_ALPHA, RARE_METRIC_DROP, stand
from evalclimb.stats.alarms.metrics import shares
from evalclimb.stats.alarms.regression import NightlyResult
from evalclimb.stats.intervals import cluster_numbers
from evalclimb.stats.metrics import metric_names
from evalclimb.stats.tries import ALPHA

from ...reports.formats import interval, points
from ...reports.junit import junit
from ...reports.summary import baseline_markdown, checks_table, document, nightly_markdown, verdict_markdown
from ...reports.views.headlines import compared, has_patch
from ...reports.views.metrics import reliability
from ...reports.views.trials import cases_run
from ...storage.runs import load_cases, load_results
from ...storage.store import Store

GATE = "no-regression"
TOO_FEW = "Too few cases pass to tell a fall from noise, so any fall of `nightly.min_drop` fails."
TOO_FEW_IN_METRIC = (
    f"Too few cases pass to tell a fall from noise, so a fall of {100 * RARE_METRIC_DROP:.0f} points fails, if it "
    "takes two cases or more."
)
_MIN_METRIC = "min-metric"


def apply_gates(
    eval_path: EvalSource,
    result: BaselineResult | VerdictResult,
    min_score: float | None = None,
    no_regression: bool = False,
    junit_path: Path | None = None,
    markdown_path: Path | None = None,
    require_merge: bool = False,
    min_metrics: Mapping[str, float] | None = None,
) -> list[Check]:
    """One check for each gate that was set. The files are written whether or not they pass."""
    store = Store(locate(eval_path).parent)
    if isinstance(result, VerdictResult):
        score = (result.details.score or result.details).final
        metrics = _final_metrics(store, result) if min_metrics else {}
    else:
        score, metrics = result.score, result.metrics
    checks = [] if min_score is None else [_at_least(score, min_score)]
    for name, bar in (min_metrics or {}).items():
        known = list(result.provenance.metric_graders)  # Lost trials alone would give a metric a mean of 0.
        has_data = name in known and name in metrics and metrics[name].cases
        checks.append(_at_least(metrics[name], bar, name) if has_data else no_data(_MIN_METRIC, name, known))
    if isinstance(result, VerdictResult):
        if no_regression:
            settings = settings_of(eval_path)
            checks += [_no_loss(result.details, settings.nightly.min_drop), *_no_metric_lost(store, result, settings)]
        checks += [_merges(result.details, "fail")] * require_merge
    elif no_regression:
        checks += _against_the_level(store, result)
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


def require_gated_metrics(eval_path: EvalSource, names: Iterable[str]) -> None:
    """Refuse an unknown name before anything is spent."""
    require_known(build_grader(load_eval(eval_path)), names, f"--{_MIN_METRIC}")


def gate_name(gate: str, metric: str | None) -> str:
    return f"{gate} {metric}" if metric else gate


def no_data(gate: str, metric: str, known: Sequence[str], advice: str = "") -> Check:
    """A gate never passes on a metric that was not measured."""
    message = f"No graded trial has the metric `{metric}`. {about_names(metric, known)}{advice}"
    return Check(name=gate_name(gate, metric), status="fail", message=message)


def _against_the_level(store: Store, result: BaselineResult) -> list[Check]:
    """The gates of the score and of each metric. A night's also fail while its own history finds one low."""
    gates = {None: store.notes.gate(result.run_id).read(), **store.notes.metric_gates(result.run_id).read()}
    if isinstance(result, NightlyResult):
        for metric in (None, *result.night.metrics):
            if (night := result.night.of(metric)) and night.low:
                summary = night.summary if metric else result.night.summary
                gates[metric] = Check(name=gate_name(GATE, metric), status="fail", message=summary)
    return [gate for gate in gates.values() if gate]


def _out_of_step(checks: list[Check], why: str) -> list[Check]:
    """The gates of a run that could not sync with its remote. Those that rely on the history fail."""
    doubt = "The run was judged by this machine's history alone, which may be out of date."
    gates = [
        one if one.name.startswith("min-") else Check(name=one.name, status="fail", message=f"{doubt} {one.message}")
        for one in checks
    ]
    return [*gates, Check(name="remote", status="warn", message=why)]


def _at_least(score: Estimate, bar: float, metric: str | None = None) -> Check:
    met = score.mean >= bar - 1e-9
    stated = (
        f"`{metric}`, at {score.mean:.2%} on {plural(score.cases, 'case')},"
        if metric
        else f"The score of {score.mean:.2%}"
    )
    message = f"{stated} {'meets' if met else 'is under'} {bar:.2%}."
    name = gate_name(_MIN_METRIC, metric) if metric else "min-score"
    return Check(name=name, status="pass" if met else "fail", message=message)


def _sides(store: Store, result: VerdictResult) -> tuple[list[Case], list[Trial], list[Trial]]:
    """A verdict's cases, the trials of its git ref and those of the working tree."""
    trials = load_results(store, result.run_id)
    old, new = ([trial for trial in trials if trial.variant == variant] for variant in compared(result))
    return list(load_cases(store, result.provenance.cases)), old, new


def _final_metrics(store: Store, result: VerdictResult) -> dict[str, Estimate]:
    cases, _, new = _sides(store, result)
    return {name: health.score_of(cases, new, name) for name in metric_names(new)}


def _no_metric_lost(store: Store, result: VerdictResult, settings: EvalSettings) -> list[Check]:
    """The level's test for each metric, with the git ref as the level. A proved margin allows a fall within it.

    Where the verdict went by a metric, the score gets this test too.
    """
    if not (result.provenance.metric_graders and has_patch(result)):
        return []
    cases, old, new = _sides(store, result)
    before, after = metric_names(old), metric_names(new)
    names, details = settings.nightly.watched([*before, *after]), result.details
    no_worse = details.merge and (result.no_worse or result.goal != "quality")
    clusters = cluster_numbers(health.groups_of(cases), len(cases))

    def gate(metric: str | None) -> Check:
        if metric and metric not in after:
            return no_data(GATE, metric, after)
        name, change = metric or "score", details.metrics.get(metric) if metric else details.score
        level, now = (health.case_means(health.score_grid(cases, trials, metric)) for trials in (old, new))
        allowed = no_worse or (change is not None and change.hold == "held")
        min_drop = max(settings.nightly.min_drop, settings.hillclimb.margin * allowed)
        found = stand(
            level, now, clusters, min_drop, GATE_ALPHA, True, share=shares(names)[metric], is_metric=bool(metric)
        )
        had = health.score_of(cases, [trial for trial in old if not trial.lost], metric).cases
        if found.change.cases < had / 2:
            left = f"only {found.change.cases:,} of the ref's {plural(had, 'case')} still have `{name}`"
            return Check(name=gate_name(GATE, name), status="fail", message=f"Too little was compared: {left}.")
        gap = f"{points(-found.change.size)} points on {plural(found.change.cases, 'case')}"
        message = f"Regression in `{name}`: {gap}." if found.fell else f"No regression beyond noise: {gap}."
        message += f" {TOO_FEW_IN_METRIC if metric else TOO_FEW}" * found.too_few
        status = "fail" if found.fell else "warn" if found.too_few else "pass"
        return Check(name=gate_name(GATE, name), status=status, message=message)

    return [gate(metric) for metric in (*[None] * bool(details.metric), *names)]


def _no_loss(verdict: Verdict, min_drop: float) -> Check:
    """A verdict's reference is its git ref, and not the accepted level."""
    gain = verdict.gain
    change = f"{points(gain.mean)} points ({interval(gain, points)})" + f" in `{verdict.metric}`" * bool(verdict.metric)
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
