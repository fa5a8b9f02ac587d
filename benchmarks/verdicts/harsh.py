"""Worlds that are built to fool a verdict. In each, no patch deserves a merge, so every merge is a wrong one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.search import Search
from evalclimb.climb.search.trial_source import Order, Outcomes
from evalclimb.climb.split import assign
from evalclimb.core.records import Case, Split
from evalclimb.core.results import Verdict
from evalclimb.core.settings.climb import Goal
from evalclimb.stats.arrays import Floats
from evalclimb.stats.tries import Try

from .checks import MARGIN

GREETINGS = "Hi,", "Hello,", "Morning,", "Team,", "Dear support,", "Quick one:"


@dataclass(frozen=True)
class Trap:
    loss: float = 0.015
    """The chance that a patch takes an input's score to 0. It lifts the others by just enough to make up for that."""
    flips: float = 0.0
    """Instead, scores are 0 or 1, and a patch draws this share of them anew."""
    large: int = 1
    """One group in ten has this many cases, and only those groups ever lose."""
    wordings: int = 1
    """Each question comes this many times, and a patch passes every wording of the train questions."""
    pinned: bool = False
    """Every case is pinned to train or test."""
    repeats: int = 1
    """With more than one, trials are noisy."""
    hidden: bool = False
    """The grader fails on the answers that a patch ruined."""
    goal: Goal = "quality"
    """Under another goal each patch is cheaper, and loses the margin on average."""


HARSH = {
    "rare ruin, 0.3%": Trap(0.003),
    "rare ruin, 1.5%": Trap(),
    "rare ruin, 8%": Trap(0.08),
    "flips both ways": Trap(flips=0.3),
    "rare ruin, none sealed": Trap(0.04, pinned=True),
    "flips, none sealed": Trap(flips=0.3, pinned=True),
    "ruin in large groups only": Trap(0.2, large=10),
    "six wordings, memorised": Trap(flips=0.1, wordings=6),
    "noisy flips, three repeats": Trap(flips=0.3, repeats=3),
    "the grader fails on ruined answers": Trap(0.1, hidden=True),
    "cost goal, at the margin": Trap(goal="cost"),
    "latency goal, none sealed": Trap(goal="latency", pinned=True),
}


@cache
def _cases(sizes: tuple[int, ...], worded: bool, pinned: bool) -> list[Case]:
    cases: list[Case] = []
    for unit, size in enumerate(sizes):
        split: Split | None = ("train", "test")[unit % 2] if pinned else None
        for n in range(size):
            text = " ".join([GREETINGS[n], *(f"q{unit}w{word}" for word in range(9))]) if worded else f"{unit} {n}"
            cases.append(Case(id=str(len(cases)), input=text, group=None if worded else str(unit), split=split))
    return cases


class Harsh:
    """An eval in one such world, and its variants: a score for each group or question."""

    def __init__(self, trap: Trap, size: int, seed: int) -> None:
        self.trap, self.seed, self.rng = trap, seed, np.random.default_rng(seed)
        sizes = np.where(self.rng.random(size) < 0.1, trap.large, 1) * trap.wordings
        self._sizes = sizes[: np.searchsorted(sizes.cumsum(), size) + 1]
        self.units = np.repeat(np.arange(len(self._sizes)), self._sizes)
        self.cases = _cases(tuple(self._sizes.tolist()), trap.wordings > 1, trap.pinned)
        self.splits = assign(self.cases, {}, seed)
        draws = self.rng.random(len(self._sizes))
        first = (draws < 0.5) * 1.0 if trap.flips else 0.3 + 0.2 * draws
        self.variants: list[Floats] = [first if trap.goal == "quality" else np.ones(len(draws))]

    def add(self, scores: Floats) -> str:
        self.variants.append(scores)
        return str(len(self.variants) - 1)

    def propose(self, parent: str) -> str:
        trap, old = self.trap, self.variants[int(parent)]
        draws = self.rng.random(len(old))
        if trap.goal != "quality":
            return self.add((draws >= MARGIN) * 1.0)
        if trap.flips:
            new = np.where(draws < trap.flips, self.rng.random(len(old)) < 0.5, old)
            if trap.wordings > 1:
                new[self.units[np.array(self.splits) == "train"]] = 1
            return self.add(new)
        lost = trap.loss * (trap.large / (9 + trap.large) if trap.large > 1 else 1)
        ruined = (draws < trap.loss) & (self._sizes == trap.large)
        return self.add(np.where(ruined, 0.0, np.minimum(old / (1 - lost), 1.0)))

    def source(self, orders: Sequence[Order], fresh: bool = False) -> list[Outcomes]:
        return [self._run(order) for order in orders]

    def _run(self, order: Order) -> Outcomes:
        score = self.variants[int(order.variant)][self.units[order.cases]]
        if self.trap.repeats > 1:
            score = np.abs(score - (self.rng.random(len(score)) < 0.1))
        price = np.full(len(score), 1.0 if self.trap.goal == "quality" else 0.7 ** int(order.variant))
        return Outcomes(np.where(self.trap.hidden & (score == 0), np.nan, score), price < 0, price / 100, price)

    def search(self) -> Search:
        rules = Rules(self.trap.goal, self.trap.repeats, margin=MARGIN, seed=self.seed)
        search = Search(self.source, "0", self.cases, self.splits, rules)
        search.start()
        return search


def _searched(world: Harsh, rounds: int) -> Search:
    search = world.search()
    for _ in range(rounds):
        search.attempt(world.propose(search.best))
    return search


def climb_once(world: Harsh, rounds: int = 12) -> Verdict:
    return _searched(world, rounds).verdict()


def keeps_trying(world: Harsh, climbs: int) -> tuple[bool, bool]:
    """Climb again and again from one baseline. Whether any verdict merges: as tries are counted, and if none were."""
    counted = free = False
    number = 0
    for search in (_searched(world, 6) for _ in range(climbs)):
        number += search.best != "0"
        if search.verdict().merge:
            free, counted = True, counted or search.verdict(Try(number)).merge
    return counted, free


def plain_gain(size: int, seed: int, gain: float, binary: bool) -> bool:
    """Whether a climb merges its one patch, which has this true gain and breaks nothing."""
    world = Harsh(Trap(), size, seed)
    draws = world.rng.random((2, size))
    before, after = (draws[0] < 0.4, draws[0] < 0.4 + gain) if binary else 0.3 + 0.3 * draws + [[0], [gain]]
    world.variants = [before * 1.0]
    search = world.search()
    search.attempt(world.add(after * 1.0))
    return search.verdict().merge
