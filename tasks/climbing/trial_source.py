"""The search's source of trials in a real climb."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from random import Random
from statistics import fmean

import numpy as np

from evalclimb.climb.search.trial_source import Order, Outcomes
from evalclimb.core.records import Trial
from evalclimb.providers import is_local
from evalclimb.stats.health import require_scores

from ..runtime.executor import Executor
from ..runtime.runner import Slot


class StoredTrials:
    def __init__(self, executor: Executor, target: str | None = None) -> None:
        self._executor, self._target = executor, target
        self.label = "baseline"
        self._before_each: Callable[[], None] | None = None
        self._unreliable: set[str] | None = None
        """Cases that the provider or the grader failed on from the start, and that so say nothing of an outage."""

    def __call__(self, orders: Sequence[Order], fresh: bool = False) -> list[Outcomes]:
        executor = self._executor
        slots = [
            [
                Slot(executor.pool(o.variant, fresh), *at)
                for at in zip(o.cases.tolist(), o.repeats.tolist(), strict=True)
            ]
            for o in orders
        ]
        mixed = [slot for order in slots for slot in order]
        if any(slot not in executor.used for slot in mixed):  # Otherwise the search is being replayed.
            if self._before_each:
                self._before_each()
            # Variants take turns in a random order, so that a slow minute at the provider falls on all of them alike.
            Random(len(mixed)).shuffle(mixed)
            self._require_scores(executor.trials(mixed, self.label), {order.variant for order in orders}, fresh)
        return [self._outcomes(order.variant, own) for order, own in zip(orders, slots, strict=True)]

    @contextmanager
    def before_each(self, action: Callable[[], None]) -> Generator[None]:
        self._before_each = action
        try:
            yield
        finally:
            self._before_each = None

    def watch_for_outages(self) -> None:
        """Call this once the baseline has run."""
        self._unreliable = {trial.case_id for trial in self._executor.used.values() if trial.counted is None}

    def _require_scores(self, batch: Sequence[Trial], variants: set[str], fresh: bool) -> None:
        """No patch is judged on what an outage left, since that is not the decision of an undisturbed run."""
        if (unreliable := self._unreliable) is None:
            return
        require_scores(
            [one for one in batch if one.case_id not in unreliable and one.status != "grader_error"], fewest=1
        )
        # A grader may always fail on some answer, so one small batch is not enough to stop for it.
        so_far = [one for one in self._executor.used.values() if one.fresh == fresh and one.case_id not in unreliable]
        for variant in variants:
            require_scores([trial for trial in so_far if trial.variant == variant], fewest=1)

    def _outcomes(self, variant: str, slots: Sequence[Slot]) -> Outcomes:
        outcomes = Outcomes.of([self._executor.used[slot] for slot in slots], self._target)
        if is_local(self._executor.variant(variant).api.model or ""):
            # It answers in batches, so a trial's time is mostly the others'.
            return outcomes._replace(seconds=np.full(len(slots), np.nan))
        return outcomes

    def mean_by_variant(self, value: Callable[[Trial], float]) -> dict[str, float]:
        values = defaultdict[str, list[float]](list)
        for trial in self._executor.used.values():
            values[trial.variant].append(value(trial))
        return {variant: fmean(numbers) for variant, numbers in values.items()}
