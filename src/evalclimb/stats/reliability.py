"""pass^k: the chance that k tries of a case all pass."""

from collections.abc import Callable, Sequence

import numpy as np

from evalclimb.core.records import Case, Trial
from evalclimb.core.results import Estimate
from evalclimb.stats.health import groups_of
from evalclimb.stats.intervals import cluster_numbers, estimate


def pass_k(cases: Sequence[Case], trials: Sequence[Trial], passes: Callable[[Trial], bool]) -> list[Estimate]:
    """The mean over the cases, for k from 1 to the number of repeats. `passes` judges a trial that has a grade.

    A case with c passes in n tries counts as C(c, k) / C(n, k), which is unbiased where (c / n) ** k is too high.
    A try that the app lost fails. One that the provider or the grader failed on is no try, and a case with fewer than
    k tries is left out: counting it only when it has already failed would bias the mean.
    """
    row = {case.id: number for number, case in enumerate(cases)}
    counted = [trial for trial in trials if trial.counted is not None]
    rows = np.array([row[trial.case_id] for trial in counted], np.intp)
    tries = np.bincount(rows, minlength=len(cases))
    passed = np.bincount(rows, [not trial.lost and passes(trial) for trial in counted], len(cases))
    clusters, chance, estimates = cluster_numbers(groups_of(cases), len(cases)), np.ones(len(cases)), list[Estimate]()
    for drawn in range(max((trial.repeat + 1 for trial in trials), default=0)):
        chance = chance * np.maximum(passed - drawn, 0) / np.where(tries > drawn, tries - drawn, np.nan)
        estimates.append(estimate(chance, clusters))
    return estimates
