"""A paired comparison of two stored runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Case, Grade, Trial
from evalclimb.core.results import Provenance, RunResult
from evalclimb.graders import build_grader
from evalclimb.graders.base import BaseGrader, Expense
from evalclimb.loading import EvalSource, load_eval
from evalclimb.stats import comparison
from evalclimb.stats.comparison import Comparison

from ...reports.html.grading import write_comparison
from ...storage.runs import PARTIAL, Run, command, find_run, load_cases, load_results
from ...storage.store import Store
from ...storage.trials import Pool, Usable, look_up
from ..runtime.reuse import grade_prefix
from .browse import SCORING, open_store, pool_of_run, require_result
from .rescoring import rescore

Trials = dict[str, list[Trial]]
"""Each case's trials, by `Case.input_key`."""


class _Scored(NamedTuple):
    run: Run
    pool: Pool
    cases: dict[str, Case]
    trials: Trials


def compare(eval_path: EvalSource, run_a: str, run_b: str) -> Comparison:
    """B minus A, on the cases that both ran. Runs that were graded differently are compared under today's grader."""
    store, name = open_store(eval_path)
    a, b = (_load(store, find_run(store, name, run, SCORING)) for run in (run_a, run_b))
    cases, trials = [case for key, case in b.cases.items() if key in a.cases], [a.trials, b.trials]
    notes = [
        f"Run {one.run.run_id} is a climb. It stands for its final version, which was chosen on some of these "
        "cases: its own verdict is the fair measure of the gain."
        for one in (a, b)
        if one.run.kind == "hillclimb"
    ]
    notes += [f"Run {one.run.run_id} is partial, so only its cases count." for one in (a, b) if one.run.kind == PARTIAL]
    if _provenance(a.run).simulated_user != _provenance(b.run).simulated_user:
        notes.append("The runs had different simulated users, so a difference in their scenarios may not be the app's.")
    if _grading(a.run) != _grading(b.run) or any(case.key != a.cases[case.input_key].key for case in cases):
        cases, trials = _under_todays_grader(store, load_eval(eval_path), (a, b))
        notes.append("The runs had different graders or expected answers, so both are scored with today's.")
    result = comparison.compare((a.run.run_id, b.run.run_id), cases, trials, notes)
    if result is None:
        raise BadInput(f"Runs {a.run.run_id} and {b.run.run_id} have no scored case in common, so nothing pairs up.")
    page = store.report_folder(b.run.run_id) / f"against-{a.run.run_id}.html"
    return result.model_copy(update={"report": str(write_comparison(page, result))})


def _grading(run: Run) -> tuple[str, int]:
    """The run's grader, and the version of the built-in rules that it followed."""
    return run.grader, _provenance(run).grading_rules


def _provenance(run: Run) -> Provenance:
    return RunResult.model_validate_json(require_result(run)).provenance


def _load(store: Store, run: Run) -> _Scored:
    pool = pool_of_run(store, run)
    require_result(run)
    cases = {case.id: case for case in load_cases(store, run.cases)}
    trials = defaultdict[str, list[Trial]](list)
    for trial in load_results(store, run.run_id):
        if run.kind not in ("hillclimb", "verdict") or (trial.variant, trial.fresh) == (
            pool.variant,
            pool.run_id is not None,
        ):
            trials[cases[trial.case_id].input_key].append(trial)
    return _Scored(run, pool, {case.input_key: case for case in cases.values()}, dict(trials))


def _under_todays_grader(store: Store, eval: Eval, both: Sequence[_Scored]) -> tuple[list[Case], list[Trials]]:
    grader = build_grader(eval)
    cases = [case for case in eval.cases if all(case.input_key in one.trials for one in both)]
    regraded = [_regrade(store, one, grader, cases) for one in both]
    lacking = [one.run for one, trials in zip(both, regraded, strict=True) if trials is None]
    if commands := [command("regrade", run.eval, run.run_id) for run in lacking]:
        raise BadInput(
            "These runs had different graders or expected answers, so their scores cannot be compared. "
            f"Run {' and '.join(commands)}, which may call the judge, and then compare them again."
        )
    return cases, [trials or {} for trials in regraded]


def _regrade(store: Store, scored: _Scored, grader: BaseGrader, cases: Sequence[Case]) -> Trials | None:
    """The run's trials with this grader's scores. None when those would cost money, as `compare` never spends."""
    run_id = scored.run.run_id
    stored = look_up(store, scored.pool, Usable(run_id, None, grade_prefix(grader.fingerprint)), dict(enumerate(cases)))
    held = {one.trial.trial_id: one.trial for one in stored.values()}
    answered = {trial: case for case in cases for trial in scored.trials[case.input_key] if trial.grade_id}
    if any(trial.trial_id not in held for trial in answered):
        raise BadInput(f"The transcripts of run {run_id} were deleted, so it cannot be graded like the other.")
    graded = (held[trial.trial_id] for trial in answered)
    grades: dict[str, Trial | Grade] = {
        one.trial_id: one
        for one in graded
        if one.grade_id and (one.metrics or one.score is None or not grader.always_has_metrics)
    }
    if ungraded := {trial: case for trial, case in answered.items() if trial.trial_id not in grades}:
        grades |= rescore(store, run_id, grader, ungraded)
        if grader.expense > Expense.CODE and any(one.trial_id not in grades for one in ungraded):
            return None
    return {key: [one.with_grade(grades.get(one.trial_id)) for one in own] for key, own in scored.trials.items()}
