"""The climb's state: the incumbent, its challengers, and when to stop. docs/method.md explains the rules.

Everything here follows from the seed and the trials' outcomes, so a killed run is resumed by replaying it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .course import Course, Rules
from .guardrails import PRICES, known_mean
from .lab import Bools, Floats, Ints, Lab
from .ledger import Ledger
from .noise import measure, wobble
from .race import Belief, Race, Reverted, Win
from .records import Case, Side
from .results import Estimate, Level, Noise, Verdict
from .stats import paired
from .verdict import History, decide, unchanged

__all__ = ["Judgement", "Rules", "Search"]

RERUN_SAMPLE = 12
"""The fewest passing cases, and failing ones, that the baseline runs twice to measure its wobble."""
FAILING = 0.8
"""On a noisy app, a case is failing when its expected score is under this share of what one pass implies."""
PATIENCE = 3
MOST_ROUNDS = 28


@dataclass(frozen=True)
class Judgement:
    kept: bool
    reason: str
    """For the proposer too, so it names no case."""
    train_gain: Estimate | None
    """Over the incumbent. None for a side that was not reached; a passing case that was not run counts as unchanged."""
    test_gain: Estimate | None
    level: Level | None
    trials: int


class Search:
    def __init__(self, lab: Lab, baseline: str, cases: Sequence[Case], sides: Sequence[Side], rules: Rules) -> None:
        self._lab, self._course, self._ledger = lab, Course(cases, sides, rules), Ledger(lab, len(cases))
        self._rng = np.random.default_rng(abs(rules.seed))
        self._baseline = self._incumbent = Belief(baseline, self._ledger[baseline], np.zeros(len(cases)), 0.0)
        self._cheapest = self._baseline.tally
        self._first = np.full((len(cases), 1), np.nan)
        self._history, self._passing = History(), 1.0
        self._aside: Bools = np.zeros(len(cases), bool)
        self._misses, self._patience, self._cramped = 0, PATIENCE, False
        self.rounds = min(MOST_ROUNDS, len(self._course.open))
        """The default. Most patches are dropped after a few trials, so rounds are cheap."""
        self.verdict_trials = 2 * rules.repeats * len(self._course.held_out)
        """The most that `verdict` can order."""

    @property
    def best(self) -> str:
        return self._incumbent.variant

    def start(self) -> Level:
        """Run the baseline once on train and test, and a sample of them twice."""
        course, (baseline, tally) = self._course, (self._baseline.variant, self._baseline.tally)
        self._ledger.fill([baseline], course.open)
        first, shuffled = tally.mean, self._rng.permutation(course.open)
        low, sample = first[shuffled] < 0.5, max(RERUN_SAMPLE, len(course.open) // 8)
        again = np.concatenate([shuffled[low][:sample], shuffled[~low][:sample]])
        self._ledger.fill([baseline], again, min(course.rules.repeats, 2))
        self._first = tally.grid()
        noise, mean = wobble(self._first) or 0.0, known_mean(first) or 0.0
        spread = known_mean((first - mean) ** 2) or 0.0
        pull = noise / max(spread - noise, noise / 2, 1e-9)  # Rerun variance over the variance between cases.
        self._history = History(noise, pull)
        self._baseline = self._incumbent = Belief(baseline, tally, np.full(course.size, mean), pull)
        self._passing = FAILING * (1 + pull * mean) / (1 + pull) if pull else 1.0
        headroom = 1 - (known_mean(first[course.train]) or 0.0)
        self._cramped = course.rules.goal == "quality" and 0 < headroom < self.noise().detectable_gain / 2
        return self._level(self._incumbent)

    def noise(self) -> Noise:
        course = self._course
        return measure(self._first, course.clusters, course.rules.min_gain, len(course.held_out), course.rules.repeats)

    def train_scores(self) -> Floats:
        """The incumbent's mean on each train case, and NaN elsewhere. A case that it was not run on passed before."""
        tally = self._incumbent.tally
        return self._course.only(np.where(tally.asked > 0, tally.mean, 1.0), self._course.train)

    def attempt(self, variant: str) -> Judgement:
        """Race a variant against the incumbent. Nothing changes unless it returns."""
        spent, race = self._ledger.trials, Race(self._course, self._ledger, self._incumbent, variant, self._rng)
        try:
            win = self._judge(race)
        except Reverted as revert:
            self._misses += 1
            self._history.near_misses += race.contender
            level = self._level(race.challenger()) if race.run[self._course.open].all() else None
            return Judgement(False, str(revert), *self._gains(race), level, self._ledger.trials - spent)
        gains = self._gains(race)
        self._incumbent, self._misses = race.challenger(), 0
        reason, wins = "Train and test both rose.", self._history.wins
        if win.saving:
            reason = f"A real saving in {self._course.rules.goal}, and quality holds against the original baseline."
            # Every saving is gated against the baseline, so the last one stands for them all.
            self._cheapest, wins = self._incumbent.tally, [earlier for earlier in wins if not earlier.saving]
        self._history.wins = [*wins, win]
        return Judgement(True, reason, *gains, self._level(self._incumbent), self._ledger.trials - spent)

    @property
    def stalled(self) -> bool:
        """Whether it is time for triage: after a run of reverts, or at once if no fix could beat the noise."""
        return (self._cramped or self._misses >= self._patience) and bool(self._open_failures().any())

    def set_aside(self, case_indexes: Iterable[int]) -> None:
        """Acknowledge a triage, naming all the train failures that are not the app's fault. They stay scored."""
        self._aside = np.isin(np.arange(self._course.size), list(case_indexes))
        if self._misses >= self._patience:
            self._patience *= 2  # The same failures would mostly get the same findings.
        self._misses, self._cramped = 0, False

    @property
    def finished(self) -> str | None:
        """Why further rounds are pointless, if they are."""
        goal = self._course.rules.goal
        if goal != "quality":
            known = known_mean(PRICES[goal].of(self._baseline.tally))
            return None if known else f"The app's {goal} is zero or unknown, so no saving can be measured."
        if not (self.train_scores() < 1).any():
            return "Every train case passes, so there is no failure to learn from."
        if not self._open_failures().any():
            return "No train failure is left that is the app's fault."
        if not self._failing()[self._course.test].any():
            return "Every test case passes, so no patch could show a gain on them. Add harder cases."
        return None

    def expected_trials(self, rounds: int) -> int:
        """A typical climb's trials, with the baseline and the verdict, for the estimate before spending."""
        course = self._course
        rerun = 1.25 if course.rules.repeats > 1 else 1.0
        per_round = 0.22 if course.rules.goal == "quality" else 1.0
        return round(rerun * (len(course.open) * (1 + per_round * rounds) + 2 * len(course.held_out)))

    def verdict(self) -> Verdict:
        baseline = self._baseline.variant
        if self.best == baseline:
            return unchanged(self._course, self._first[:, 0])
        return decide(self._course, self._lab, baseline, self.best, self._history, self.noise())

    def _judge(self, race: Race) -> Win:
        goal, baseline = self._course.rules.goal, self._baseline
        race.must_pass()
        if goal != "quality":
            race.run_all(self._course.train)
            if race.saves():
                win = race.hold(baseline)
                race.guardrails(baseline.tally)
                return win
            race.require_same_price(baseline.tally, self._cheapest)
        try:
            win = race.improve(self._failing())
        except Reverted as revert:
            if goal == "quality":
                raise
            raise Reverted(f"No real saving in {goal}, so it had to raise quality. {revert}") from None
        race.guardrails(baseline.tally)
        return win

    def _failing(self) -> Bools:
        """The cases with room to gain: well short of what one passed trial implies, or else simply imperfect."""
        expected, failing = self._incumbent.expected(), np.zeros(self._course.size, bool)
        for side in self._course.train, self._course.test:
            failing[side] = expected[side] < self._passing
            if not failing[side].any():
                failing[side] = self._incumbent.tally.mean[side] < 1
        return failing

    def _open_failures(self) -> Bools:
        return (self.train_scores() < 1) & ~self._aside

    def _gains(self, race: Race) -> tuple[Estimate | None, Estimate | None]:
        def gain(cases: Ints) -> Estimate | None:
            if not race.run[cases].any():
                return None
            return paired(np.zeros(len(cases)), race.change[cases], self._course.clusters[cases])

        return gain(self._course.train), gain(self._course.test)

    def _level(self, belief: Belief) -> Level:
        tally = belief.tally
        scores = np.where((tally.asked > 0) & (tally.count == 0), np.nan, belief.expected())
        return Level(
            train=known_mean(scores[self._course.train]) or 0.0,
            test=known_mean(scores[self._course.test]),
            cost_usd=known_mean(tally.cost),
            seconds=known_mean(tally.seconds),
        )
