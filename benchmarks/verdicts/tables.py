"""Each part of the benchmark, as rows under a header. Gains are in points of true score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, stdev

from evalclimb.core.settings.climb import PARALLEL

from .checks import COST_STORIES, MARGIN, cost_climb, follows_advice, one_patch
from .harsh import HARSH, Harsh, climb_once, keeps_trying, plain_gain
from .policies import POLICIES, Climb, gepa
from .runs import Runner
from .worlds import HELD_OUT, KINDS, TUNING, World

Rows = Iterator[Sequence[object]]
SIZES = (44, 150, 500)
SETS = {"held-out": HELD_OUT, "tuning": TUNING}
CLIMBS = {
    "evalclimb": {44: 60, 150: 100, 500: 24},
    "article": {44: 400, 150: 400, 500: 100},
    "GEPA": {44: 100, 150: 200, 500: 30},
}
"""For each world."""
HARSH_SIZES = (30, 150, 500)
HARDEST = "flips both ways"


def _pooled(runner: Runner, policy: str, worlds: Iterable[str], size: int) -> list[Climb]:
    return [climb for world in worlds for climb in runner.climbs(policy, world, size, CLIMBS[policy][size])]


def _share(flags: Iterable[object]) -> str:
    return f"{fmean(map(bool, flags)):.1%}"


def _calls(climbs: list[Climb]) -> str:
    return f"{fmean(climb.calls for climb in climbs):,.0f}"


def _gain(climbs: list[Climb], error: bool = True) -> str:
    gains = [100 * climb.true_gain for climb in climbs]
    return f"{fmean(gains):.1f}" + (f" ± {stdev(gains) / len(gains) ** 0.5:.1f}" if error else "")


def _overstated(climbs: list[Climb]) -> float:
    return 100 * fmean(climb.said_gain - climb.true_gain for climb in climbs)


def policies(runner: Runner) -> Rows:
    yield "Worlds", "Cases", "Policy", "Calls", "True gain", "Overstates by", "Says merge"
    for name, worlds in SETS.items():
        for size in SIZES:
            for policy in POLICIES:
                climbs = _pooled(runner, policy, worlds, size)
                merge = f"{fmean(climb.merge for climb in climbs):.0%}"
                yield name, size, policy, _calls(climbs), _gain(climbs), f"{_overstated(climbs):+.1f}", merge


def waiting(runner: Runner) -> Rows:
    yield "Cases", "evalclimb: seconds, gain", "GEPA", f"GEPA with {PARALLEL} proposals at once"
    for size in SIZES:
        worlds = [(kind, size, seed) for kind in KINDS.values() for seed in runner.seeds(12)]
        theirs = ([gepa(World(*world), parallel=at_once) for world in worlds] for at_once in (1, PARALLEL))
        each = _pooled(runner, "evalclimb", KINDS, size), *theirs
        yield size, *(f"{fmean(one.seconds for one in climbs):,.0f}; {_gain(climbs, False)}" for climbs in each)


def by_world(runner: Runner) -> Rows:
    yield "World", "Cases", *(f"{policy}: calls, gain, merge" for policy in POLICIES)
    for size in SIZES[1:]:
        for world in KINDS:
            each = [_pooled(runner, policy, [world], size) for policy in POLICIES]
            yield world, size, *(f"{_calls(c)}; {_gain(c, False)}; {fmean(one.merge for one in c):.0%}" for c in each)


def headline(runner: Runner) -> Rows:
    yield "Cases", "Climbs", "Off by", "In the worst world", "Gain covered (worst)", "Baseline covered (worst)"
    for size in SIZES:
        each = {world: _pooled(runner, "evalclimb", [world], size) for world in KINDS}
        climbs = _pooled(runner, "evalclimb", KINDS, size)
        worst = max(each, key=lambda world, each=each: abs(_overstated(each[world])))
        covered = [
            f"{fmean(getattr(climb, field) for climb in climbs):.1%} "
            f"({min(fmean(getattr(climb, field) for climb in some) for some in each.values()):.1%})"
            for field in ("covers_gain", "covers_baseline")
        ]
        off = f"{_overstated(climbs):+.1f}", f"{_overstated(each[worst]):+.1f} ({worst})"
        yield size, f"{len(climbs):,}", *off, *covered


def no_patch_helps(runner: Runner) -> Rows:
    yield "Worlds", "Cases", "Rounds", "Climbs", "Wrong merge", "Off by", "Gain covered", "Article: wrong merge"
    for name, worlds, count, budgets in ("all", KINDS, 20, (None,)), (HARDEST, [HARDEST], 200, (50,)):
        for size in SIZES:
            for rounds in budgets:
                ours, theirs = (
                    [climb for world in worlds for climb in runner.climbs(policy, world, size, count, rounds, False)]
                    for policy in ("evalclimb", "article")
                )
                wrong = [_share(climb.merge and climb.true_gain <= 0 for climb in climbs) for climbs in (ours, theirs)]
                off, covered = f"{_overstated(ours):+.1f}", _share(climb.covers_gain for climb in ours)
                yield name, size, rounds or "default", f"{len(ours):,}", wrong[0], off, covered, wrong[1]


def harsh(runner: Runner) -> Rows:
    yield "World", *(f"{size} cases" for size in HARSH_SIZES)
    for name, kind in HARSH.items():
        seeds = runner.seeds(100)
        yield name, *(_share(climb_once(Harsh(kind, size, s)).merge for s in seeds) for size in HARSH_SIZES)


def tries(runner: Runner) -> Rows:
    yield "Cases", "Teams", "Any wrong merge in ten tries", "If each try were a first"
    teams = [keeps_trying(Harsh(HARSH["flips both ways"], 300, seed), 10) for seed in runner.seeds(100)]
    yield 300, len(teams), *(_share(column) for column in zip(*teams, strict=True))


def large_gains(runner: Runner) -> Rows:
    sizes = 30, 44, 60, 100, 150
    yield "One patch", *(f"{size} cases" for size in sizes)
    for gain, binary in (0.5, True), (0.3, True), (0.2, True), (0.2, False):
        name = f"{100 * gain:g} points, {'pass or fail' if binary else 'continuous'}"
        yield name, *(f"{fmean(plain_gain(n, s, gain, binary) for s in runner.seeds(60)):.0%}" for n in sizes)


def large_eval(runner: Runner) -> Rows:
    yield "One patch on 5,000 cases", "Says merge", "Mean calls", "Most calls", "Overstates by"
    for gain in 0.05, 0.1, 0.2:
        climbs = [one_patch(World(KINDS["plain"], 5000, seed), gain) for seed in runner.seeds(30)]
        most, off = f"{max(climb.calls for climb in climbs):,}", f"{_overstated(climbs):+.1f}"
        yield f"{100 * gain:g} points", _share(climb.merge for climb in climbs), _calls(climbs), most, off


def cost(runner: Runner) -> Rows:
    yield "Cheaper variants", "Cases", "Climbs", "Says merge", "Merges one worse than the margin"
    for story in COST_STORIES:
        for size in SIZES:
            climbs = [cost_climb(World(kind, size, s), story) for kind in KINDS.values() for s in runner.seeds(20)]
            wrong = _share(climb.merge and climb.true_gain < -MARGIN for climb in climbs)
            yield story, size, f"{len(climbs):,}", _share(climb.merge for climb in climbs), wrong


def noise(runner: Runner) -> Rows:
    yield "Cases at first", "Verdicts", "Mean cases advised", "Power: as assumed", "Breaks none"
    kinds = [KINDS[name] for name in ("plain", "deterministic", "continuous scores", "grouped cases", "noisy judge")]
    for size in SIZES:
        runs = [
            [follows_advice(kind, size, seed, 0.08, breaks) for kind in kinds for seed in runner.seeds(count)]
            for breaks, count in ((True, 30), (False, 9))
        ]
        advised = f"{fmean(cases for _, cases, _ in runs[0]):,.0f}"
        yield size, f"{len(runs[0]):,}", advised, *(_share(merge for merge, *_ in some) for some in runs)


def curve(runner: Runner) -> Rows:
    budgets = {"evalclimb": (8, 16, None, 50), "article": (3, 6, None, 50), "GEPA": (3, 6, None, 24)}
    yield "Cases", "Policy", "Smallest budget", "Small", "Default", "Large"
    for size, count in (150, 30), (500, 8):
        for policy, steps in budgets.items():
            points = [
                [climb for world in HELD_OUT for climb in runner.climbs(policy, world, size, count, budget)]
                for budget in steps
            ]
            yield size, policy, *(f"{_gain(climbs, False)} for {_calls(climbs)}" for climbs in points)


PARTS: dict[str, Callable[[Runner], Rows]] = {
    part.__name__: part
    for part in (
        harsh,
        tries,
        large_gains,
        large_eval,
        no_patch_helps,
        policies,
        waiting,
        headline,
        by_world,
        cost,
        noise,
        curve,
    )
}
