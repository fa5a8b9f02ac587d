"""Earlier runs as the nightly rule and the gates need them."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ..core.lab import Floats
from ..core.records import Case
from .runs import Run
from .store import Store

_MEANS = """
SELECT case_id, avg(coalesce(score, CASE WHEN fault = 'app' AND status != 'timeout' THEN 0 END)) AS mean
FROM {} WHERE repeat < ? GROUP BY case_id HAVING mean IS NOT NULL
"""


class Scores:
    """Any run's score on each of today's cases. A case that was edited since has none, and a lost trial scores 0."""

    def __init__(self, store: Store, runs: Sequence[Run], cases: Sequence[Case], repeats: int) -> None:
        self._store, self._cases, self._repeats = store, cases, repeats
        self._versions = {run.run_id: run.cases for run in runs}
        self._ids = cache(self._read_ids)

    def _read_ids(self, version: str) -> list[str]:
        """What each of today's cases was called then."""
        ids: dict[str, str] = dict(self._store.rows("cases", "SELECT case_key, id FROM {}", name=version))
        return [ids.get(case.key, "") for case in self._cases]

    def __call__(self, run_id: str) -> Floats:
        # A run with more repeats than today's is steadier, and would make today's look unusual.
        means: dict[str, float] = dict(self._store.rows("results", _MEANS, [self._repeats], name=run_id))
        return np.array([means.get(case_id, np.nan) for case_id in self._ids(self._versions[run_id])])
