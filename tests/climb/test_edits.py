"""Which cases judge an edit made by hand, and which try it is."""

from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

from evalclimb.climb.edits import climbs_choices, edit_design, quoted_cases, try_on_branch
from evalclimb.climb.search.design import Rules
from evalclimb.core.records import Case
from support.evals import tickets

with pytest.MonkeyPatch.context() as patch:  # The checkout's `tasks` and `storage` must not stay importable.
    patch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.verdicts.edits import power, wrong_merge
    from benchmarks.verdicts.harsh import HARSH


def test_only_cases_that_cannot_have_shaped_the_edit_are_judged():
    cases = [Case(input=f"case {n}", group="twins" if n in (1, 5) else None) for n in range(6)]
    splits = ["train", "test", "test", "sealed", "sealed", "sealed"]
    assert sorted(edit_design(cases, splits, (), Rules()).judged) == [1, 2, 3, 4, 5]
    assert sorted(edit_design(cases, splits, {cases[n].input_key for n in (1, 3)}, Rules()).judged) == [2, 3, 4]


@pytest.mark.parametrize(("sealed", "judged"), [(0, 20), (9, 29), (10, 10)])
def test_used_test_cases_join_only_too_few_others_and_are_paid_for(sealed, judged):
    splits = ["train"] + ["test"] * 20 + ["sealed"] * sealed
    cases = [Case(input=row["input"]) for row in tickets(len(splits))]
    design = edit_design(cases, splits, {case.input_key for case in cases}, Rules())
    assert (len(design.judged), design.joined) == (judged, judged > sealed)
    assert [climbs_choices(patches) for patches in ([], [1], [2], [3], [1, 1])] == [1, 4, 288, 13_824, 16]


def test_a_file_with_most_held_out_cases_is_their_source_unless_it_is_the_apps():
    cases = [Case(id=word, input=f"Where is my {word}?") for word in ("parcel", "refund", "invoice", "login", "card")]
    splits, every = ["train", "test", "sealed", "sealed", "sealed"], " ".join(case.input for case in cases)
    texts = {"make_cases.py": (None, every), "app.py": (cases[2].input, " ".join(case.input for case in cases[:2]))}
    assert quoted_cases(cases, splits, texts, ()) == {"refund"}
    assert quoted_cases(cases, splits, {"p.md": (cases[1].input, every)}, ["p.md"]) == {"invoice", "login", "card"}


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
