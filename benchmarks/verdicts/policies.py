"""Three ways to climb the same world. Ours is the product's own split, search and verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.search import Search
from evalclimb.climb.split import assign
from evalclimb.core.results import Estimate, Verdict
from evalclimb.core.settings.climb import PARALLEL
from evalclimb.stats.arrays import Floats
from evalclimb.stats.intervals import t_quantile
from evalclimb.tasks.offline.apply import why_not_applied

from .simulation import PROPOSAL_SECONDS, Simulation


@dataclass(frozen=True)
class Climb:
    """What a policy spent and said, beside the truth. Gains and scores run from 0 to 1."""

    calls: int
    seconds: float
    true_gain: float
    said_gain: float
    merge: bool
    covers_gain: bool | None = None
    covers_baseline: bool | None = None
    applied: bool = True
    """Whether the user's files end at that version. Ours stay as they were when the fresh trials show no gain."""


def begin(world: Simulation, rules: Rules) -> Search:
    search = Search(world.source, world.baseline, world.cases, assign(world.cases, {}, world.seed), rules)
    search.start()
    return search


class _Rounds:
    """The order of a climb's steps, as in `tasks/climbing`, on the world's clock."""

    def __init__(self, world: Simulation, rounds: int | None, parallel: int) -> None:
        self.world, self.search = world, begin(world, Rules(repeats=world.repeats, seed=world.seed, parallel=parallel))
        self._left = rounds or self.search.rounds
        self._asked: list[tuple[str, str]] = []
        """The proposals that are being written, each with its parent."""
        self._ready = 0.0

    def play(self) -> None:
        world, search = self.world, self.search
        self._open()
        self._triage()
        while self._asked or self._ask():
            world.seconds, batch, self._asked = max(world.seconds, self._ready), self._asked, []
            if search.at_once > 1:
                self._ask()
            while batch:
                best = search.best
                batch = [(one if parent == best else world.apply_again(one, best), best) for one, parent in batch]
                decided = {judged.variant for judged in search.race([one for one, _ in batch])}
                batch = [(one, parent) for one, parent in batch if one not in decided]
            self._open()
            if self._left and (search.stalled or (search.pace.stopped_paying and not self._asked)):
                self._triage()

    def _open(self) -> None:
        while self._left and (opening := self.search.opening()):
            self.search.open(opening)

    def _triage(self) -> None:
        """It is charged like a proposal, though here it finds nothing."""
        self.world.proposals += 1
        self.world.seconds += PROPOSAL_SECONDS
        self.search.set_aside([])

    def _ask(self) -> bool:
        world, search = self.world, self.search
        count = 0 if search.finished or search.pace.stopped_paying else min(search.at_once, self._left)
        failures = np.flatnonzero(search.train_scores() < 1)
        self._asked = [(world.propose(search.best, failures), search.best) for _ in range(count)]
        self._left, self._ready = self._left - count, world.seconds + PROPOSAL_SECONDS
        return bool(count)


def ours(world: Simulation, rounds: int | None = None, parallel: int = PARALLEL) -> Climb:
    climb = _Rounds(world, rounds, parallel)
    climb.play()
    return judged(world, climb.search.best, climb.search.verdict())


def judged(world: Simulation, final: str, verdict: Verdict) -> Climb:
    def covers(estimate: Estimate, truth: float) -> bool:
        return estimate.low <= truth <= estimate.high

    start, gain = world.truth(world.baseline), world.gain(final)
    coverage = covers(verdict.gain, gain), covers(verdict.baseline, start)
    applied = why_not_applied(verdict) is None
    return Climb(world.calls, world.seconds, gain, verdict.gain.mean, verdict.merge, *coverage, applied)


def article(world: Simulation, rounds: int | None = None) -> Climb:
    """Two thirds train, every repeat of every case, keep when both means rise, and report on that same test set."""
    size, repeats = len(world.cases), world.repeats
    train, test = np.split(np.arange(size), [size * 2 // 3])

    def score(variant: str) -> tuple[Floats, Floats]:
        world.wait_for(size * repeats)
        means = [
            world.run(variant, np.repeat(cases, repeats)).reshape(-1, repeats).mean(axis=1) for cases in (train, test)
        ]
        return means[0], means[1]

    best = world.baseline
    on_train, on_test = score(best)
    first = on_test
    for _ in range(rounds or 12):
        variant = world.propose(best, train[on_train < 1])
        world.seconds += PROPOSAL_SECONDS
        new_train, new_test = score(variant)
        if new_train.mean() > on_train.mean() and new_test.mean() > on_test.mean():
            best, on_train, on_test = variant, new_train, new_test
    change = on_test - first
    low = change.mean() - t_quantile(len(test) - 1) * change.std(ddof=1) / len(test) ** 0.5
    return Climb(world.calls, world.seconds, world.gain(best), float(change.mean()), bool(low > 0))


class _Adapter:
    """A world as GEPA wants it. All trials of one step run side by side, and so do all proposals of one iteration."""

    def __init__(self, world: Simulation) -> None:
        self._world, self._proposing = world, False

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        return self.batch_evaluate([(candidate, batch)])[0]

    def batch_evaluate(self, items: Sequence[tuple[dict[str, str], list[int]]]) -> list[Any]:
        from gepa import EvaluationBatch

        self._proposing = False
        self._world.wait_for(sum(len(batch) for _, batch in items))
        runs = [(self._world.run(candidate["prompt"], np.array(batch)).tolist(), batch) for candidate, batch in items]
        return [EvaluationBatch(outputs=scores, scores=scores, trajectories=batch) for scores, batch in runs]

    def make_reflective_dataset(self, candidate: dict[str, str], batch: Any, components: list[str]) -> Any:
        pairs = zip(batch.trajectories, batch.scores, strict=True)
        return {"prompt": [{"case": case} for case, score in pairs if score < 1]}

    def propose_new_texts(self, candidate: dict[str, str], data: Any, components: list[str]) -> dict[str, str]:
        self._world.seconds += 0 if self._proposing else PROPOSAL_SECONDS
        self._proposing = True
        failures = np.array([row["case"] for row in data["prompt"]], np.intp)
        return {"prompt": self._world.propose(candidate["prompt"], failures)}

    def log(self, message: str) -> None:
        """It is the logger too, to keep GEPA quiet."""


GEPA_BUDGET = 12
"""Its `max_metric_calls`, for each case."""


def gepa_stops(world: Simulation, budgets: Sequence[float], parallel: int = 1) -> list[Climb]:
    """What GEPA would return under each of these rising budgets, in trials for each case, from one run.

    It has the library's defaults on half train, half validation. It gives no verdict: a new prompt counts as "merge".
    """
    from gepa import optimize
    from gepa.strategies.proposal_sampling import IndependentSampling

    size, adapter, stops = len(world.cases), _Adapter(world), list[Climb]()

    def spent(state: Any) -> bool:
        while len(stops) < len(budgets) and world.trials >= budgets[len(stops)] * size:
            scores = state.program_full_scores_val_set
            best, said = state.program_candidates[int(np.argmax(scores))]["prompt"], max(scores) - scores[0]
            stops.append(Climb(world.calls, world.seconds, world.gain(best), said, said > 0))
        return len(stops) == len(budgets)

    train, validation = list(range(size // 2)), list(range(size // 2, size))
    sampling = IndependentSampling(parallel) if parallel > 1 else None
    start = {"prompt": world.baseline}
    optimize(start, train, validation, adapter, logger=adapter, stop_callbacks=spent, sampling_strategy=sampling)
    return stops


def gepa(world: Simulation, calls_per_case: int | None = None, parallel: int = 1) -> Climb:
    return gepa_stops(world, [calls_per_case or GEPA_BUDGET], parallel)[0]


POLICIES: dict[str, Callable[[Simulation, int | None], Climb]] = {"evalclimb": ours, "article": article, "GEPA": gepa}
