"""Held metrics. In each world the variant is far better on the target, so only its holds can stop a merge."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from statistics import fmean

import numpy as np

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.search import Search
from evalclimb.climb.search.trial_source import Order, Outcomes
from evalclimb.climb.search.verdict import decide
from evalclimb.climb.split import assign
from evalclimb.core.records import Split
from evalclimb.core.results import Verdict
from evalclimb.stats.arrays import Floats

from .checks import MARGIN
from .runs import Runner
from .worlds import eval_cases

Rows = Iterator[Sequence[object]]
Scores = tuple[Floats, Floats]
"""The baseline's score on each case, and the variant's."""

SIZES = (150, 600)
JUST_BEYOND = MARGIN + 0.005
_MISREAD = 0.05


def _binary(draws: Floats, loss: float) -> Scores:
    """80% pass. The variant fixes 3% of all inputs, and breaks as many and the loss."""
    return (draws >= 0.2).astype(float), ((draws >= 0.17) & (draws < 0.97 - loss)).astype(float)


def _skewed(draws: Floats, loss: float) -> Scores:
    """The variant takes 8% of the inputs from about 0.8 to 0, and moves the others by what leaves the loss."""
    old = 0.75 + 0.1 * (1000 * draws % 1)
    return old, np.where(draws < 0.08, 0.0, old + (0.08 * 0.8 - loss) / 0.92)


def _rare_failure(draws: Floats, loss: float) -> Scores:
    """Nothing fails at first, and then only the share of the loss."""
    return np.ones(len(draws)), (draws >= loss).astype(float)


def _noisy_judge(draws: Floats, loss: float) -> Scores:
    """Binary, and the judge misreads one trial in twenty. The loss is that of its grades."""
    return _binary(draws, loss / (1 - 2 * _MISREAD))


KINDS: dict[str, Callable[[Floats, float], Scores]] = {
    "binary": _binary,
    "skewed": _skewed,
    "rare failure": _rare_failure,
    "noisy judge": _noisy_judge,
}


@cache
def _splits(size: int) -> list[Split]:
    return assign(eval_cases(size, 1), {}, 0)


@cache
def _design(size: int, rules: Rules) -> Design:
    return Design(eval_cases(size, 1), _splits(size), rules)


class Held:
    """An eval whose target goes from 40% to 80%. The first held metric falls by `loss`, and the others are level."""

    def __init__(self, kind: str, size: int, held: int, loss: float, seed: int) -> None:
        self._size, self._rng = size, np.random.default_rng([seed, size, held, list(KINDS).index(kind)])
        self._misread = _MISREAD * (KINDS[kind] is _noisy_judge)
        draws = self._rng.random((1 + held, size))
        self._target: Scores = (draws[0] < 0.4) * 1.0, (draws[0] < 0.8) * 1.0
        self._held = {f"held {n}": KINDS[kind](draws[1 + n], loss * (n == 0)) for n in range(held)}
        self.rules = Rules(repeats=3 if self._misread else 1, margin=MARGIN, hold=tuple(self._held))

    def source(self, orders: Sequence[Order], fresh: bool = False) -> list[Outcomes]:
        return [self._run(order) for order in orders]

    def _run(self, order: Order) -> Outcomes:
        side, price = int(order.variant), np.ones(len(order.cases))
        metrics: dict[str | None, Floats] = {
            name: np.abs(scores[side][order.cases] - (self._rng.random(len(price)) < self._misread))
            for name, scores in self._held.items()
        }
        return Outcomes(self._target[side][order.cases], price < 0, price / 100, price, metrics)

    def verdict(self) -> Verdict:
        """The verdict alone, as if the race had let the variant through."""
        return decide(_design(self._size, self.rules), self.source, "0", "1")

    def climb(self) -> tuple[bool, bool]:
        """Whether a climb keeps the variant, and whether it says merge."""
        search = Search(self.source, "0", eval_cases(self._size, 1), _splits(self._size), self.rules)
        search.start()
        return search.attempt("1").kept, search.verdict().merge


def holds_broken(runner: Runner) -> Rows:
    cells = [(size, loss) for size in SIZES for loss in (MARGIN, JUST_BEYOND)]
    yield "Held metrics", "How many", *(f"{size} cases, {100 * loss:g} points worse" for size, loss in cells)
    for kind in KINDS:
        for held in 1, 4:
            seeds = runner.seeds(200 if held == 1 else 50)
            merged = ([Held(kind, n, held, loss, seed).verdict().merge for seed in seeds] for n, loss in cells)
            yield kind, held, *(f"{fmean(one):.1%}" for one in merged)


def holds_level(runner: Runner) -> Rows:
    sizes = (*SIZES, 2000)
    yield "Held metrics", "How many", *(f"{size:,} cases: kept, merged" for size in sizes)
    for kind, held in [("binary", 0), *((kind, held) for kind in KINDS for held in (1, 4))]:
        climbs = ([Held(kind, size, held, 0.0, seed).climb() for seed in runner.seeds(20)] for size in sizes)
        shares = (", ".join(f"{fmean(flags):.0%}" for flags in zip(*one, strict=True)) for one in climbs)
        yield kind if held else "none", held, *shares


PARTS: dict[str, Callable[[Runner], Rows]] = {part.__name__: part for part in (holds_broken, holds_level)}
