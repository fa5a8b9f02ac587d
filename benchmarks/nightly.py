"""How often the nightly rule and the gate cry wolf, and how soon they catch a real drop. Every app here is simulated.

python benchmarks/nightly.py [RUNS] [--metrics]
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from statistics import median

import numpy as np

from evalclimb.core.settings.nightly import NightlySettings
from evalclimb.stats.alarms.level import GATE_ALPHA, first_known, stand
from evalclimb.stats.alarms.metrics import judge_each, shares
from evalclimb.stats.alarms.regression import Conditions, Night, Tonight, judge
from evalclimb.stats.arrays import Floats, Ints
from evalclimb.stats.health import case_means

SAME = Conditions(cases="c", grader="g", variant="v", setup="s", served_models=["m"])
MIN_DROP = NightlySettings().min_drop


@dataclass(frozen=True)
class World:
    name: str
    steadiness: float
    """Low: most cases always pass or always fail. High: every case is a coin. Zero: no noise at all."""
    repeats: int = 3
    cases: int = 150
    group: int = 1
    """Cases in a group pass and fail together."""
    bad_days: float = 0.0
    """The standard deviation of a shift that hits all cases of a night."""
    missing: float = 0.0

    def chances(self, rng: np.random.Generator) -> Floats:
        units = self.cases // self.group
        if not self.steadiness:
            return (rng.random(units) < 0.8).astype(np.float64)
        return rng.beta(0.8 * self.steadiness, 0.2 * self.steadiness, units)

    def night(self, chances: Floats, rng: np.random.Generator) -> Floats:
        shift = rng.normal(0, self.bad_days)
        room = 1 - chances if shift > 0 else chances
        chances = np.clip(chances + shift * room / max(room.mean(), 1e-9), 0, 1)
        scores = np.repeat(rng.binomial(self.repeats, chances) / self.repeats, self.group)
        return np.where(rng.random(len(scores)) < self.missing, np.nan, scores)

    @property
    def clusters(self) -> Ints:
        return np.arange(self.cases) // self.group

    def runs(self, lost: Callable[[int], float], rng: np.random.Generator) -> Iterator[Floats]:
        """The scores of an app whose true score is `lost(n)` lower in run n, as ever more of its cases break."""
        healthy = self.chances(rng)
        order = rng.permutation(len(healthy))
        for number in count():
            chances, kept = healthy.copy(), np.cumsum(healthy[order]) - lost(number) * len(healthy)
            chances[order] = np.clip(kept, 0, healthy[order])
            yield self.night(chances if self.steadiness else chances.round(), rng)


WORLDS = [
    World("deterministic", 0),
    World("mostly steady", 0.5),
    World("mostly steady, 1 repeat", 0.5, repeats=1),
    World("every case noisy", 50),
    World("every case noisy, 1 repeat", 50, repeats=1),
    World("bad days of ±1.5 points", 0.5, bad_days=0.015),
    World("5% of cases unscored", 0.5, missing=0.05),
    World("groups of 3", 0.5, group=3),
    World("30 cases", 0.5, cases=30),
]


def nights(world: World, lost: Callable[[int], float], rng: np.random.Generator) -> Iterator[Night]:
    history, scores, clusters = list[Night](), dict[str, Floats](), world.clusters
    for tonight in world.runs(lost, rng):
        scores[run := str(len(history))] = tonight
        history.append(judge(Tonight(run, SAME, scores.__getitem__, clusters, MIN_DROP), history))
        yield history[-1]


def first(length: int, world: World, lost: Callable[[int], float], rng: np.random.Generator) -> list[Night]:
    return list(islice(nights(world, lost, rng), length))


def false_alarms(world: World, runs: int, length: int, rng: np.random.Generator) -> float:
    """The share of nights that report a fall of an unchanged app, counting those that repeat an earlier alarm."""
    return float(np.mean([bool(n.low) for _ in range(runs) for n in first(length, world, lambda _: 0, rng)[1:]]))


def caught(world: World, runs: int, history: int, rng: np.random.Generator) -> float:
    """The share of 15-point drops that raise an alarm on their first night."""
    ends = [first(history + 1, world, lambda n: 0.15 * (n >= history), rng)[-1] for _ in range(runs)]
    return float(np.mean([night.outcome == "regression" for night in ends]))


def lasting(world: World, runs: int, rng: np.random.Generator) -> tuple[float, float]:
    """Over the 30 nights of an unfixed 15-point drop: the share still reported, and the number of new alarms."""
    months = [first(44, world, lambda n: 0.15 * (n >= 14), rng)[14:] for _ in range(runs)]
    alarms = [sum(night.outcome in ("regression", "drift") for night in month) for month in months]
    return float(np.mean([bool(night.low) for month in months for night in month])), float(np.mean(alarms))


def drift(world: World, runs: int, rng: np.random.Generator) -> float:
    """The median loss at the first alarm, when a quarter of a point goes each night."""

    def lost(night: int) -> float:
        return 0.0025 * max(0, night - 14)

    found = (next(n for n, night in enumerate(nights(world, lost, rng)) if n > 14 and night.low) for _ in range(runs))
    return median(map(lost, found))


def metric_nights(
    world: World, metrics: int, lost: Callable[[int], float], rng: np.random.Generator
) -> Iterator[Night]:
    """An app whose score is the mean of so many independent metrics. Only the first is `lost(n)` lower on night n."""
    history, clusters, names = list[Night](), world.clusters, [f"m{n}" for n in range(metrics)]
    scores = {name: dict[str, Floats]() for name in (None, *names)}
    for values in zip(world.runs(lost, rng), *(world.runs(lambda _: 0, rng) for _ in names[1:]), strict=True):
        run, tonight = str(len(history)), dict[str | None, Tonight]()
        each = dict(zip(names, values, strict=True)) | {None: case_means(np.array(values).T)}
        for name, share in shares(names, same_as_score=len(names) == 1).items():
            scores[name][run] = each[name]
            tonight[name] = Tonight(run, SAME, scores[name].__getitem__, clusters, MIN_DROP, metric=name, share=share)
        history.append(judge_each(tonight, history))
        yield history[-1]


def metric_row(world: World, metrics: int, runs: int, rng: np.random.Generator) -> list[str]:
    """False alarms in histories of 25 nights, then 15 points lost by the first metric alone after 1 and 7 nights."""

    def falling(at: float) -> Iterator[Night]:
        return metric_nights(world, metrics, lambda n: 0.15 * (n >= at), rng)

    low = [bool(night.low) for _ in range(runs // 5) for night in islice(falling(np.inf), 1, 26)]
    ends = [[next(islice(falling(at), at, None)) for _ in range(runs // 5)] for at in (1, 7)]
    named = [np.mean([night.alarm and "m0" in night.low_metrics for night in nights]) for nights in ends]
    return [f"{100 * np.mean(low):.2f}", *(f"{share:.0%}" for share in named)]


def gate_failures(world: World, lost: Sequence[float], rng: np.random.Generator) -> list[bool]:
    """Whether `--no-regression` fails on each commit to the default branch, with the true score `lost` lower."""
    runs, clusters = world.runs(lost.__getitem__, rng), world.clusters
    level, failed = next(runs), list[bool]()
    for scores in islice(runs, len(lost) - 1):
        standing = stand(level, scores, clusters, MIN_DROP, GATE_ALPHA, app_changed=True)
        failed.append(standing.fell)
        if not standing.fell:
            level = first_known([scores, level] if standing.rose else [level, scores], len(level))
    return failed


def gate_row(world: World, runs: int, rng: np.random.Generator) -> list[str]:
    unchanged = np.array([gate_failures(world, [0] * 101, rng) for _ in range(runs // 5)])
    drop = [gate_failures(world, [0, 0.15], rng)[0] for _ in range(runs)]
    slides = [
        [*gate_failures(world, [n / 100 for n in range(30)], rng), True].index(True) + 1 for _ in range(runs // 10)
    ]
    stuck = np.mean(unchanged[:, -20:].mean(axis=1) > 0.25)
    return [f"{100 * unchanged.mean():.1f}", f"{stuck:.1%}", f"{np.mean(drop):.0%}", f"{median(slides):.0f}"]


def metric_table(runs: int) -> None:
    print("| Simulated app | Metrics | False alarms in 100 nights | Caught and named after 1 night | 7 nights |")
    print("|---" * 5 + "|")
    for seed in (1, 3, 4, 5):
        for metrics in (1, 5):
            cells = metric_row(WORLDS[seed], metrics, runs, np.random.default_rng(seed))
            print(f"| {WORLDS[seed].name} | {metrics} | {' | '.join(cells)} |", flush=True)


def main(runs: int) -> None:
    print("| Simulated app | False alarms in 100 nights | In the first week | Caught after 1 night | 3 nights "
          "| 14 nights | Still reported | New alarms | Points of drift lost |")  # fmt: skip
    print("|---" * 9 + "|")
    for seed, world in enumerate(WORLDS):
        rng = np.random.default_rng(seed)
        wolves = [false_alarms(world, runs // 5, 101, rng), false_alarms(world, runs, 8, rng)]
        power = [caught(world, runs, history, rng) for history in (1, 3, 14)]
        reported, alarms = lasting(world, runs // 10, rng)
        cells = [f"{100 * w:.2f}" for w in wolves] + [f"{p:.0%}" for p in (*power, reported)]
        cells += [f"{alarms:.2f}", f"{100 * drift(world, runs // 10, rng):.1f}"]
        print(f"| {world.name} | {' | '.join(cells)} |", flush=True)
    print("\n| Simulated app | False failures in 100 runs | Level too high | 15-point drop caught | Points of slide |")
    print("|---" * 5 + "|")
    for seed, world in enumerate(WORLDS):
        print(f"| {world.name} | {' | '.join(gate_row(world, runs, np.random.default_rng(seed)))} |", flush=True)


if __name__ == "__main__":
    table = metric_table if "--metrics" in sys.argv else main
    table(next((int(word) for word in sys.argv[1:] if word.isdigit()), 500))
