"""What the steps of a baseline do. A flow runs them as the tasks in `baseline.py`, and a partial run as they are."""

from collections.abc import Sequence
from functools import partial

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Trial
from evalclimb.core.results import BaselineResult, Check, Noise
from evalclimb.core.text import plural
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.known_metrics import require_known
from evalclimb.stats import health, noise
from evalclimb.stats.metrics import metric_names, on_metric
from evalclimb.stats.reliability import pass_k

from .health import health_checks, noise_check
from .publish import common_fields, publish
from .runtime import forecast
from .runtime.run import OpenRun, Ref, run_by_id


def run_baseline(run_id: str, fresh: bool) -> Ref[list[Trial]]:
    """Say what it will take, then get every repeat of every case. A retry runs only what the store lacks."""
    run = run_by_id(run_id)
    executor, eval, baseline = run.executor, run.eval.changed(cases=run.subject.cases), run.subject.baseline
    require_known(executor.grader, eval.settings.nightly.metrics, "`nightly.metrics`")
    slots = executor.every_slot(executor.pool(baseline.id, fresh))
    to_run = len(executor.to_run(slots))
    reused = f", {len(slots) - to_run:,} of them stored already" if to_run < len(slots) else ""
    if to_run:
        executor.time_local(baseline.api.model)
    expected = forecast.forecast(eval, baseline, to_run, executor.grader.fingerprint)
    run.context.outlook.expect(to_run, expected)
    cost = forecast.describe(eval, baseline, expected) if to_run else ""
    run.tell(f"{forecast.size(eval, baseline)}{reused}. {cost}".strip())
    trials = executor.trials(slots, "baseline")
    result = scored(run, trials)
    if error := health.usual_error(crashed := [trial for trial in trials if trial.status == "error" and trial.lost]):
        run.console.say(f"The app crashed in {len(crashed):,} of {plural(len(trials), 'trial')}. {error}")
    return result


def scored(run: OpenRun, trials: list[Trial]) -> Ref[list[Trial]]:
    """Hand the trials on. Raises `Outage` when the provider or the grader failed on too many of them."""
    health.require_scores(trials)
    return run.ref(trials, fingerprint(run.record.cases, [trial.grade_id or trial.trial_id for trial in trials]))


def check_health(run_id: str, trials: Ref[list[Trial]]) -> Ref[list[Check]]:
    """Check the grader, the plumbing and the headroom."""
    run = run_by_id(run_id)
    return run.ref(health_checks(run.executor, trials.get()))


def estimate_noise(run_id: str, trials: Ref[list[Trial]], min_gain: float, metric: str | None = None) -> Noise:
    """Find how far the score moves by chance, and the smallest gain that a climb could prove.

    `metric` is the climb's target. Where the trials have it, the estimate is of that, on the cases that it applies to.
    """
    cases, scored = run_by_id(run_id).eval.cases, trials.get()
    if metric in metric_names(scored):
        scored = on_metric(scored, metric)
        having = {trial.case_id for trial in scored}
        cases = [case for case in cases if case.id in having]
    measured = noise.measure(health.score_grid(cases, scored), health.groups_of(cases), min_gain)
    return noise.about(metric if metric in metric_names(scored) else None, measured)


def report_baseline(
    run_id: str, trials: Ref[list[Trial]], checks: Ref[list[Check]], noise: Noise | None
) -> Ref[BaselineResult]:
    """Write the report, and mark the run finished."""
    run = run_by_id(run_id)
    for check in () if run.console.shows_result else checks.get():
        if check.status == "fail" or (check.status == "warn" and check.name in ("plumbing", "probes")):
            run.warn(check)
    about_noise = [noise_check(noise)] if noise else []
    return publish(run, sum_up(run, trials.get(), [*checks.get(), *about_noise], noise))


def _passes(grader: BaseGrader, trial: Trial) -> bool:
    """A mean of several metrics passes only with full marks, or two fields of three would be a pass."""
    score = trial.score or 0
    return score > 1 - 1e-9 if sum(map(grader.in_score, trial.metrics)) > 1 else grader.passes(score)


def sum_up(run: OpenRun, trials: Sequence[Trial], checks: list[Check], noise: Noise | None) -> BaselineResult:
    cases, grader = run.eval.cases, run.subject.grader
    finished = [trial for trial in trials if trial.score is not None]
    lost_some = finished and any(trial.lost for trial in trials)
    share = f"{len(run.subject.cases):,} of {plural(len(run.eval.cases), 'case')}"
    notes = [f"This partial run has {share}. No gate, level or trend uses it."] if run.subject.part else []
    return BaselineResult(
        **common_fields(run, notes),
        partial=bool(run.subject.part),
        score=health.score_of(cases, trials),
        metrics=health.metrics_of(cases, trials, grader.metric_names),
        pass_k=pass_k(cases, trials, partial(_passes, grader)),
        finished_score=health.score_of(cases, finished) if lost_some else None,
        trials=health.count_statuses(trials),
        checks=checks,
        noise=noise,
    )
