from dataclasses import replace
from itertools import combinations, product
from math import comb, prod
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalclimb.core.records import Case
from evalclimb.stats.health import score_of
from evalclimb.stats.reliability import pass_k
from support.sample_runs import make_result

PASS, FAIL, CRASH, OUTAGE, UNGRADED = "pfcou"
ENDS = {
    PASS: {"score": 1.0},
    FAIL: {"score": 0.0},
    CRASH: {"score": None, "status": "error", "fault": "app"},
    OUTAGE: {"score": None, "status": "error", "fault": "provider"},
    UNGRADED: {"score": None, "status": "grader_error"},
}


def run(rows, group=1):
    """Each row is one case's tries."""
    cases = [Case(id=str(n), input="", expected="x", group=str(n // group)) for n in range(len(rows))]
    trials = [
        replace(make_result(case, 1.0, repeat=repeat), **ENDS[end])
        for case, row in zip(cases, rows, strict=True)
        for repeat, end in enumerate(row)
    ]
    return cases, trials


def estimates(rows, group=1):
    return pass_k(*run(rows, group), lambda trial: trial.score == 1)


ROWS = st.lists(st.text("ppppfcou", min_size=1, max_size=7), min_size=1, max_size=8)


@given(ROWS)
def test_it_equals_its_closed_form_and_the_share_of_subsets_that_all_pass(rows):
    found = estimates(rows)
    assert len(found) == max(map(len, rows))
    for k, one in enumerate(found, 1):
        tries = [own for row in rows if len(own := [end for end in row if end in (PASS, FAIL, CRASH)]) >= k]
        assert one.cases == len(tries) and 0 <= one.low <= one.mean <= one.high <= 1
        if not tries:
            assert (one.low, one.high) == (0, 1)
            continue
        assert one.mean == pytest.approx(fmean(comb(own.count(PASS), k) / comb(len(own), k) for own in tries))
        subsets = (fmean(set(subset) == {PASS} for subset in combinations(own, k)) for own in tries)
        assert one.mean == pytest.approx(fmean(subsets))


@given(ROWS, st.integers(1, 3))
def test_one_try_is_the_score_with_the_same_clustered_interval(rows, group):
    assert estimates(rows, group)[0].model_dump() == pytest.approx(score_of(*run(rows, group)).model_dump())


OUTCOMES = {row: estimates([row]) for row in product([PASS, FAIL, OUTAGE], repeat=4)}


@given(st.floats(0, 1), st.floats(0, 0.6), st.integers(1, 4))
def test_its_expectation_is_the_chance_to_the_power_of_k_however_often_the_provider_fails(chance, outages, k):
    odds = {PASS: chance * (1 - outages), FAIL: (1 - chance) * (1 - outages), OUTAGE: outages}
    known = [(prod(odds[end] for end in row), found[k - 1]) for row, found in OUTCOMES.items() if found[k - 1].cases]
    assert sum(p * one.mean for p, one in known) / sum(p for p, _ in known) == pytest.approx(chance**k, abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "a", "b", "group", "outages"),
    [(50, 0.5, 0.7, 1, 0), (20, 9, 0.5, 1, 0), (30, 2, 4, 1, 0.15), (60, 1, 0.5, 4, 0)],
    ids=["mixed", "nearly always", "rarely, with outages", "groups"],
)
def test_the_intervals_cover_the_truth(cases, a, b, group, outages):
    rng, covered = np.random.default_rng(0), []
    truth = np.cumprod([(a + n) / (a + b + n) for n in range(4)])  # The moments of the beta distribution.
    for _ in range(400):
        chances = np.repeat(rng.beta(a, b, cases // group), group)[:, None]
        ends = np.where(rng.random((cases, 4)) < chances, PASS, FAIL)
        found = estimates(np.where(rng.random((cases, 4)) < outages, OUTAGE, ends).tolist(), group)
        covered.append([one.low <= true <= one.high for one, true in zip(found, truth, strict=True)])
    print(np.mean(covered, axis=0))
    assert np.mean(covered, axis=0).min() >= 0.93
