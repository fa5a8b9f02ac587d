"""The search's `Lab`: real trials, from the store or the runner."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from statistics import fmean

import numpy as np

from ..adapters.models.prices import is_local
from ..core.errors import Unfinished
from ..core.lab import Order, Outcomes
from ..core.records import Result
from .session import Session
from .trials import Slot, collect, pool_of


class RealLab:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.label = "baseline"
        self.before_each: Callable[[], None] | None = None
        self._unreliable: set[str] | None = None
        """Cases that the provider or the grader failed on from the start, and that so say nothing of an outage."""

    def __call__(self, orders: Sequence[Order], fresh: bool = False) -> list[Outcomes]:
        session = self._session
        if self.before_each:
            self.before_each()
        slots = [
            [
                Slot(pool_of(session, o.variant, fresh), *at)
                for at in zip(o.cases.tolist(), o.repeats.tolist(), strict=True)
            ]
            for o in orders
        ]
        # Variants take turns in a random order, so that a slow minute at the provider falls on all of them alike.
        mixed = [slot for order in slots for slot in order]
        Random(len(mixed)).shuffle(mixed)
        results = collect(session, mixed, self.label)
        if self._unreliable is not None:
            _refuse_outage([result for result in results if result.case_id not in self._unreliable])
        return [self._outcomes(o.variant, order) for o, order in zip(orders, slots, strict=True)]

    def _outcomes(self, variant: str, slots: Sequence[Slot]) -> Outcomes:
        results = [self._session.results[slot] for slot in slots]
        score, cost, seconds = np.array([(r.score, r.cost_usd, r.seconds) for r in results], float).reshape(-1, 3).T
        if is_local(self._session.variants[variant].api.model or ""):
            seconds = np.full(len(results), np.nan)  # It answers in batches, so a trial's time is mostly the others'.
        return Outcomes(score, np.array([result.lost for result in results], bool), cost, seconds)

    def watch_for_outages(self) -> None:
        self._unreliable = {result.case_id for result in self._session.results.values() if _is_missing(result)}

    def mean_by_variant(self, value: Callable[[Result], float]) -> dict[str, float]:
        values = defaultdict[str, list[float]](list)
        for result in self._session.results.values():
            values[result.variant].append(value(result))
        return {variant: fmean(numbers) for variant, numbers in values.items()}


def _is_missing(result: Result) -> bool:
    return result.score is None and not result.lost


def _refuse_outage(results: Sequence[Result]) -> None:
    """A decision made on what is left would not be the one that an undisturbed run makes."""
    failed = [result for result in results if result.fault == "provider"]
    ungraded = [result for result in results if result.status == "grader_error"]
    if len(failed) > len(results) / 5 or len(ungraded) > max(9, len(results) / 2):
        raise Unfinished(
            f"The provider or the judge failed on {len(failed) + len(ungraded)} of {len(results)} trials, too many to "
            "decide on. When it is back, run the same command again to resume.",
            f"The last error: {[*failed, *ungraded][-1].error}",
        )
