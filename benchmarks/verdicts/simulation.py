"""What a policy needs of a world, invented or replayed, and the count of what it spends there."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from evalclimb.climb.search.trial_source import Order, Outcomes
from evalclimb.core.records import Case
from evalclimb.stats.arrays import Floats, Ints

PROPOSAL = 10
"""What one call to the proposer costs, in trials."""
PROPOSAL_SECONDS, TRIAL_SECONDS, CONCURRENCY = 30, 2, 64


class Simulation(ABC):
    cases: Sequence[Case]
    baseline: str

    def __init__(self, seed: int, repeats: int) -> None:
        self.seed, self.repeats, self.rng = seed, repeats, np.random.default_rng(seed)
        self.trials = self.proposals = 0
        self.seconds = 0.0
        """The simulated time so far."""

    @abstractmethod
    def truth(self, variant: str) -> float: ...

    @abstractmethod
    def run(self, variant: str, cases: Ints) -> Floats:
        """One trial of each case. It counts them in `trials`."""

    @abstractmethod
    def propose(self, parent: str, failures: Ints) -> str:
        """A new variant. It counts the call in `proposals`."""

    @abstractmethod
    def apply_again(self, variant: str, onto: str) -> str:
        """The patch that made a variant, on another parent. That takes no call, and gives a variant with no trials."""

    def price(self, variant: str) -> float:
        return 1.0

    @property
    def calls(self) -> int:
        return self.trials + PROPOSAL * self.proposals

    def gain(self, variant: str) -> float:
        return round(self.truth(variant) - self.truth(self.baseline), 9)

    def wait_for(self, trials: int) -> None:
        """Move the clock on by the time that so many trials take, side by side."""
        self.seconds += TRIAL_SECONDS * math.ceil(trials / CONCURRENCY)

    def source(self, orders: Sequence[Order], fresh: bool = False) -> list[Outcomes]:
        """Every trial is drawn and charged anew, which is right as long as none is asked for twice."""
        self.wait_for(sum(len(order.cases) for order in orders))
        prices = [np.full(len(order.cases), self.price(order.variant)) for order in orders]
        return [
            Outcomes(self.run(order.variant, order.cases), price < 0, price / 100, price)
            for order, price in zip(orders, prices, strict=True)
        ]
