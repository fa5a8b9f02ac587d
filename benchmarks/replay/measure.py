"""Our climbs and GEPA's on the same evals, baselines and proposals, and what follows from them."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.verdict import decide
from evalclimb.core.settings.climb import PARALLEL
from evalclimb.stats.arrays import Floats

from ..verdicts.policies import GEPA_BUDGET, Climb, begin, gepa, gepa_stops, ours
from .matrix import Replay, Scenario, read_matrix

_BUDGETS = np.arange(1, 2 * GEPA_BUDGET + 0.5, 0.5)
"""GEPA's curve has a point at each of these budgets, in trials for each case."""
_CALLS, _SECONDS, _GAIN, _SAID, _MERGE, _COVERS, _, _APPLIED = range(8)


@dataclass(frozen=True)
class Setup:
    path: Path
    size: int
    scenario: Scenario
    rounds: int | None

    def world(self, seed: int, scenario: Scenario | None = None) -> Replay:
        return Replay(read_matrix(self.path), self.size, seed, scenario or self.scenario)

    def ours(self, seed: int) -> Climb:
        return ours(self.world(seed), self.rounds)

    def gepa_curve(self, budgets: Sequence[float], seed: int) -> list[Climb]:
        return gepa_stops(self.world(seed), budgets)

    def parallel_gepa(self, seed: int) -> Climb:
        return gepa(self.world(seed), parallel=PARALLEL)

    def promise_holds(self, seed: int) -> bool | None:
        """Whether the verdict proves a real variant that gains just what the noise check calls provable."""
        world = self.world(seed, "all")
        search = begin(world, Rules(repeats=world.repeats, seed=seed))
        if not (final := world.with_gain(search.noise().detectable_gain)):
            return None
        return decide(search.design, world.source, "0", final, gate_results=["kept"], rerun=search.rerun).merge


def _table(climbs: Any) -> Floats:
    return np.array([astuple(climb) for climb in climbs], float)


def calls_for(gain: float, curve: Floats) -> float | None:
    """The fewest calls at which a mean curve reaches this gain, between its points. None if it never does."""
    calls, gains = np.append(0.0, curve[:, _CALLS]), np.append(0.0, curve[:, _GAIN])
    if gain <= 0 or gains.max() < gain:
        return None
    after = int(np.argmax(gains >= gain))
    return float(np.interp(gain, gains[after - 1 : after + 1], calls[after - 1 : after + 1]))


def _ratio(own: Floats, curves: Floats) -> float:
    """Our calls over GEPA's for the same gain. Where GEPA never gets there, over the most that it was given."""
    mean, curve = own.mean(axis=0), curves.mean(axis=0)
    return mean[_CALLS] / (calls_for(max(mean[_GAIN], 1e-9), curve) or curve[-1, _CALLS])


def _error(values: Floats) -> float:
    return float(values.std(ddof=1)) / len(values) ** 0.5


def measure(setup: Setup, seeds: range, pool: Executor) -> dict[str, Any]:
    """Gains are in points, and each `_error` is one standard error."""

    def each(play: Callable[[int], Any], share: int = 1) -> list[Any]:
        return list(pool.map(play, seeds[: max(len(seeds) // share, 2)], chunksize=8))

    own = _table(each(setup.ours))
    mean, wrong = own.mean(axis=0), own[:, _MERGE] * (own[:, _GAIN] <= 0)
    applied = own.copy()
    applied[:, _GAIN] *= own[:, _APPLIED]
    row = {
        "cases": setup.size,
        "climbs": len(own),
        "calls": mean[_CALLS],
        "true_gain": 100 * mean[_GAIN],
        "true_gain_error": 100 * _error(own[:, _GAIN]),
        "applied_true_gain": 100 * applied[:, _GAIN].mean(),
        "overstated_by": 100 * (mean[_SAID] - mean[_GAIN]),
        "gain_covered": mean[_COVERS],
        "merges": mean[_MERGE],
        "wrong_merges": wrong.mean(),
        "seconds": mean[_SECONDS],
    }
    if setup.scenario == "null":
        return row
    for budgets in _BUDGETS[_BUDGETS <= GEPA_BUDGET], _BUDGETS:
        curves = np.array([_table(stops) for stops in each(partial(setup.gepa_curve, budgets.tolist()))])
        if needed := calls_for(mean[_GAIN], curves.mean(axis=0)):
            break
    resamples = np.random.default_rng(0).integers(len(own), size=(400, len(own)))
    promises = [holds for holds in each(setup.promise_holds) if holds is not None]
    curve, parallel = curves.mean(axis=0), _table(each(setup.parallel_gepa, share=4)).mean(axis=0)
    return row | {
        "gepa_calls": needed or curve[-1, _CALLS],
        "gepa_true_gain": 100 * (mean[_GAIN] if needed else curve[-1, _GAIN]),
        "gepa_reached_our_gain": bool(needed),
        "calls_over_gepa": _ratio(own, curves),
        "calls_over_gepa_interval": np.quantile([_ratio(own[i], curves[i]) for i in resamples], [0.05, 0.95]).tolist(),
        "applied_calls_over_gepa": _ratio(applied, curves),
        "gepa_curve": [{"calls": point[_CALLS], "true_gain": 100 * point[_GAIN]} for point in curve[::2]],
        "parallel_gepa_seconds": parallel[_SECONDS],
        "parallel_gepa_true_gain": 100 * parallel[_GAIN],
        "noise_promise": float(np.mean(promises)) if promises else None,
        "noise_promise_verdicts": len(promises),
    }
