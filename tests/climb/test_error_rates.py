"""A small seeded run of benchmarks/verdicts. Each bound is its target plus the sampling error of so few climbs."""

from pathlib import Path
from statistics import fmean

import pytest

with pytest.MonkeyPatch.context() as patch:  # The checkout's `tasks` and `storage` must not stay importable.
    patch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.verdicts.checks import COST_STORIES, MARGIN, cost_climb, follows_advice
    from benchmarks.verdicts.harsh import HARSH, Harsh, climb_once
    from benchmarks.verdicts.policies import article, gepa, ours
    from benchmarks.verdicts.worlds import KINDS, World, hopeless

pytestmark = pytest.mark.slow


def worlds(size, each, real=True):
    kinds = [kind if real else hopeless(kind) for kind in KINDS.values()] * each
    return [World(kind, size, seed) for seed, kind in enumerate(kinds)]


@pytest.mark.parametrize(("size", "each"), [(44, 20), (150, 20), (500, 8)])
def test_no_merge_when_no_patch_helps(size, each):
    climbs = [ours(world, 50) for world in worlds(size, each, real=False)]
    assert fmean(climb.merge and climb.true_gain <= 0 for climb in climbs) <= 0.025


@pytest.mark.parametrize("world", HARSH)
def test_no_world_that_is_built_to_fool_the_verdict_does(world):
    assert sum(climb_once(Harsh(HARSH[world], 150, seed)).merge for seed in range(100_000, 100_040)) <= 2


def test_lucky_flips_on_the_test_cases_do_not_make_a_merge():
    """With the test cases counted like sealed ones, about one climb in six says merge here."""
    climbs = [ours(World(hopeless(KINDS["flips both ways"]), 150, seed), 50) for seed in range(200)]
    assert fmean(climb.merge for climb in climbs) <= 0.045
    assert abs(fmean(climb.said_gain for climb in climbs)) <= 0.015


@pytest.mark.parametrize(("size", "each", "off_by"), [(44, 30, 0.015), (150, 20, 0.012), (500, 10, 0.01)])
def test_the_headline_is_honest(size, each, off_by):
    climbs = [ours(world) for world in worlds(size, each)]
    assert abs(fmean(climb.said_gain - climb.true_gain for climb in climbs)) <= off_by
    assert fmean(climb.covers_gain for climb in climbs) >= 0.92
    assert fmean(climb.covers_baseline for climb in climbs) >= 0.92


@pytest.mark.parametrize("size", [44, 150])
def test_a_variant_worse_than_the_margin_is_rarely_merged(size):
    climbs = [cost_climb(world, next(iter(COST_STORIES))) for world in worlds(size, 30)]
    assert fmean(climb.merge and climb.true_gain < -MARGIN for climb in climbs) <= 0.05


@pytest.mark.parametrize("world", ["plain", "deterministic"])
def test_the_noise_check_gives_the_power_that_it_promised(world):
    assert 0.72 <= fmean(follows_advice(KINDS[world], 150, seed, 0.08, True)[0] for seed in range(150)) <= 0.93


def test_it_gains_as_much_as_its_peers_for_fewer_calls():
    def play(policy):
        climbs = [policy(World(KINDS["plain"], 150, seed)) for seed in range(60)]
        return fmean(climb.true_gain for climb in climbs), fmean(climb.calls for climb in climbs)

    gain, calls = play(ours)
    for peer, share in (article, 0.36), (gepa, 0.97):
        their_gain, their_calls = play(peer)
        assert gain >= 0.9 * their_gain and calls <= share * their_calls
