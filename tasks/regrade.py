"""The steps of `regrade`."""

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Trial
from evalclimb.core.results import Check, Noise
from evalclimb.core.text import plural
from evalclimb.graders import is_judge
from evalclimb.loading import EvalSource
from evalclimb.stats.comparison import RegradeResult

from ..storage.runs import PARTIAL, Run, command, find_run, list_runs, load_results, load_variant
from ..storage.store import Store
from ..storage.trials import Pool, save_trials_owner
from .health import noise_check
from .offline.browse import SCORING, open_store, pool_of_run
from .publish import publish
from .runtime.orchestration.step import step
from .runtime.run import Ref, run_by_id
from .runtime.runner import Slot, Subject
from .scoring import scored, sum_up


def choose_run(source: EvalSource, name: str | None) -> tuple[Run, Pool]:
    """A run and its trials. By default it is the last that scored the app, even if a broken grader stopped it."""
    store, eval_file = open_store(source)
    if name:
        if (run := find_run(store, eval_file, name, SCORING)).kind == PARTIAL:
            raise BadInput(f"Run {run.run_id} is partial. Repeat its command, which grades its stored trials again.")
        return run, pool_of_run(store, run)
    runs = [run for run in list_runs(store, eval_file) if run.result or run.kind != "regrade"]
    for kinds in (SCORING, ("hillclimb",)):
        for run in reversed(runs):
            if run.kind in kinds and store.has_trials((pool := pool_of_run(store, run)).name):
                return run, pool
    raise BadInput(f"{eval_file} has no stored trials to grade. Start with {command('baseline', eval_file)}.")


def regrading(earlier: Run, pool: Pool, subject: Subject) -> Subject:
    """Today's cases and grader, with the earlier run's app."""
    variant = load_variant(Store(subject.eval.folder), pool.variant)
    if is_judge(subject.eval.settings.grader, model := variant.api.model):
        raise BadInput(
            f"{model} gave the answers of run {earlier.run_id}, so it cannot judge them. Choose another judge."
        )
    return subject._replace(baseline=variant, regrading=earlier.run_id)


@step("grade stored trials")
def grade_stored(run_id: str, earlier: str, pool: Pool) -> Ref[list[Trial]]:
    """Grade the earlier run's trials of today's cases. A trial that never finished stays as it is."""
    run = run_by_id(run_id)
    if pool.run_id:
        save_trials_owner(run.store, run_id, pool.run_id)
    held, own = run.executor.all_stored(pool), {trial.trial_id for trial in load_results(run.store, earlier)}
    repeats = max((repeat + 1 for (_, repeat), one in held.items() if one.trial.trial_id in own), default=None)
    stored = {Slot(pool, *at): held[at] for at in sorted(held) if at[1] < (repeats or run.eval.settings.repeats)}
    if not stored:
        advice = f"Run {command('baseline', run.record.eval)}."
        raise BadInput(f"Run {earlier} has no stored trial of today's cases. {advice}")
    run.executor.use((slot, one.trial) for slot, one in stored.items() if not one.settled)
    to_grade = sum(one.settled and not one.graded for one in stored.values())
    run.tell(f"Run {earlier} has {plural(len(stored), 'stored trial')}, and {to_grade:,} need a new grade.")
    return scored(run, run.executor.trials(list(stored), "regrade"))


@step("regrade report")
def report_regrade(
    run_id: str, earlier: str, trials: Ref[list[Trial]], checks: Ref[list[Check]], noise: Noise
) -> Ref[RegradeResult]:
    """Write the report, and mark the run finished."""
    run, now = run_by_id(run_id), trials.get()
    before = {trial.trial_id: trial.score for trial in load_results(run.store, earlier)}
    changed = sum(before.get(trial.trial_id, trial.score) != trial.score for trial in now)
    result = sum_up(run, now, [*checks.get(), noise_check(noise)], noise)
    notes = result.provenance.notes
    notes.append(f"These are the trials of run {earlier}, graded again: {changed:,} got another score.")
    if untried := len(run.eval.cases) - len({trial.case_id for trial in now}):
        notes.append(f"Left out: {plural(untried, 'case')} that the run did not try.")
    return publish(run, RegradeResult(**dict(result), regraded_run=earlier, changed=changed))
