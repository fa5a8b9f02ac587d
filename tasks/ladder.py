"""The steps of `ladder`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evalclimb.climb import ladder
from evalclimb.climb.ladder import LadderResult, SkippedSetup, Unsolved
from evalclimb.core.default_models import TIERS, beside
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.records import Trial, Variant
from evalclimb.core.settings.app import ApiSettings, Effort
from evalclimb.core.text import plural, shorten
from evalclimb.graders import is_judge
from evalclimb.stats import health

from ..storage.trials import total_cost
from .publish import common_fields, publish
from .runtime import forecast
from .runtime.executor import Executor
from .runtime.orchestration.step import step
from .runtime.run import OpenRun, Ref, run_by_id

PILOT = 8
"""Trials of each setup that run first, so that one which is always cut off or refused is not paid for in full."""


class Setups(NamedTuple):
    running: dict[str, list[Trial]]
    """The trials so far of each variant that is still in the ladder, weakest first."""
    skipped: list[SkippedSetup]


def _skipped(api: ApiSettings, reason: str) -> SkippedSetup:
    return SkippedSetup(model=api.model or "", effort=api.effort, reason=reason)


@step("plan")
def plan_ladder(run_id: str, models: list[str] | None, efforts: list[Effort] | None, yes: bool) -> Ref[Setups]:
    """Choose the setups, and say what they will take. At a terminal the user may stop here."""
    run, variants, skipped = run_by_id(run_id), list[Variant](), list[SkippedSetup]()
    settings, baseline = run.eval.settings, run.subject.baseline
    if settings.app.recorded:
        raise BadInput("Recorded outputs cannot be run on other models. A ladder needs an app that calls one.")
    if settings.app.http:
        raise BadInput("A running service picks its own model. For a ladder, give `app` its code or its prompt.")
    if not (models := models or beside(TIERS, [baseline.api.model] if baseline.api.model else settings.named_models)):
        raise BadInput("The default models are Claude's, which this eval does not name. Give --models, weakest first.")
    for model in ladder.weakest_first(models):
        for api, refusal in ladder.setups(baseline.api, model, efforts or ("low", "medium", "high")):
            if is_judge(settings.grader, model):
                skipped.append(_skipped(api, "It is the judge, and would grade its own answers."))
            elif refusal:
                skipped.append(_skipped(api, refusal))
            else:
                variants.append(run.executor.add_variant(replace(baseline, api=api)))
    if not variants:
        raise BadInput(f"No setup can run. {skipped[0].reason} Give other --models or --efforts.")
    for one in skipped:
        run.tell(f"Skipping {ladder.setup_of(one)}: {one.reason}")
    _tell_cost(run, variants, yes)
    return run.ref(Setups({variant.id: [] for variant in variants}, skipped))


def _tell_cost(run: OpenRun, variants: Sequence[Variant], yes: bool) -> None:
    executor, eval, console = run.executor, run.eval, run.console
    to_run = [len(executor.to_run(executor.every_slot(executor.pool(variant.id)))) for variant in variants]
    executor.time_local(*(variant.api.model for variant, count in zip(variants, to_run, strict=True) if count))
    each = [forecast.forecast(eval, *pair, executor.grader.fingerprint) for pair in zip(variants, to_run, strict=True)]
    total = forecast.Forecast(
        total_cost(one.usd for one in each),
        sum(one.seconds for one in each),
        all(one.measured for one in each),
        total_cost(one.longest_usd or one.usd for one in each),
    )
    run.context.outlook.expect(sum(to_run), total)
    cases, repeats, setups = len(eval.cases), eval.settings.repeats, len(variants)
    size = f"{plural(cases, 'case')} × {plural(repeats, 'repeat')} × {plural(setups, 'setup')}"
    cost = forecast.describe(eval, variants[0], total) if any(to_run) else ""
    run.tell(f"{size} = {plural(cases * repeats * setups, 'trial')}, {sum(to_run):,} still to run. {cost}".strip())
    if any(to_run):
        executor.prepare(*(variant.api.model for variant in variants))
        if total.usd != 0 and console.attended and not console.confirm("Run the ladder?", "--yes", True, yes):
            raise Unfinished("Stopped before the first trial. Choose fewer setups with --models and --efforts.")


@step("{label}")
def run_setups(run_id: str, setups: Ref[Setups], label: str, most: int | None = None) -> Ref[Setups]:
    """Run the setups side by side, for at most so many trials each. One that loses most of its trials drops out."""
    run, after = run_by_id(run_id), Setups({}, list(setups.get().skipped))
    executor = run.executor
    slots = {variant: executor.every_slot(executor.pool(variant))[:most] for variant in setups.get().running}
    executor.trials([slot for row in zip(*slots.values(), strict=True) for slot in row], label)
    why = error = ""
    for variant, row in slots.items():
        health.require_scores(trials := executor.trials(row, label))
        if sum(trial.lost for trial in trials) <= len(trials) / 2:
            after.running[variant] = trials
        else:
            why, error = health.plumbing(trials).message, health.usual_error(trials)
            after.skipped.append(_skipped(executor.variant(variant).api, f"{why} {shorten(error, 300)}"))
    if not after.running:
        raise Unfinished(f"No setup finishes most of its trials. {why}", error)
    return run.ref(after)


@step("ladder report")
def report_ladder(run_id: str, setups: Ref[Setups]) -> Ref[LadderResult]:
    """Say whether stronger setups score higher, there is headroom, every case can be passed and the variance is low."""
    run, (running, skipped) = run_by_id(run_id), setups.get()
    executor, cases = run.executor, run.eval.cases
    rungs = [ladder.measure(executor.variant(variant).api, cases, trials) for variant, trials in running.items()]
    unsolved, groups = (
        _always_failing(executor, [one for row in running.values() for one in row]),
        health.groups_of(cases),
    )
    checks = [
        ladder.models_check(rungs, groups),
        ladder.efforts_check(rungs, groups),
        ladder.headroom_check(rungs),
        ladder.unsolved_check(len(unsolved), len(cases)),
        ladder.variance_check(rungs, run.eval.settings.hillclimb.min_gain),
        health.plumbing(list(executor.used.values())),
    ]
    cells = [rung.cell for rung in rungs]
    falls = ladder.falls(rungs, groups)
    result = LadderResult(
        **common_fields(run), cells=cells, skipped=skipped, checks=checks, always_failing=unsolved, falls=falls
    )
    return publish(run, result)


def _always_failing(executor: Executor, trials: Sequence[Trial]) -> list[Unsolved]:
    passed = {one.case_id for one in trials if one.score is not None and executor.grader.passes(one.score)}
    last = {one.case_id: one for one in trials if one.score is not None and one.case_id not in passed}
    tries = {one.trial.case_id: one for one in executor.transcripts(list(last.values()))}
    return [
        Unsolved(case_id=case.id, input=case.input, expected=case.expected, output=one.answer.output, reason=one.reason)
        for case in executor.eval.cases
        if (one := tries.get(case.id))
    ]
