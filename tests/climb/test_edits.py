"""Which cases judge an edit made by hand, and which try it is."""

from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

from evalclimb.climb.edits import edit_design, try_on_branch
from evalclimb.climb.search.design import Rules
from evalclimb.core.records import Case

with pytest.MonkeyPatch.context() as patch:  # The checkout's `tasks` and `storage` must not stay importable.
    patch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.verdicts.edits import power, wrong_merge
    from benchmarks.verdicts.harsh import HARSH


def test_only_cases_that_cannot_have_shaped_the_edit_are_judged():
    cases = [Case(input=f"case {n}", group="twins" if n in (1, 5) else None) for n in range(6)]
    splits = ["train", "test", "test", "sealed", "sealed", "sealed"]
    assert edit_design(cases, splits, (), Rules()).judged.tolist() == [1, 2, 3, 4, 5]
    assert edit_design(cases, splits, {cases[n].input_key for n in (1, 3)}, Rules()).judged.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("earlier", "number"),
    [
        ("other main a; third main b merge", 1),
        ("mine main a; mine older b", 3),
        ("other main edit", 2),
        ("mine main a merge", 2),
        ("mine older a; mine older main merge", 1),
        ("mine older main merge; mine main a", 2),
        ("mine main a; mine older b merge", 2),
    ],
)
def test_tries_are_counted_by_branch(earlier, number):
    given = [
        SimpleNamespace(branch=branch, baseline=baseline, final=final, merge=bool(merge))
        for branch, baseline, final, *merge in map(str.split, earlier.split(";"))
    ]
    assert try_on_branch(given, "mine", "main", "edit").number == number


@pytest.mark.slow
def test_a_small_run_of_the_benchmark():
    """The bound is 2.5% and two standard errors of 120 verdicts."""
    assert fmean(wrong_merge(trap, 150, seed) for trap in HARSH.values() for seed in range(10)) <= 0.055
    merged, _, by_climbs = zip(*(power(500, seed, 0.1) for seed in range(10)), strict=True)
    assert fmean(merged) >= max(0.6, fmean(by_climbs))
