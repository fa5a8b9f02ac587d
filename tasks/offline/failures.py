"""The cases that a stored run failed, each with the app's answer and the grader's reason."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from pydantic import BaseModel, Field

from evalclimb.core.errors import BadInput
from evalclimb.core.git.branches import read_head
from evalclimb.core.records import Case, Json, Split, Status, Transcript, Trial
from evalclimb.core.text import plural
from evalclimb.graders.known_metrics import about_names
from evalclimb.loading import EvalSource, load_eval
from evalclimb.stats.metrics import metric_names, on_metric

from ...storage.runs import PARTIAL, Run, case_keys, command, find_run, list_runs, load_cases, load_results
from ...storage.store import Store
from ...storage.trials import transcripts
from ..runtime.console import current_console
from .browse import SCORING, open_store, pool_of_run, require_result
from .splits import note_read, splits_for_reading

_KINDS = (*SCORING, "hillclimb")
_STANDS_FOR = {PARTIAL: " (partial)", "hillclimb": " (its final version)", "verdict": " (the working tree)"}


class FailedCase(BaseModel, frozen=True):
    """A case that scored under 1, with its worst trial."""

    run_id: str
    case_id: str
    split: Split | None
    """None in an eval that is too small to split."""
    tags: list[str]
    input: Any
    expected: Any
    score: float
    """The mean of its trials."""
    trials: int
    failed_trials: int
    status: Status
    answer: str
    tool_calls: list[Json]
    reason: str
    """The grader's reason, or why the app did not finish."""
    metrics: dict[str, float] = {}
    """The mean of its trials on each metric that applies to it."""
    failed_metrics: dict[str, str] = {}
    """The metrics on which the worst trial scored under 1, each with its reason."""
    conversation: list[Json] = Field(default=[], exclude_if=lambda messages: not messages)
    """What a simulated user and the app said in the worst trial."""


def failures(
    eval_path: EvalSource, run: str | None = None, all: bool = False, metric: str | None = None
) -> list[FailedCase]:
    """A run's failing train cases, worst first. `all` adds the held-out ones, and the store records that.

    With `metric`, they are the cases that failed on it, and each one's `score` is that metric's.
    """
    eval = load_eval(eval_path)
    store, name = open_store(eval)
    runs = [find_run(store, name, run, _KINDS)] if run else _scored_runs(store, name, all)
    splits = splits_for_reading(store, eval)
    # A case that has left the eval without a split may live on, edited, as a held-out one.
    unsplit = {case.input_key for case in eval.cases} - splits.keys()

    def may_show(input_key: str) -> bool:
        return all or splits.get(input_key) == "train" or input_key in unsplit

    found = next((one for one in runs if one.kind != PARTIAL or _scored_any(store, one, may_show)), runs[0])
    tried, cases = _scored_trials(store, found), {case.id: case for case in load_cases(store, found.cases)}
    names, metric = metric_names(one for own in tried.values() for one in own), None if metric == "score" else metric
    if metric is not None:
        tried = _on_metric(found, tried, metric, names)
    failing = [cases[case_id] for case_id, trials in tried.items() if _mean(trials) < 1]
    shown = [case for case in failing if may_show(case.input_key)]
    said = [
        f"Run {found.run_id}{_STANDS_FOR.get(found.kind, '')} failed {len(failing):,} of "
        f"{plural(len(tried), 'scored case')}{f' on `{metric}`' * bool(metric)}."
    ]
    if hidden := len(failing) - len(shown):
        said.append(f"Only train cases are shown, which leaves out {hidden:,}.")
    if found.kind == PARTIAL and (whole := next((one for one in runs if one.kind in _KINDS), None)):
        said.append(f"For the last run on every case, use {command('failures', name, whole.run_id)}.")
    current_console().say(" ".join([*said, note_read(store, splits, shown)]).strip())
    worst = [min(tried[case.id], key=lambda trial: (trial.counted, trial.repeat)) for case in shown]
    stored = {one.trial.case_id: one for one in transcripts(store, found.run_id, worst)}
    listed = (
        _failed(found, case, splits.get(case.input_key), tried[case.id], stored[case.id], names) for case in shown
    )
    return sorted(listed, key=lambda one: one.score)


def _scored_runs(store: Store, eval_file: str, held_out: bool) -> list[Run]:
    """Latest first, and this branch's before others. A verdict counts only where held-out cases are wanted."""
    kinds, branch = (*_KINDS, PARTIAL, *["verdict"] * held_out), read_head(store.folder).branch
    if runs := [run for run in list_runs(store, eval_file) if run.result and run.kind in kinds]:
        return sorted(runs, key=lambda run: run.branch == branch)[::-1]
    raise BadInput(f"No finished run of {eval_file} has scored the app. Start with {command('baseline', eval_file)}.")


def _scored_any(store: Store, run: Run, wanted: Callable[[str], bool]) -> bool:
    keys = case_keys(store, run.cases)
    return any(wanted(keys[case_id].input_key) for case_id in _scored_trials(store, run))


def _scored_trials(store: Store, run: Run) -> dict[str, list[Trial]]:
    """The trials that count in the run's score, by case id. A climb's are those of its final variant."""
    variant, by_case = pool_of_run(store, run).variant, defaultdict[str, list[Trial]](list)
    require_result(run)
    for trial in load_results(store, run.run_id):
        if trial.variant == variant and trial.counted is not None:
            by_case[trial.case_id].append(trial)
    return by_case


def _on_metric(run: Run, tried: dict[str, list[Trial]], metric: str, names: list[str]) -> dict[str, list[Trial]]:
    if metric not in names:
        raise BadInput(f"Run {run.run_id} has no metric `{metric}`. {about_names(metric, names)}")
    return {case_id: own for case_id, trials in tried.items() if (own := on_metric(trials, metric))}


def _mean(trials: Sequence[Trial]) -> float:
    return fmean(trial.counted or 0 for trial in trials)


def _failed(
    run: Run, case: Case, split: Split | None, trials: Sequence[Trial], worst: Transcript, names: list[str]
) -> FailedCase:
    values = {name: [value for trial in trials if (value := trial.counted_for(name)) is not None] for name in names}
    failed = [name for name in names if (value := worst.trial.counted_for(name)) is not None and value < 1]
    return FailedCase(
        run_id=run.run_id,
        case_id=case.id,
        split=split,
        tags=list(case.tags),
        input=case.input,
        expected=case.expected,
        score=_mean(trials),
        trials=len(trials),
        failed_trials=sum((trial.counted or 0) < 1 for trial in trials),
        status=worst.trial.status,
        answer=worst.answer.output,
        tool_calls=list(worst.answer.tool_calls),
        conversation=list(worst.answer.conversation.messages) if worst.answer.conversation else [],
        reason=worst.reason or worst.trial.error or "",
        metrics={name: fmean(own) for name, own in values.items() if own},
        failed_metrics={name: worst.reasons.get(name, "") for name in failed},
    )
