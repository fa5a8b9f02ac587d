"""Experiments on the cost goal and on the noise check's promise."""

from dataclasses import replace

import numpy as np

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.verdict import decide
from evalclimb.climb.split import assign
from evalclimb.stats.noise import measure, rerun_variance, usual_breaks

from .policies import Climb, begin, judged
from .worlds import Kind, World

MARGIN = 0.05
COST_STORIES = {
    "each cheaper variant is just over the margin worse": [(False, MARGIN)] * 6,
    "each is 2 points worse than the one before": [(True, 0.02)] * 6,
    "none is worse": [(True, 0.0)] * 3,
}
"""For each round: whether it builds on the incumbent rather than the baseline, and the score that it loses."""


def cost_climb(world: World, story: str) -> Climb:
    search = begin(world, Rules("cost", world.kind.repeats, margin=MARGIN, seed=world.seed))
    for number, (builds, loss) in enumerate(COST_STORIES[story], 1):
        parent = search.best if builds else world.baseline
        search.attempt(world.shifted(parent, -loss, price=0.7**number))
    return judged(world, search.best, search.verdict())


def one_patch(world: World, gain: float) -> Climb:
    """A whole climb whose only patch has this true gain, and breaks one input for each five that it fixes."""
    search = begin(world, Rules(repeats=world.repeats, seed=world.seed))
    search.attempt(world.shifted(world.baseline, gain, 0.2))
    return judged(world, search.best, search.verdict())


def follows_advice(kind: Kind, size: int, seed: int, min_gain: float, breaks: bool) -> tuple[bool, int, int]:
    """Run a baseline, do as the noise check says, and judge a patch whose true gain is `min_gain`.

    Returns whether the verdict says merge, and the cases and repeats that were advised. Where the eval is already
    large enough, the patch gains only what the check called detectable. If it `breaks`, it breaks as many cases as the
    check assumes.
    """
    pilot = World(kind, size, seed)
    scores = pilot.run(pilot.baseline, np.repeat(np.arange(size), kind.repeats)).reshape(size, -1)
    noise = measure(scores, [case.group for case in pilot.cases], min_gain)
    repeats = max(noise.repeats_needed or 0, kind.repeats)
    world = World(replace(kind, repeats=repeats), size if noise.repeats_needed else noise.cases_needed, seed)
    design = Design(world.cases, assign(world.cases, {}, seed), Rules(repeats=repeats, seed=seed))
    gain = min(min_gain, noise.detectable_gain)
    broken = (
        usual_breaks(gain, float(scores.mean(axis=1).var()) - (rerun_variance(scores) or 0) / kind.repeats) * breaks
    )
    final = world.shifted(world.baseline, gain, broken / (gain + broken))
    verdict = decide(design, world.source, world.baseline, final, gate_results=["kept"], rerun=rerun_variance(scores))
    return verdict.merge, len(world.cases), repeats
