"""What the search has paid for: each variant's trials, summed by case."""

from collections import defaultdict

import numpy as np

from .lab import Floats, Ints, Lab, Order, Outcomes


class Tally:
    """One variant's trials. A lost trial scores 0, and any other trial without a score is left out."""

    def __init__(self, cases: int) -> None:
        self.asked: Ints = np.zeros(cases, np.intp)
        self.count, self.total, self.squares, self.lost, self._cost, self._seconds = np.zeros((6, cases))
        self.mean: Floats = np.full(cases, np.nan)
        self.trials: list[tuple[Order, Floats]] = []

    def add(self, order: Order, outcomes: Outcomes) -> None:
        score = np.where(outcomes.lost, 0.0, outcomes.score)
        self.trials.append((order, outcomes.score))
        np.add.at(self.asked, order.cases, 1)
        seen = ~np.isnan(score)
        cases, score = order.cases[seen], score[seen]
        np.add.at(self.count, cases, 1.0)
        np.add.at(self.total, cases, score)
        np.add.at(self.squares, cases, score * score)
        np.add.at(self.lost, cases, outcomes.lost[seen].astype(float))
        np.add.at(self._cost, cases, outcomes.cost[seen])
        np.add.at(self._seconds, cases, outcomes.seconds[seen])
        self.mean[cases] = self.total[cases] / self.count[cases]

    @property
    def cost(self) -> Floats:
        return self._cost / np.where(self.count > 0, self.count, np.nan)

    @property
    def seconds(self) -> Floats:
        return self._seconds / np.where(self.count > 0, self.count, np.nan)

    def grid(self) -> Floats:
        """Scores as cases by repeats."""
        scores = np.full((len(self.asked), max(int(self.asked.max()), 1)), np.nan)
        for order, score in self.trials:
            scores[order.cases, order.repeats] = score
        return scores


class Ledger:
    def __init__(self, lab: Lab, cases: int, fresh: bool = False) -> None:
        self._lab, self._fresh = lab, fresh
        self._tallies: dict[str, Tally] = defaultdict(lambda: Tally(cases))
        self.trials = 0

    def __getitem__(self, variant: str) -> Tally:
        return self._tallies[variant]

    def fill(self, *wanted: tuple[str, Ints, Ints | int]) -> None:
        """Bring each (variant, cases, repeats) up to so many repeats, in one call to the lab."""
        orders: list[Order] = []
        for variant, cases, repeats in wanted:
            asked = self[variant].asked[cases]
            more = np.maximum(repeats - asked, 0)
            if total := int(more.sum()):
                numbers = np.arange(total) + np.repeat(asked + more - more.cumsum(), more)
                orders.append(Order(variant, np.repeat(cases, more), numbers))
        if orders:
            for order, outcomes in zip(orders, self._lab(orders, fresh=self._fresh), strict=True):
                self[order.variant].add(order, outcomes)
                self.trials += len(order.cases)
