"""The verdict's bound: a wrong merge has a chance of at most 2.5% in every world, and of 5% over all tries."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import beta, binom, multinomial

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.trial_source import Outcomes
from evalclimb.climb.search.verdict import decide
from evalclimb.core.records import Case
from evalclimb.stats.bounds import lower_bound, p_value
from evalclimb.stats.looks import plan_looks
from evalclimb.stats.tries import Try, candidates


def exact_p_value(values):
    """The chance that the gains' exponential clocks all run out before those of the losses and the imagined one."""
    gains, ahead = values[values > 0], np.eye(1, (values > 0).sum() + 1)[0]
    for loss in [*-values[values < 0], 1.0]:
        for n, gain in enumerate(gains, 1):
            ahead[n] = (loss * ahead[n - 1] + gain * ahead[n]) / (loss + gain)
    return ahead[-1]


def test_the_p_value_is_never_under_the_exact_one_and_close_to_it():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(200):
        values = np.maximum(rng.exponential(rng.random(), rng.integers(3, 40)) - rng.random() ** 3, -1)
        if 1e-6 < (exact := exact_p_value(values)) < 0.05:
            ratios.append(p_value(values, -1) / exact)
    assert len(ratios) > 50 and 1 <= min(ratios) <= max(ratios) < 1.15


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (10, 2), (40, 20)])
def test_on_passes_and_failures_it_is_the_exact_sign_test(wins, losses):
    exact = binom.cdf(losses, wins + losses, 0.5)
    assert exact <= p_value(np.repeat([1.0, -1.0, 0.0], [wins, losses, 30]), -1) < 1.1 * exact


def test_no_change_bounds_the_loss_as_clopper_and_pearson_do():
    assert lower_bound(np.zeros(80), np.ones(80), 1, 0.025) == pytest.approx(-beta.ppf(0.975, 1, 80), rel=0.03)


@pytest.mark.parametrize("cases", [8, 30, 75, 400])
@pytest.mark.parametrize("loss", [1.0, 0.3])
def test_rare_losses_that_cancel_common_gains_merge_rarely_at_any_rate(cases, loss):
    """The chance is summed over every possible sample, so no luck is in it."""
    for rate in 0.001, 0.01, 0.04, 0.12, 0.3, 0.5:
        values, wrong = np.array([loss * rate / (1 - rate), -loss]), 0.0
        for ruined in range(cases):
            if p_value(values, -1, np.array([cases - ruined, ruined])) > 0.025:
                break
            wrong += binom.pmf(ruined, cases, rate)
        assert wrong <= 0.025


def test_a_world_that_looks_binary_may_hide_a_rare_large_cluster_that_is_ruined():
    values, chances = np.array([1.0, 0.0, -8.0]), [0.32, 0.64, 0.04]
    samples = [(won, 40 - won - lost, lost) for won in range(37) for lost in range(5)]
    merged = [sample for sample in samples if p_value(values, -8, np.array(sample)) <= 0.025]
    assert merged and multinomial.pmf(merged, 40, chances).sum() <= 0.025


def test_all_tries_together_stay_under_five_percent():
    levels = [Try(number).level() for number in range(1, 2000)]
    assert levels[0] == 0.025 and 0.0499 < sum(levels) < 0.05


def test_the_shares_of_all_candidates_add_up_to_at_most_one():
    gate_results = ["kept", "flat", *["other"] * 8]
    paths = (path for length in range(4) for path in itertools.product(gate_results, repeat=length))
    assert sum(1 / candidates([*path, "kept"]) for path in paths) == pytest.approx(1 - 1 / 5)
    assert candidates(["kept", "flat", "other"]) == 2 and math.isfinite(candidates(["other"] * 999 + ["kept"]))


def verdict_on(after, before=0.0, split="sealed", rules=Rules(repeats=1), price=0.5, extra=(), **options):  # noqa: B008
    """Two train cases, and a held-out one for each score."""
    splits = ["train"] * 2 + [split] * len(after) + ["train"] * len(extra)
    cases = [*(Case(id=str(n), input=f"case {n}") for n in range(len(after) + 2)), *extra]
    scores = {"old": np.broadcast_to(before, len(after)), "new": np.array(after, float)}
    prices = {"old": np.ones(len(after)), "new": np.broadcast_to(price, len(after))}

    def source(orders, fresh):
        columns = [(scores[order.variant][order.cases - 2], prices[order.variant][order.cases - 2]) for order in orders]
        return [Outcomes(score, cost < 0, cost, cost) for score, cost in columns]

    return decide(Design(cases, splits, rules), source, "old", "new", **options)


def test_a_later_try_needs_more_and_says_so():
    six_wins = [1] * 6 + [0] * 20
    first, second = verdict_on(six_wins), verdict_on(six_wins, attempt=Try(2))
    assert first.merge and first.gain.low > 0 and (first.attempt, first.level) == (1, 0.025)
    assert not second.merge and second.gain.low < 0 and second.gain.mean == first.gain.mean == pytest.approx(6 / 26)
    assert "try 2" in second.summary and "at most 1.25%" in second.method and "next try gets 0.417%" in second.method


def test_test_cases_pay_for_each_answer_that_they_gave():
    nine_wins = [1] * 9 + [0] * 9
    assert verdict_on(nine_wins, split="test", gate_results=["kept"]).merge
    assert verdict_on(nine_wins, gate_results=["flat"] * 20 + ["kept"]).merge, "sealed cases gave none"
    late = verdict_on(nine_wins, split="test", gate_results=["flat", "flat", "kept"])
    assert not late.merge and "divided by 108" in late.method
    assert not verdict_on(nine_wins, split="test", gate_results=["kept"], attempt=Try(1, inherited=18)).merge


def test_a_grader_that_fails_on_the_bad_answers_cannot_make_a_merge():
    verdict = verdict_on([0.55] * 180 + [np.nan] * 20, before=0.5)
    assert (
        verdict.gain.mean == pytest.approx(0.05) and not verdict.merge and "20 trials with no score" in verdict.method
    )
    assert verdict_on([0.55] * 200, before=0.5).merge


def test_a_look_after_one_repeat_spends_a_tenth_of_the_level():
    clear, narrow = (verdict_on([1] * wins + [0] * 20, rules=Rules(repeats=3)) for wins in (12, 6))
    assert clear.merge and "1 repeat." in clear.method and "at 0.25%" in clear.method
    assert narrow.merge and "3 repeats." in narrow.method and "at 2.25%" in narrow.method


@pytest.mark.parametrize("clusters", [1, 99, 200, 5000, 100_000])
@pytest.mark.parametrize("repeats", [1, 3])
def test_the_looks_share_the_level_and_the_last_has_most_of_it(clusters, repeats):
    looks = plan_looks(clusters, repeats)
    assert sum(look.share for look in looks) == pytest.approx(1) and looks[-1].share > 0.75
    assert looks[-1][:2] == (clusters, repeats) and all(look.clusters >= min(100, clusters) for look in looks)


def test_a_clear_gain_or_loss_ends_the_verdict_early_with_a_wider_interval():
    rng = np.random.default_rng(0)
    before, after = rng.random((2, 4000)) < [[0.5], [0.7]]
    gain, loss = verdict_on(after, before * 1.0), verdict_on(before, after * 1.0)
    assert gain.merge and gain.gain.cases <= 500 and gain.gain.low < 0.2 < gain.gain.high
    assert "random part of 4,000" in gain.method and "at 0.0375%" in gain.method
    assert not loss.merge and loss.gain.cases <= 250


def test_a_verdict_that_must_settle_a_loss_goes_on_where_a_climbs_would_stop():
    before, after = np.random.default_rng(0).random((2, 4000)) < [[0.5], [0.44]]
    climb, edit = (verdict_on(after, before * 1.0, rules=Rules(repeats=1, settle_loss=on)) for on in (False, True))
    assert climb.gain.high > 0 > edit.gain.high and climb.gain.cases < edit.gain.cases


@pytest.mark.slow
def test_stopping_early_keeps_the_level_on_skewed_scores():
    draws = np.random.default_rng(0).random((150, 900))
    assert sum(verdict_on(np.where(draw < 0.01, 0, 0.5 / 0.99), 0.5).merge for draw in draws) <= 5


@pytest.mark.parametrize(("price", "merge"), [(0.97, False), (0.8, True)])
def test_a_small_saving_could_be_undone_by_a_rare_dear_trial(price, merge):
    assert verdict_on([1] * 80, before=1.0, rules=Rules("cost", repeats=1), price=price).merge == merge


def test_a_saving_that_loses_more_than_the_margin_fails_its_guardrail():
    verdict = verdict_on([1] * 70 + [0] * 10, before=1.0, rules=Rules("cost", repeats=1))
    assert not verdict.merge and (verdict.guardrails[0].name, verdict.guardrails[0].status) == ("quality", "fail")


def test_sealed_cases_with_a_twin_pinned_to_train_prove_nothing():
    twins = [Case(id=f"twin{n}", input=f"Hello, case {n}") for n in range(2, 12)]
    verdict = verdict_on([1] * 10 + [0] * 20, extra=twins)
    assert not verdict.merge and verdict.gain.cases == 20 and "leaves out 10 cases" in verdict.method
