"""The steps of a nightly run."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from statistics import fmean

import numpy as np

from evalclimb.core.errors import Outage
from evalclimb.core.eval import Eval
from evalclimb.core.records import Trial
from evalclimb.core.results import BaselineResult, Check, Noise
from evalclimb.core.text import plural
from evalclimb.graders.base import RULES
from evalclimb.stats import health
from evalclimb.stats.alarms import regression
from evalclimb.stats.alarms.regression import NIGHTLY_CHECK, Conditions, Flip, Night, NightlyResult, Tonight

from ..storage.runs import Run, list_runs, save_results, save_run
from ..storage.sharing.levels import load_level
from ..storage.store import Store, now
from ..storage.trials import mark_stale, total_cost
from .offline.browse import open_store
from .offline.render import OUTAGE, nightly_result, write_trend_page
from .past_scores import PastScores
from .publish import publish
from .runtime.orchestration.alerts import alert
from .runtime.orchestration.step import step
from .runtime.run import OpenRun, Ref, open_run, run_by_id
from .scoring import sum_up

_MOST_FLIPS = 200


def _tonight(eval: Eval) -> str:
    """Tonight's date. A run resumes only a run of the same night, as last night's trials are no longer fresh."""
    hours = 25 if eval.settings.batch else 12  # A batch is paid for, and may take a day.
    for run in list_runs(*open_store(eval, sync=False), "nightly")[-1:]:
        if run.status == "unfinished" and abs(now() - run.started) < timedelta(hours=hours):
            return f"{run.started:%F}"
    return f"{now():%F}"


@contextmanager
def open_night(eval: Eval) -> Generator[OpenRun]:
    """Open tonight's run. An outage is reported, and leaves the run unfinished, so that a rerun resumes it."""
    with open_run(eval, "nightly", _tonight(eval)) as run:
        try:
            yield run
        except Outage as outage:
            save_run(run.store, replace(run.record, headline=OUTAGE))
            write_trend_page(run.store, eval.path.name)
            summary = f"Outage, not a regression: {outage}"
            alert(eval, "outage", summary, {"run_id": run.id})
            raise Outage(summary, outage.detail) from None


@step("compare with earlier nights")
def compare_with_history(
    run_id: str, tonights: Ref[list[Trial]], branch: str | None, accept: bool
) -> Ref[tuple[Night, list[Flip]]]:
    """Hold tonight against the recent nights of this eval, case by case."""
    run, trials = run_by_id(run_id), tonights.get()
    store, settings = run.store, run.eval.settings
    save_results(store, run.id, trials)
    runs = list_runs(store, run.record.eval)
    history = _history(store, run.record.eval, runs, branch)
    # A night with more repeats than tonight's is steadier, and would make tonight's look unusual.
    past = PastScores(run, runs, settings.repeats)
    conditions = Conditions(
        cases=run.record.cases,
        grader=run.record.grader,
        variant=run.record.variant,
        setup=run.subject.baseline.api.setup,
        served_models=health.served_models(trials),
        rules=RULES,
        branch=branch,
    )
    tonight = Tonight(
        run.id,
        conditions,
        scores=lambda other: past.of(other).same,
        clusters=past.clusters,
        min_drop=settings.nightly.min_drop,
        accept=accept,
        grading=past.grading,
        finished=lambda other: past.of(other).finished,
    )
    night = regression.judge(tonight, history)
    moved = night.alarm or night.outcome in ("model_changed", "recovered", "improved")
    if moved and (night.outcome == "drift" or history[-1].conditions.variant == conditions.variant):
        mark_stale(store)  # The same app answers differently now, so a climb must not trust its stored trials.
    if night.low and (lost := sum(trial.lost for trial in trials)):
        crashes = f" {plural(lost, 'trial')} crashed, hung or ran over `max_tokens`, which counts as failing."
        night = night.model_copy(update={"summary": night.summary + crashes})
    if not night.reference:
        return run.ref((night, []))
    reference, scores = np.array([tonight.scores(other) for other in night.reference]), tonight.scores(run.id)
    return run.ref((night, regression.flips([case.id for case in run.eval.cases], reference, scores)[:_MOST_FLIPS]))


def _history(store: Store, eval_file: str, runs: Sequence[Run], branch: str | None) -> list[Night]:
    """The nights of the default branch and of this one. A baseline that was accepted counts as an accepted night."""
    level, nights = load_level(store, eval_file), list[Night]()
    for run in runs:
        if result := nightly_result(run):
            nights.append(result.night)
        elif run.result and level and run.run_id == level.accepted:
            made = BaselineResult.model_validate_json(run.result).provenance
            then = Conditions.model_validate(dict(made) | {"rules": made.grading_rules})
            nights.append(Night(run_id=run.run_id, conditions=then, outcome="accepted", summary="", restarts=True))
    # A checkout that is never on the default branch, as when each release has its own, has only the other nights.
    return [night for night in nights if night.conditions.branch in (None, branch)] or (nights if branch else [])


@step("nightly report")
def report_night(
    run_id: str, tonights: Ref[list[Trial]], compared: Ref[tuple[Night, list[Flip]]], noise: Noise
) -> Ref[NightlyResult]:
    """Write the report, and mark the run finished. A baseline's check on noise is about climbs, so it is left out."""
    run, trials, (night, flipped) = run_by_id(run_id), tonights.get(), compared.get()
    standing = Check(name=NIGHTLY_CHECK, status="fail" if night.low else "pass", message=night.summary)
    checks = [standing, health.plumbing(trials), *health.must_pass(run.eval.cases, trials)]
    scored = [trial for trial in trials if trial.score is not None]
    cost = total_cost(trial.cost_usd for trial in scored)
    result = NightlyResult(
        **dict(sum_up(run, trials, checks, noise)),
        night=night,
        flipped=flipped,
        cost_per_trial=cost / len(scored) if scored and cost is not None else None,
        seconds_per_trial=fmean(trial.seconds for trial in scored) if scored else None,
        trend=str(run.store.trend_page(run.record.eval)),
    )
    return publish(run, result)


@step("trend page and events")
def announce_night(run_id: str, report: Ref[NightlyResult]) -> None:
    """Write the trend page, and emit the night's outcome as an event."""
    run, result = run_by_id(run_id), report.get()
    write_trend_page(run.store, run.record.eval)
    night, terms = result.night, run.eval.settings.triggered_climb
    details = {"run_id": run_id, "score": result.score.mean, "drop": night.drop, "trend": result.trend}
    climb = night.alarm and terms is not None and night.outcome in terms.after
    alert(run.eval, night.outcome, night.summary, details, climb)
