import numpy as np
import pytest

from evalclimb.stats.noise import VerdictPlan, measure, rerun_variance


def trials(chance, repeats):
    return (np.random.default_rng(0).random((len(chance), repeats)) < chance[:, None]) * 1.0


def steady(cases, repeats=3):
    return trials((np.arange(cases) % 4 > 0) * 1.0, repeats)


def test_the_two_kinds_of_noise_are_told_apart():
    coin, fixed = measure(trials(np.full(2000, 0.5), 4), None, 0.05), measure(steady(2000), None, 0.05)
    assert coin.run_to_run == pytest.approx(0.5 / 8000**0.5, rel=0.05)
    assert coin.case_to_case < coin.run_to_run / 2
    assert (fixed.run_to_run, fixed.case_to_case) == (0, pytest.approx((0.75 * 0.25 / 2000) ** 0.5, rel=0.01))


def test_a_deterministic_app_still_has_a_floor_that_repeats_cannot_lower():
    noise = measure(steady(84), None, 0.05)
    assert noise.detectable_gain > 0.1 and noise.repeats_needed is None
    assert "repeats cannot" in noise.advice and f"{noise.cases_needed:,}" in noise.advice
    assert measure(steady(noise.cases_needed + -noise.cases_needed % 4), None, 0.05).detectable_gain <= 0.05
    assert measure(steady(int(0.9 * noise.cases_needed)), None, 0.05).detectable_gain > 0.05


def test_repeats_are_advised_where_they_would_do():
    scores = trials(np.full(900, 0.7), 2)
    noise = measure(scores, None, 0.06)
    assert f"set repeats to {noise.repeats_needed}" in noise.advice
    assert measure(scores, None, 0.06, repeats=noise.repeats_needed).detectable_gain <= 0.06 < noise.detectable_gain


def test_groups_and_a_small_held_out_side_raise_the_floor():
    plain = measure(steady(200), None, 0.05).detectable_gain
    assert measure(steady(200), [i // 4 for i in range(200)], 0.05).detectable_gain > 2 * plain
    assert measure(steady(200), None, 0.05, VerdictPlan(14, 1, 0.025)).detectable_gain > 2 * plain


def test_rerunning_mostly_the_failures_does_not_inflate_the_rerun_variance():
    scores = trials(np.repeat([1.0, 0.3], [9000, 1000]), 2)
    full = rerun_variance(scores)
    scores[(scores[:, 0] == 1) & (np.arange(10_000) % 5 > 0), 1] = np.nan
    assert rerun_variance(scores) == pytest.approx(full, rel=0.15)


@pytest.mark.parametrize("scores", [steady(30, 1), steady(1, 1), np.full((5, 3), np.nan)])
def test_without_a_second_trial_the_rerun_variance_is_unknown(scores):
    noise = measure(scores, None, 0.0)
    assert noise.run_to_run is None and 0 < noise.detectable_gain <= 1
