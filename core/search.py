"""The climb's bookkeeping: the incumbent, its challengers, and when to stop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .lab import Floats, Lab
from .ledger import Ledger
from .noise import measure
from .records import Case, Side
from .results import Estimate, Level, Noise, Verdict
from .settings.climb import Goal
from .stats import cluster_numbers, estimate, paired, ratio


@dataclass(frozen=True)
class Rules:
    goal: Goal = "quality"
    repeats: int = 3
    min_gain: float = 0.05
    margin: float = 0.05
    seed: int = 0


@dataclass(frozen=True)
class Judgement:
    kept: bool
    reason: str
    train_gain: Estimate | None
    test_gain: Estimate | None
    level: Level | None
    trials: int


class Search:
    def __init__(self, lab: Lab, baseline: str, cases: Sequence[Case], sides: Sequence[Side], rules: Rules) -> None:
        self._lab, self._baseline, self._rules, self.best = lab, baseline, rules, baseline
        self._ledger = Ledger(lab, len(cases))
        self._train, self._test = (np.flatnonzero([s == side for s in sides]) for side in ("train", "test"))
        self._open = np.r_[self._train, self._test]
        self._held = np.flatnonzero([s != "train" for s in sides])
        self._groups = cluster_numbers([case.group for case in cases], len(cases))
        self._misses, self.rounds = 0, 12
        self.finished: str | None = None
        self.verdict_trials = 2 * len(self._held)

    def start(self) -> Level:
        self._ledger.fill((self.best, self._open, 1))
        return self._level(self.best)

    def _level(self, variant: str) -> Level:
        mean = self._ledger[variant].mean
        return Level(train=estimate(mean[self._train]).mean, test=estimate(mean[self._test]).mean)

    def noise(self) -> Noise:
        return measure(self._ledger[self._baseline].grid(), self._groups, self._rules.min_gain, len(self._held))

    def train_scores(self) -> Floats:
        scores = np.full(len(self._groups), np.nan)
        scores[self._train] = self._ledger[self.best].mean[self._train]
        return scores

    @property
    def stalled(self) -> bool:
        return self._misses >= 3

    def set_aside(self, case_indexes: Iterable[int]) -> None:
        self._misses = 0

    def expected_trials(self, rounds: int) -> int:
        return len(self._open) * (1 + rounds) + self.verdict_trials

    def attempt(self, variant: str) -> Judgement:
        self._ledger.fill((variant, self._open, 1))
        old, new = self._ledger[self.best], self._ledger[variant]
        train, test = (paired(old.mean[side], new.mean[side]) for side in (self._train, self._test))
        kept = train.mean > 0 and test.mean > 0
        reason = "Train and test rose." if kept else "Suspected overfitting." if train.mean > 0 else "No train gain."
        self.best, self._misses = (variant, 0) if kept else (self.best, self._misses + 1)
        return Judgement(kept, reason, train, test, self._level(variant), len(self._open))

    def verdict(self) -> Verdict:
        ledger = self._ledger
        if self.best != self._baseline:
            ledger = Ledger(self._lab, len(self._groups), fresh=True)
            ledger.fill((self._baseline, self._held, 1), (self.best, self._held, 1))
        old, new = ledger[self._baseline], ledger[self.best]
        gain, cost = paired(old.mean, new.mean, self._groups), ratio(old.cost, new.cost, self._groups)
        return Verdict(
            merge=gain.low > 0,
            summary="Merge." if gain.low > 0 else "Do not merge.",
            method="Fresh trials on the held-out cases, not yet corrected for selection.",
            gain=gain,
            baseline=estimate(old.mean, self._groups),
            final=estimate(new.mean, self._groups),
            cost_ratio=cost if cost.cases else None,
        )
