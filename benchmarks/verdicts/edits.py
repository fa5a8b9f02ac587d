"""`verdict --against`, on edits made by hand: the command's own choice of cases, count of tries and test."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evalclimb.climb.edits import climbs_choices, edit_design, try_on_branch
from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.verdict import decide
from evalclimb.climb.split import assign
from evalclimb.stats.tries import Try

from .checks import MARGIN
from .harsh import HARSH, Harsh, Trap
from .policies import begin
from .runs import Runner
from .worlds import KINDS, World

Rows = Iterator[Sequence[object]]
SIZES = (30, 150, 500)
_WITH_ROOM = [kind for kind in KINDS.values() if sum(kind.causes) > 0.2]
"""The worlds with enough failures for a gain of 10 points."""
_FLIPS = HARSH["flips both ways"]


def _share(flags: Iterable[bool]) -> str:
    return f"{fmean(flags):.1%}"


def _design(world: Harsh, climbed: bool = False, no_worse: bool = False) -> Design:
    goal = "quality" if no_worse else world.trap.goal
    rules = Rules(goal, world.trap.repeats, margin=MARGIN, seed=world.seed, no_worse=no_worse)
    return edit_design(world.cases, world.splits, {case.input_key for case in world.cases if climbed}, rules)


def _best_of(world: Harsh, drafts: int, seen: Sequence[str]) -> str:
    """The draft that does best on the cases that its author has seen."""
    units = world.units[np.isin(world.splits, seen)]
    return max((world.propose("0") for _ in range(drafts)), key=lambda one: world.variants[int(one)][units].mean())


def wrong_merge(trap: Trap, size: int, seed: int, climbed: bool = False, no_worse: bool = False) -> bool:
    """Whether the best of twelve useless drafts is merged. After a climb, the test cases helped to choose it."""
    world = Harsh(trap, size, seed)
    edit, design = _best_of(world, 12, ["train", "test"][: 1 + climbed]), _design(world, climbed, no_worse)
    return decide(design, world.source, "0", edit, Try(1, climbs_choices([12] * climbed))).merge


def edits_harsh(runner: Runner) -> Rows:
    yield "World", *(f"{size} cases" for size in SIZES), f"{SIZES[1]} cases, after a climb"
    worlds = [(name, trap, False) for name, trap in HARSH.items()]
    for name, trap, no_worse in [*worlds, ("no worse, at the margin", Trap(goal="cost"), True)]:
        cells = [_share(wrong_merge(trap, n, seed, False, no_worse) for seed in runner.seeds(100)) for n in SIZES]
        climbed = (wrong_merge(trap, SIZES[1], seed, True, no_worse) for seed in runner.seeds(100))
        yield name, *cells, _share(climbed)


class _Given(NamedTuple):
    branch: str | None
    baseline: str
    final: str
    merge: bool


def tries(world: Harsh, edits: Sequence[tuple[str, str]]) -> list[bool]:
    """Whether each edit is merged, when they are judged in turn, each on its branch."""
    design, given = _design(world), list[_Given]()
    for branch, edit in edits:
        verdict = decide(design, world.source, "0", edit, try_on_branch(given, branch, "0", edit))
        given.append(_Given(branch, "0", edit, verdict.merge))
    return [one.merge for one in given]


def _real_fix(world: Harsh, gain: float) -> str:
    """An edit that also breaks 0.45 inputs for each that it fixes, on an app that passes half."""
    before, draws = world.variants[0], world.rng.random(len(world.variants[0]))
    return world.add(np.where(before > 0, draws >= 2 * 0.45 * gain / 0.55, draws < 2 * gain / 0.55) * 1.0)


def edits_tries(runner: Runner) -> Rows:
    yield "Ten useless edits are tried", "Any wrong merge", "Wrong merges per edit", "Then a 10-point gain is merged"
    for name, branch in ("on one branch", "one"), ("on a branch each", "branch {}"):
        teams: list[list[bool]] = []
        for seed in runner.seeds(200):
            world = Harsh(_FLIPS, 300, seed)
            edits = [*(world.propose("0") for _ in range(10)), _real_fix(world, 0.1)]
            teams.append(tries(world, [(branch.format(n), edit) for n, edit in enumerate(edits)]))
        useless = [team[:-1] for team in teams]
        each = _share(merge for team in useless for merge in team)
        yield name, _share(map(any, useless)), each, _share(team[-1] for team in teams)


def power(size: int, seed: int, gain: float, no_worse: bool = False) -> tuple[bool, int, bool]:
    """For one edit with this true gain: whether `verdict` merges it, its trials, and whether a climb merges it."""
    kind = _WITH_ROOM[seed % len(_WITH_ROOM)]
    world, rules = World(kind, size, seed), Rules(repeats=kind.repeats, margin=MARGIN, seed=seed, no_worse=no_worse)
    edit = world.shifted(world.baseline, gain, 0.45)
    design = edit_design(world.cases, assign(world.cases, {}, seed), (), rules)
    merged, trials = decide(design, world.source, world.baseline, edit).merge, world.trials
    if no_worse:
        return merged, trials, False
    search = begin(world, rules)
    search.attempt(edit)
    return merged, trials, search.verdict().merge


def edits_power(runner: Runner) -> Rows:
    yield "Edit", "Cases", "`verdict` merges", "Its trials", "A climb with that patch merges"
    for name, gain, no_worse in (
        ("5 points", 0.05, False),
        ("10 points", 0.1, False),
        ("no change, `--no-worse`", 0, True),
    ):
        for size in (60, 150, 500):
            merged, trials, climbs = zip(*(power(size, s, gain, no_worse) for s in runner.seeds(100)), strict=True)
            yield (
                name,
                size,
                f"{fmean(merged):.0%}",
                f"{fmean(trials):,.0f}",
                "" if no_worse else f"{fmean(climbs):.0%}",
            )


PARTS: dict[str, Callable[[Runner], Rows]] = {part.__name__: part for part in (edits_harsh, edits_tries, edits_power)}
