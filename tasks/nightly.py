"""The steps of a nightly run."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import takewhile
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
from evalclimb.stats.alarms.metrics import judge_each, own_history
from evalclimb.stats.alarms.regression import NIGHTLY_CHECK, Conditions, Flip, Night, NightlyResult, Tonight

from ..reports.formats import percent
from ..reports.summary import document, nights_table
from ..storage.runs import Run, list_runs, save_results, save_run
from ..storage.sharing.levels import load_level
from ..storage.store import Store, now
from ..storage.trials import mark_stale, total_cost
from .announce import addresses
from .offline.browse import open_store
from .offline.render import OUTAGE, nightly_result, write_trend_page
from .past_scores import PastScores
from .publish import publish
from .runtime.orchestration.alerts import alert
from .runtime.orchestration.step import step
from .runtime.run import OpenRun, Ref, open_run, run_by_id
from .scoring import sum_up

_MOST_FLIPS = 200
_LISTED_NIGHTS = 30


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
            trend = write_trend_page(run.store, eval.path.name)
            _post_history(run)
            summary = f"Outage, not a regression: {outage}"
            alert(eval, "outage", summary, {"run_id": run.id}, links={"trend": run.context.reporter.address(trend)})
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
    nights = _history(store, run.record.eval, runs, branch)
    # A night with more repeats than tonight's is steadier, and would make tonight's look unusual.
    past = PastScores(run, runs, settings.repeats)
    history = list(takewhile(lambda night: not past.other_user(night.run_id), reversed(nights)))[::-1]
    conditions = Conditions(
        cases=run.record.cases,
        grader=run.record.grader,
        variant=run.record.variant,
        setup=run.subject.baseline.api.setup,
        served_models=health.served_models(trials),
        rules=RULES,
        branch=branch,
    )

    def tonight(metric: str | None) -> Tonight:
        grader = run.subject.grader.metric_fingerprint(metric) if metric else conditions.grader
        return Tonight(
            run.id,
            conditions.model_copy(update={"grader": grader}),
            scores=lambda other: past.of(other, metric).same,
            clusters=past.clusters,
            min_drop=settings.nightly.min_drop,
            accept=accept,
            grading=lambda other: past.grading(other, metric),
            finished=lambda other: past.of(other).finished,
            metric=metric,
            share=past.shares[metric],
        )

    night = judge_each({metric: tonight(metric) for metric in past.shares}, history)
    if nights and not history:
        summary = "The simulated user has changed, so the history starts again."
        night = night.model_copy(update={"outcome": "edited", "summary": summary})
    if any(_answers_changed(night.of(metric), own_history(history, metric)) for metric in past.shares):
        mark_stale(store)  # A climb must not trust the app's stored trials.
    more = [f"Nothing was compared for `{name}`, which has no data." for name in _absent(run, past, history)]
    if night.low and (lost := sum(trial.lost for trial in trials)):
        more.append(f"{plural(lost, 'trial')} crashed, hung or ran over `max_tokens`, which counts as failing.")
    night = night.model_copy(update={"summary": " ".join([night.summary, *more])})
    if not night.reference:
        return run.ref((night, []))
    *reference, scores = (past.of(other, night.metric).same for other in (*night.reference, run.id))
    flipped = regression.flips([case.id for case in run.eval.cases], np.array(reference), scores)
    return run.ref((night, flipped[:_MOST_FLIPS]))


def _answers_changed(night: Night | None, history: Sequence[Night]) -> bool:
    """Whether the finding says that the same app answers differently now."""
    if not night or not (night.alarm or night.outcome in ("model_changed", "recovered", "improved")):
        return False
    return night.outcome == "drift" or history[-1].conditions.variant == night.conditions.variant


def _absent(run: OpenRun, past: PastScores, history: Sequence[Night]) -> list[str]:
    """The metrics that have no data tonight, though they are declared or the same grader gave them before."""
    alike = [night for night in history if (night.score or night).conditions.grader == run.record.grader]
    earlier = [
        name for name in dict.fromkeys(name for one in alike for name in one.metrics) if own_history(history, name)
    ]
    return [name for name in run.eval.settings.nightly.watched([*past.absent, *earlier]) if name not in past.metrics]


def _history(store: Store, eval_file: str, runs: Sequence[Run], branch: str | None) -> list[Night]:
    """The nights of the default branch and of this one. A baseline that was accepted counts as an accepted night."""
    level, nights = load_level(store, eval_file), list[Night]()
    for run in runs:
        if result := nightly_result(run):
            nights.append(result.night)
        elif run.result and level and run.run_id == level.accepted:
            nights.append(_accepted_night(BaselineResult.model_validate_json(run.result)))
    # A checkout that is never on the default branch, as when each release has its own, has only the other nights.
    return [night for night in nights if night.conditions.branch in (None, branch)] or (nights if branch else [])


def _accepted_night(baseline: BaselineResult) -> Night:
    made = baseline.provenance

    def night(grader: str) -> Night:
        then = Conditions.model_validate(dict(made) | {"rules": made.grading_rules, "grader": grader})
        return Night(run_id=baseline.run_id, conditions=then, outcome="accepted", summary="", restarts=True)

    metrics = {name: night(grader) for name, grader in made.metric_graders.items()}
    return night(made.grader).model_copy(update={"metrics": metrics})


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
    _post_history(run)
    night, terms = result.night, run.eval.settings.triggered_climb
    details = {"run_id": run_id, "score": result.score.mean, "drop": night.drop, "trend": result.trend}
    details |= {"metric": night.metric, "low_metrics": night.low_metrics} if night.metrics else {}
    climb = night.alarm and terms is not None and night.outcome in terms.after
    summary = f"{night.summary} The score is {percent(result.score.mean)}."
    alert(run.eval, night.outcome, summary, details, climb, addresses(run, result))


def _post_history(run: OpenRun) -> None:
    """Show the last nights as one table, since Prefect lists an artifact's versions by their ids."""
    store, reporter = run.store, run.context.reporter
    runs = [one for one in list_runs(store, run.record.eval, "nightly") if one.result or one.headline == OUTAGE]
    last = runs[-_LISTED_NIGHTS:]
    kept = (one.run_id for one in last if store.has_report(one.run_id))
    reports = {run_id: reporter.address(store.report_folder(run_id) / "index.html") for run_id in kept}
    table = nights_table([nightly_result(one) or one.started for one in reversed(last)], reports)
    trend = reporter.link("Trend", store.trend_page(run.record.eval))
    reporter.post("nightly-history", f"The last {plural(len(last), 'night')}", document(trend, table))
