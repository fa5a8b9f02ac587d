"""A paired comparison of two stored runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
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

from ...reports.html.comparing import write_comparison
from ...reports.views.changes.differences import differences
from ...storage.runs import PARTIAL, Run, command, find_run, load_cases, load_results
from ...storage.store import Store
from ...storage.trials import Pool, Usable, look_up
from ..runtime.reuse import grade_prefix
from .browse import SCORING, open_store, pool_of_run, require_result
from .pages.index import note_comparison, write_index_page
from .pages.other_runs import Borrowed, run_facts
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
    regraded: dict[str, Grade] = {}
    if _grading(a.run) != _grading(b.run) or any(case.key != a.cases[case.input_key].key for case in cases):
        cases, trials, regraded = _under_todays_grader(store, load_eval(eval_path), (a, b))
        notes.append("The runs had different graders or expected answers, so both are scored with today's.")
    result = comparison.compare((a.run.run_id, b.run.run_id), cases, trials, notes)
    if result is None:
        raise BadInput(f"Runs {a.run.run_id} and {b.run.run_id} have no scored case in common, so nothing pairs up.")
    return _with_report(store, result, (a, b), cases, trials, regraded)


def _with_report(
    store: Store,
    result: Comparison,
    both: tuple[_Scored, _Scored],
    cases: Sequence[Case],
    trials: Sequence[Trials],
    regraded: Mapping[str, Grade],
) -> Comparison:
    """`regraded` has the grades that were made just now, by trial id. The store has no reasons for those."""
    a, b = (
        [replace(trial, case_id=case.id) for case in cases for trial in own.get(case.input_key, ())] for own in trials
    )
    first, second = (
        run_facts(store, one.run, _provenance(one.run), one.pool.variant, list(one.cases.values()), own)
        for one, own in zip(both, (a, b), strict=True)
    )
    stream = (
        replace(one, reason=grade.reason, reasons=grade.reasons) if (grade := regraded.get(one.trial.trial_id)) else one
        for one in chain(Borrowed(first.run_id, a).transcripts(store), Borrowed(second.run_id, b).transcripts(store))
    )
    found, folder = differences(first, second), store.comparison_folder(result.run_a, result.run_b)
    with store.lock(folder.name):
        page = write_comparison(folder, result, (first, second), found, cases, (a, b), stream)
        note_comparison(folder, both[1].run, result)
    write_index_page(store)
    return result.model_copy(update={"report": str(page), "differs_in": found.names})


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


def _under_todays_grader(
    store: Store, eval: Eval, both: Sequence[_Scored]
) -> tuple[list[Case], list[Trials], dict[str, Grade]]:
    grader = build_grader(eval)
    cases = [case for case in eval.cases if all(case.input_key in one.trials for one in both)]
    regraded = [_regrade(store, one, grader, cases) for one in both]
    lacking = [one.run for one, trials in zip(both, regraded, strict=True) if trials is None]
    if commands := [command("regrade", run.eval, run.run_id) for run in lacking]:
        raise BadInput(
            "These runs had different graders or expected answers, so their scores cannot be compared. "
            f"Run {' and '.join(commands)}, which may call the judge, and then compare them again."
        )
    done = [one for one in regraded if one]
    return cases, [trials for trials, _ in done], {name: grade for _, new in done for name, grade in new.items()}


def _regrade(
    store: Store, scored: _Scored, grader: BaseGrader, cases: Sequence[Case]
) -> tuple[Trials, dict[str, Grade]] | None:
    """The run's trials with this grader's scores, and the new grades. None if that would cost money."""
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
    new: dict[str, Grade] = {}
    if ungraded := {trial: case for trial, case in answered.items() if trial.trial_id not in grades}:
        grades |= (new := rescore(store, run_id, grader, ungraded))
        if grader.expense > Expense.CODE and any(one.trial_id not in grades for one in ungraded):
            return None
    return {key: [_graded(one, grades.get(one.trial_id)) for one in own] for key, own in scored.trials.items()}, new


def _graded(trial: Trial, grade: Trial | Grade | None) -> Trial:
    """The trial under today's grade, so that its transcript no longer has the old one's reason."""
    if grade is None:
        return trial.with_grade(None)
    grade_id = grade.grade_id if isinstance(grade, Trial) else None
    return replace(trial.with_grade(grade), grade_id=grade_id, extracted=grade.extracted, answered=grade.answered)
