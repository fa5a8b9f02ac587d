"""Invented apps whose true score is known, and the one proposer that every policy uses."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from evalclimb.core.records import Case
from evalclimb.stats.arrays import Floats, Ints

from .simulation import Simulation

POPULATION = 2000


@dataclass(frozen=True)
class Kind:
    causes: tuple[float, ...] = (0.10, 0.07, 0.05, 0.03, 0.02, 0.01)
    """The share of all inputs that fails for each cause that a patch can fix."""
    unfixable: float = 0.05
    sharpness: tuple[float, ...] = (1, 3)
    """Taken in turn by seed. At 1 a rerun changes about 13% of results, at 3 about 4%, and at infinity none."""
    drift: float = 0.6
    """How far any edit moves every input's logit."""
    reshuffled: float = 0.0
    """The share of inputs that trade places at any edit: flips both ways, and a true gain of exactly zero."""
    side_effects: float = 0.0
    """Half of the real fixes also break up to this share of inputs."""
    continuous: bool = False
    judge_errors: float = 0.0
    group_size: int = 1
    repeats: int = 3
    real: bool = True
    """Whether any patch helps."""


DETERMINISTIC = (float("inf"),)
TUNING = {
    "plain": Kind(),
    "deterministic": Kind(sharpness=DETERMINISTIC),
    "flips both ways": Kind(sharpness=DETERMINISTIC, drift=0, reshuffled=0.15),
    "side effects": Kind(side_effects=0.15),
    "noisy, one repeat": Kind(repeats=1),
}
HELD_OUT = {
    "continuous scores": Kind(continuous=True, sharpness=(0.5, 1)),
    "grouped cases": Kind(group_size=3),
    "noisy judge": Kind(judge_errors=0.05),
    "many tiny fixes": Kind(causes=(0.014,) * 20),
    "92% baseline": Kind(causes=(0.03, 0.02, 0.01), unfixable=0.02, sharpness=(2, 4)),
    "40% baseline": Kind(causes=(0.25, 0.15, 0.1, 0.05), unfixable=0.1),
}
KINDS = TUNING | HELD_OUT


def hopeless(kind: Kind) -> Kind:
    return replace(kind, real=False)


@cache
def eval_cases(count: int, group_size: int) -> tuple[Case, ...]:
    return tuple(
        Case(id=str(i), input=f"case {i}", group=str(i // group_size) if group_size > 1 else None) for i in range(count)
    )


class World(Simulation):
    """A population of inputs, an eval drawn from it, and variants: a logit for each input, and what it memorised."""

    def __init__(self, kind: Kind, size: int, seed: int) -> None:
        super().__init__(seed, kind.repeats)
        self.kind, self.cases = kind, eval_cases(size, kind.group_size)
        self._patches: dict[str, tuple[Ints, np.random.Generator]] = {}
        """For each proposal, the failures that it was given and the random numbers that made it."""
        shares = [1 - sum(kind.causes) - kind.unfixable, *kind.causes, kind.unfixable]
        self._cause = self.rng.choice(len(shares), POPULATION, p=shares)
        self._source = self.rng.integers(POPULATION, size=size)[np.arange(size) // kind.group_size]
        self._variants: list[tuple[Floats, Floats, Floats, float]] = []
        easy, hard = self.rng.normal(3.5, 1.2, POPULATION), self.rng.normal(-2, 1.5, POPULATION)
        self.baseline = self.add(np.where(self._cause == 0, easy, hard), np.zeros(size))

    def add(self, logits: Floats, memorised: Floats, price: float = 1.0) -> str:
        self._variants.append((logits, memorised, self._chance(logits[self._source] + memorised), price))
        return str(len(self._variants) - 1)

    def truth(self, variant: str) -> float:
        """The expected score on the whole population, where memorising the eval's cases is worth nothing."""
        return float(self._chance(self._variants[int(variant)][0]).mean())

    def run(self, variant: str, cases: Ints) -> Floats:
        self.trials += len(cases)
        chance = self._variants[int(variant)][2][cases]
        if self.kind.continuous:
            return self.rng.beta(8 * chance + 1e-9, 8 * (1 - chance) + 1e-9)
        return (self.rng.random(len(cases)) < chance).astype(float)

    def price(self, variant: str) -> float:
        return self._variants[int(variant)][3]

    def propose(self, parent: str, failures: Ints) -> str:
        self.proposals += 1
        return self._patched(parent, failures, self.rng)

    def apply_again(self, variant: str, onto: str) -> str:
        return self._patched(onto, *self._patches.pop(variant))

    def _patched(self, parent: str, failures: Ints, rng: np.random.Generator) -> str:
        """Reads up to 20 failures. 35% of patches fix a cause, 20% memorise, 20% harm and 25% only reword."""
        self._patches[str(len(self._variants))] = failures, deepcopy(rng)
        kind = self.kind
        old, memorised, _, price = self._variants[int(parent)]
        read = rng.permutation(failures)[:20]
        causes = [cause for cause in self._cause[self._source[read]] if 0 < cause <= len(kind.causes)]
        logits, draw = self._reworded(old, rng), rng.random()
        if draw < 0.35:
            if kind.real and causes:
                logits[(self._cause == rng.choice(causes)) & (old < 1) & (rng.random(POPULATION) < 0.85)] += 5.5
                if kind.side_effects and rng.random() < 0.5:
                    logits[rng.random(POPULATION) < rng.uniform(0, kind.side_effects)] -= 5
        elif draw < 0.55:
            memorised = memorised.copy()
            memorised[read[:5]] += 6
        elif draw < 0.75:
            logits[rng.random(POPULATION) < 0.08] -= 5
        return self.add(logits, memorised, price)

    def shifted(self, parent: str, gain: float, breaks: float = 0.0, price: float = 1.0) -> str:
        """A variant whose true score differs by just over `gain`, breaking `breaks` inputs for each that it fixes."""
        logits, memorised, _, _ = self._variants[int(parent)]
        logits, order = logits.copy(), self.rng.permutation(POPULATION)
        passing, failing = order[logits[order] > 1], order[logits[order] < 0]
        fixed = max(gain, 0) / (1 - breaks)
        for inputs, amount, step in ((failing, fixed, 5.5), (passing, fixed - gain, -7)):
            moved = np.abs(self._chance(logits[inputs] + step) - self._chance(logits[inputs])).cumsum()
            logits[inputs[: np.searchsorted(moved, amount * POPULATION, side="right") + (amount > 0)]] += step
        return self.add(logits, memorised, price)

    def _reworded(self, old: Floats, rng: np.random.Generator) -> Floats:
        logits = old + rng.normal(0, self.kind.drift, POPULATION) if self.kind.drift else old.copy()
        if self.kind.reshuffled:
            moved = np.flatnonzero(rng.random(POPULATION) < self.kind.reshuffled)
            logits[moved] = logits[rng.permutation(moved)]
        return logits

    def _chance(self, logits: Floats) -> Floats:
        sharpness = self.kind.sharpness[self.seed % len(self.kind.sharpness)]
        chance = 0.5 + 0.5 * np.tanh(sharpness * logits / 2)
        return self.kind.judge_errors + (1 - 2 * self.kind.judge_errors) * chance
