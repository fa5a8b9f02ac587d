"""Checks on a set of trials that say whether their score can be believed."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np

from evalclimb.core.errors import Outage, UserOutage
from evalclimb.core.records import Case, Status, Trial
from evalclimb.core.results import Check, Estimate
from evalclimb.core.text import plural, shorten
from evalclimb.stats.arrays import Floats
from evalclimb.stats.intervals import estimate
from evalclimb.stats.metrics import metric_names

_HEADROOM = 0.95
_MOST_UNSCORED = 0.2
_APP_FAILURES: dict[Status, tuple[str, str]] = {
    "truncated": ("cut off", "Raise the app's `max_tokens` or `max_turns`"),
    "timeout": ("timed out", "Find what hangs, or raise `timeout`"),
    "error": ("crashed", "Mend the app"),
}
_OTHER_FAILURES: dict[Status, tuple[str, str]] = {
    "timeout": ("got no reply from the provider", "Check that the provider is up, or raise `timeout`"),
    "error": (
        "failed at the provider",
        "Check that the provider is up at its address (Claude: ANTHROPIC_BASE_URL)",
    ),
    "grader_error": ("could not be graded", "Mend the grader, or check its judge"),
}


def count_statuses(trials: Sequence[Trial]) -> dict[Status, int]:
    counts = Counter(trial.status for trial in trials)
    return {status: counts[status] for status in get_args(Status)}


def groups_of(cases: Sequence[Case]) -> list[str | None]:
    return [case.group for case in cases]


def score_grid(cases: Sequence[Case], trials: Sequence[Trial], metric: str | None = None) -> Floats:
    """The scores, or one metric, as cases by repeats. NaN is where the provider or the grader failed, or gave none."""
    row = {case.id: number for number, case in enumerate(cases)}
    grid = np.full((len(cases), max((trial.repeat for trial in trials), default=0) + 1), np.nan)
    for trial in trials:
        if (score := trial.counted_for(metric)) is not None:
            grid[row[trial.case_id], trial.repeat] = score
    return grid


def case_means(grid: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.nansum(grid, axis=1) / np.isfinite(grid).sum(axis=1)


def score_of(cases: Sequence[Case], trials: Sequence[Trial], metric: str | None = None) -> Estimate:
    return estimate(case_means(score_grid(cases, trials, metric)), groups_of(cases))


def metrics_of(cases: Sequence[Case], trials: Sequence[Trial], declared: Sequence[str] = ()) -> dict[str, Estimate]:
    """Each metric that the grader declares or the trials have. One that no trial counts for has no cases."""
    return {name: score_of(cases, trials, name) for name in dict.fromkeys([*declared, *metric_names(trials)])}


def _way(trial: Trial) -> tuple[str, str]:
    if trial.ended == "user_failed":
        return "could not be played by the simulated user", "Check `simulated_user`, and that its provider is up"
    return (_APP_FAILURES if trial.lost else _OTHER_FAILURES)[trial.status]


def _causes(failed: Sequence[Trial]) -> tuple[str, str]:
    """How many of these trials failed in each way, and the fix for the most common way."""
    ways = Counter(map(_way, failed)).most_common()
    return ", ".join(f"{count:,} {cause}" for (cause, _), count in ways), ways[0][0][1]


def usual_error(failed: Sequence[Trial]) -> str:
    """A sentence with the most common error. It may quote a case, so it must not reach Prefect."""
    errors = Counter(trial.error for trial in failed if trial.error).most_common(1)
    return "".join(f"The most common error: {shorten(error, 800)}" for error, _ in errors)


def require_scores(trials: Sequence[Trial], fewest: int = 10) -> None:
    """Stop the run when the provider or the grader failed on so many trials that the rest are no fair sample.

    That is over half of them, or over a fifth and at least `fewest`.
    """
    failed = [trial for trial in trials if trial.counted is None]
    if len(failed) > len(trials) / 2 or (len(failed) >= fewest and len(failed) > _MOST_UNSCORED * len(trials)):
        causes, fix = _causes(failed)
        of_user = [trial for trial in failed if trial.ended == "user_failed"]
        usual = usual_error(failed)
        errors = (shorten(error, 800) for error, _ in Counter(one.error or "" for one in of_user).most_common(10))
        raise (UserOutage if 2 * len(of_user) > len(failed) else Outage)(
            f"The score is void: {len(failed):,} of {plural(len(trials), 'trial')} had no score ({causes}). {fix}, "
            "then run the same command again; finished trials are kept.",
            "\n".join([usual, *(f"Also: {error}" for error in errors if error not in usual)]),
        )


def plumbing(trials: Sequence[Trial]) -> Check:
    """Name the cause of each trial that has no grade, and say how it counts."""
    said: list[str] = []
    if lost := [trial for trial in trials if trial.lost]:
        causes, fix = _causes(lost)
        said.append(f"The app lost {len(lost):,} of {plural(len(trials), 'trial')} ({causes}), which score 0. {fix}.")
    if failed := [trial for trial in trials if trial.counted is None]:
        causes, fix = _causes(failed)
        said.append(f"{len(failed):,} of {plural(len(trials), 'trial')} are left out of the score ({causes}). {fix}.")
    if not said:
        said.append(f"No timeout, API error or cut-off answer in {plural(len(trials), 'trial')}.")
    if refused := sum(trial.status == "refused" for trial in trials):
        said.append(f"The model refused {plural(refused, 'time')}; refusals are graded.")
    return Check(name="plumbing", status="warn" if lost or failed else "pass", message=" ".join(said))


def headroom(score: Estimate) -> Check:
    if score.mean >= _HEADROOM - 1e-9:
        message = f"At {score.mean:.1%} there is little headroom. Aim a climb at cost or latency, or add harder cases."
        return Check(name="headroom", status="warn", message=message)
    return Check(name="headroom", status="pass", message=f"At {score.mean:.1%} there is room to improve.")


def served_models(trials: Sequence[Trial]) -> list[str]:
    return sorted({trial.served_model for trial in trials if trial.served_model})


def must_pass(cases: Sequence[Case], trials: Sequence[Trial]) -> list[Check]:
    marked = {case.id for case in cases if case.must_pass}
    if broken := marked & {trial.case_id for trial in trials if trial.counted is not None and trial.counted < 1}:
        message = f"{len(broken):,} of {plural(len(marked), 'must-pass case')} did not pass every time."
        return [Check(name="must-pass", status="warn", message=message)]
    return [Check(name="must-pass", status="pass", message="Every must-pass case that ran passed.")] if marked else []
