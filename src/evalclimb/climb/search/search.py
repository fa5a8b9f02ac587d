"""The search: the incumbent, its challengers, and when to stop. docs/method.md explains the rules.

Everything here follows from the seed and the trials' outcomes, so a killed run is resumed by replaying it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.forecast import Volatility
from evalclimb.climb.search.guardrails import RESOURCES, known_mean
from evalclimb.climb.search.holds import Holds, further_candidates
from evalclimb.climb.search.opening import FEW_FAILURES, Opening, from_sealed, from_test
from evalclimb.climb.search.pace import Pace, default_rounds
from evalclimb.climb.search.pair import Pair, Reverted, ShrunkEstimate
from evalclimb.climb.search.race import FLAT_TEST, FixesNothing, Race, run_together
from evalclimb.climb.search.totals import VariantTotals
from evalclimb.climb.search.trial_source import TrialSource
from evalclimb.climb.search.verdict import decide, unchanged
from evalclimb.core.records import Case, Split
from evalclimb.core.results import Estimate, Level, Noise, Verdict
from evalclimb.stats.arrays import Bools, Floats
from evalclimb.stats.noise import VerdictPlan, about, measure, rerun_variance
from evalclimb.stats.tries import FIRST_TRY, GateResult, Try, candidates

RERUN_SAMPLE = 12
"""The fewest passing cases, and failing ones, that the baseline runs twice to measure its rerun variance."""
FAILING = 0.8
"""On a noisy app, a case is failing when its expected score is under this share of what one pass implies."""
_USUAL_VERDICT = 400
"""A verdict seldom needs more cases than this."""


@dataclass(frozen=True)
class Judgement:
    """Whether a round's patch was kept, and what its race showed."""

    variant: str
    kept: bool
    reason: str
    """The proposer reads this too, so it names no case."""
    train_gain: Estimate | None
    """Over the incumbent, or None for a split that was not reached. It is a forecast where only some cases ran."""
    test_gain: Estimate | None
    level: Level | None
    trials: int
    fixed: tuple[int, ...]
    """The train cases that clearly got better."""
    broke: tuple[int, ...]
    """Those that clearly got worse, on the target or on a held metric."""
    held: dict[str | None, Estimate]
    """Each held metric's change from the original baseline."""


class Search:
    def __init__(
        self, source: TrialSource, baseline: str, cases: Sequence[Case], splits: Sequence[Split], rules: Rules
    ) -> None:
        self.design = Design(cases, splits, rules)
        self._source, self._totals = source, VariantTotals(source, len(cases))
        self._rng = np.random.default_rng(abs(rules.seed))
        self._baseline = self._incumbent = ShrunkEstimate(baseline, self._totals[baseline], np.zeros(len(cases)))
        self._cheapest = self._baseline.totals
        self._volatility = Volatility(len(cases), 1.0)
        self._first = np.full((len(cases), 1), np.nan)
        self._once = self._baseline.totals
        """The baseline's first trial of each case."""
        self.holds = Holds(self._totals, baseline, ())
        self.most_held = len(rules.hold)
        """The most metrics that this climb, or one that it continues, has held."""
        self._pass_mark = 1.0
        self._gates: list[GateResult] = []
        """What became of each patch that ran on a test case."""
        self._earlier_gates: list[GateResult] = []
        self._decisive: Bools = np.zeros(len(cases), bool)
        self._set_aside: Bools = np.zeros(len(cases), bool)
        self._little_headroom = False
        self.pace = Pace(rules.parallel if rules.goal == "quality" else 1, rules.rounds)
        self.rounds = rules.rounds or default_rounds(len(self.design.searched))

    @property
    def best(self) -> str:
        return self._incumbent.variant

    @property
    def gated(self) -> int:
        """How many patches have run on a test case."""
        return len(self._gates)

    @property
    def gates(self) -> list[GateResult]:
        """What became of those patches, after those of the climb that this one continues."""
        return [*self._earlier_gates, *self._gates]

    @property
    def candidates(self) -> float:
        """How many variants the test cases could have chosen in place of the best one."""
        return candidates(self.gates) * further_candidates(self.gates, self.most_held)

    @property
    def rerun(self) -> float | None:
        """The variance between the baseline's reruns of one case, if it had any."""
        return rerun_variance(self._first)

    @property
    def verdict_trials(self) -> int:
        """The most trials that `verdict` can order."""
        return 2 * self.design.rules.repeats * len(self.design.judged)

    def start(self, vet: Callable[[], None] = lambda: None) -> Level:
        """Run the baseline once on train and test, call `vet`, and run a sample of them twice."""
        design, (baseline, totals) = self.design, (self._baseline.variant, self._baseline.totals)
        self._totals.fill([baseline], design.searched)
        vet()
        self._once = totals.copy()
        first, shuffled = totals.mean, self._rng.permutation(design.searched)
        low, sample = first[shuffled] < 0.5, max(RERUN_SAMPLE, len(design.searched) // 8)
        again = np.concatenate([shuffled[low][:sample], shuffled[~low][:sample]])
        self._totals.fill([baseline], again, min(design.rules.repeats, 2))
        self._first, self.holds = totals.grid(), Holds(self._totals, baseline, design.rules.hold)
        within, mean = self.rerun or 0.0, known_mean(first) or 0.0
        between = (known_mean((first - mean) ** 2) or 0.0) - within
        shrinkage = within / max(between, within / 2, 1e-9)  # The variance ratio, by the method of moments.
        prior = np.full(design.size, mean)
        self._baseline = self._incumbent = ShrunkEstimate(baseline, totals, prior, shrinkage, within)
        self._volatility = Volatility(design.size, 1 / (1 + shrinkage))
        self._pass_mark = FAILING * (1 + shrinkage * mean) / (1 + shrinkage) if shrinkage else 1.0
        headroom = 1 - (known_mean(first[design.train]) or 0.0)
        self._little_headroom = design.rules.goal == "quality" and 0 < headroom < self.noise().detectable_gain / 2
        return self.level()

    def go_on_from(self, variant: str, gates: Sequence[GateResult], most_held: int = 0) -> None:
        """Make an earlier climb's result the incumbent. `gates` is what the test cases said in that climb."""
        self._earlier_gates, self.most_held = list(gates), max(self.most_held, most_held)
        if variant == self.best:
            return
        pair = Pair(self.design, self._totals, self._baseline, variant)
        pair.run_both(self.design.searched)
        self._incumbent = pair.challenger()
        self._cheapest, self._decisive = self._incumbent.totals, pair.change > 0

    def noise(self, attempt: Try = FIRST_TRY) -> Noise:
        """What the verdict can prove. Once a patch is kept, it goes by how many cases this climb has broken."""
        design, broken = self.design, None
        level = attempt.level(candidates(["kept"]) if design.joined else None)
        graded = np.count_nonzero(self._once.graded)
        applies = np.count_nonzero(self._once.count) / graded if graded else 1  # A metric may be of some cases only.
        plan = VerdictPlan(round(applies * len(design.judged)), design.largest, level)
        # The proposer is told this figure, so it must not rest on test cases that will give the verdict.
        if self.best != self._baseline.variant and not design.joined:
            both = (self._baseline.totals.count > 0) & (self._incumbent.totals.count > 0)
            losses = np.maximum(self._baseline.expected() - self._incumbent.expected(), 0)[both]
            broken = float(losses @ losses + 1) / (len(losses) + 1)  # One more, which so few cases may have missed.
        noise = measure(self._first, design.clusters, design.rules.min_gain, plan, design.rules.repeats, broken)
        return about(design.rules.metric, noise)

    def train_scores(self) -> Floats:
        """The incumbent's mean on each train case, and NaN elsewhere. It has run on all of them."""
        scores = np.full(self.design.size, np.nan)
        scores[self.design.train] = self._incumbent.totals.mean[self.design.train]
        return scores

    def train_mean(self, variant: str, metric: str | None) -> float | None:
        return known_mean(self._totals[variant].on(metric).mean[self.design.train])

    def attempt(self, variant: str) -> Judgement:
        """Race one variant against the incumbent."""
        return self.race([variant])[0]

    def race(self, variants: Sequence[str]) -> list[Judgement]:
        """Race variants against the incumbent, side by side, until one is kept or all are reverted.

        The judgements come in the order of their decisions. A variant that has none was still in the race, and may be
        tried again on top of the kept one. The incumbent does not change unless this returns.
        """
        design, failing = self.design, self._failing()
        alone = design.joined or design.rules.goal != "quality"
        pairs = [Pair(design, self._totals, self._incumbent, one) for one in (variants[:1] if alone else variants)]
        races, judged = [Race(pair, failing, self._volatility, self._rng) for pair in pairs], list[Judgement]()
        moving, starting = list(races), True
        while True:
            for race in moving:
                try:
                    reason = self._step(race, starting, may_win=not starting and len(moving) == 1)
                except Reverted as revert:
                    races.remove(race)
                    judged.append(self._revert(race, revert, failing))
                    continue
                if reason:
                    for other in races:
                        self._volatility.record(other.pair.change, other.pair.run, failing)
                    return [*judged, self._keep(race, reason)]
            if not races:
                return judged
            moving, starting = run_together(races), False
            self._totals.meet([need for race in moving for need in race.needs or ()])

    def _step(self, race: Race, starting: bool, may_win: bool) -> str | None:
        """Take a race one step on. Returns why the challenger wins if it has, and raises `Reverted` if it has lost."""
        pair, goal, baseline = race.pair, self.design.rules.goal, self._baseline
        if starting:
            pair.must_pass()
        if starting and goal != "quality":
            pair.run_both(self.design.train)
            if pair.saves():
                self.holds.watch(pair, self.best)
                pair.hold(baseline)
                self.holds.require(pair, self.best, self.design.searched)
                pair.guardrails(baseline.totals)
                self._cheapest = pair.challenger().totals
                return f"A real saving in {goal}, and quality holds against the original baseline."
            pair.require_no_dearer(baseline.totals, self._cheapest)
        try:
            race.advance()
        except Reverted as revert:
            lead = "" if goal == "quality" else f"No real saving in {goal}, so it had to raise quality. "
            raise type(revert)(f"{lead}{revert}") from None
        self.holds.watch(pair, self.best)
        if self.design.joined and pair.run[self.design.train].all() and not pair.run[self.design.test].any():
            self.holds.require(pair, self.best, self.design.train)  # The verdict pays for a run on the test cases.
        if race.needs is not None or not may_win:
            return None
        self.holds.require(pair, self.best, self.design.searched)
        pair.guardrails(baseline.totals)
        self._decisive |= race.decisive()
        if pair.sum(self.design.train).slack > 0:
            return "Train and test both rose."
        return "Test rose. On train it fixed about as many cases as it broke."

    def _revert(self, race: Race, revert: Reverted, failing: Bools) -> Judgement:
        pair, judged = race.pair, self._judgement(race, False, str(revert))
        self._volatility.record(pair.change, pair.run, failing)
        self.pace.reverted(fixed_nothing=isinstance(revert, FixesNothing))
        if pair.run[self.design.test].any():
            self._gates.append("flat" if judged.reason == FLAT_TEST else "other")
        return judged

    def _keep(self, race: Race, reason: str) -> Judgement:
        pair, judged = race.pair, self._judgement(race, True, reason)
        self._incumbent = pair.challenger()
        self._volatility.record(-pair.change, pair.run, self._failing())  # The next patch may undo this one.
        self.pace.kept()
        self._gates.append("kept")
        return judged

    def _judgement(self, race: Race, kept: bool, reason: str) -> Judgement:
        design, pair, challenger = self.design, race.pair, race.pair.challenger()
        changed = pair.disagreements(design.train)
        broke = [*changed[pair.change[changed] < 0].tolist(), *self.holds.fell(self.best, pair.variant, design.train)]
        return Judgement(
            variant=pair.variant,
            kept=kept,
            reason=reason,
            train_gain=race.gain(design.train),
            test_gain=race.gain(design.test),
            level=self.level(challenger) if pair.run[design.searched].all() else None,
            trials=int(challenger.totals.asked.sum()),
            fixed=tuple(changed[pair.change[changed] > 0].tolist()),
            broke=tuple(dict.fromkeys(broke)),
            held=self.holds.gains(pair.variant, design.clusters),
        )

    def opening(self, used: Bools | None = None) -> Opening | None:
        """The cases to open now, if the search is short of failures. `used` marks those that a verdict has run."""
        design, failures = self.design, int(self._open_failures().sum())
        if design.joined or design.rules.goal != "quality":
            return None
        used = np.zeros(design.size, bool) if used is None else used
        if not failures:
            return from_sealed(design, "train", used) or from_test(design)
        if not self._failing()[design.test].any():
            return from_sealed(design, "test", used)
        return from_test(design) if failures < FEW_FAILURES and not self.pace.patches else None

    def open(self, opening: Opening) -> None:
        """Move the cases, and run the incumbent on those that it has not met. Holds need the baseline there too."""
        self._totals.fill(
            [self.best, *[self._baseline.variant] * bool(self.design.rules.hold)], np.array(opening.cases, np.intp)
        )
        self.move(opening)
        self.pace.renew()

    def move(self, opening: Opening) -> None:
        self.design = self.design.moved(np.array(opening.cases, np.intp), opening.now)

    @property
    def at_once(self) -> int:
        """How many proposals to ask for now: no more than two for each failure that they could be aimed at."""
        return max(min(self.pace.at_once, 2 * int(self._open_failures().sum())), 1)

    @property
    def stalled(self) -> bool:
        """Whether it is time for triage: after a run of reverts, or at once if no fix could beat the noise."""
        return (self._little_headroom or self.pace.stalled) and bool(self._open_failures().any())

    def set_aside(self, case_indexes: Iterable[int]) -> None:
        """Acknowledge a triage, naming all the train failures that are not the app's fault. They stay scored."""
        self._set_aside = np.isin(np.arange(self.design.size), list(case_indexes))
        self._little_headroom = False
        self.pace.triaged()

    @property
    def finished(self) -> str | None:
        """Why further rounds are pointless, if they are."""
        goal = self.design.rules.goal
        if goal != "quality":
            known = known_mean(RESOURCES[goal].of(self._baseline.totals))
            fix = " State its model's price under `prices`, and let its calls pass the proxy." * (goal == "cost")
            return None if known else f"The app's {goal} is zero or unknown, so no saving can be measured.{fix}"
        if not (self.train_scores() < 1).any():
            return "Every train case passes, so there is no failure to learn from."
        if not self._open_failures().any():
            return "No train failure is left that is the app's fault."
        if not self._failing()[self.design.test].any():
            return "Every test case passes, so no patch could show a gain on them. Add harder cases."
        return None

    def expected_trials(self, rounds: int) -> int:
        """A typical climb's trials, with the baseline and the verdict, for the estimate before spending."""
        design = self.design
        rerun = 1.15 if design.rules.repeats > 1 else 1.0
        raced = 0.25 * rounds + min(0.75 * rounds, 2) if design.rules.goal == "quality" else rounds
        return round(rerun * (len(design.searched) * (1 + raced) + 2 * min(len(design.judged), _USUAL_VERDICT)))

    def verdict(self, attempt: Try = FIRST_TRY) -> Verdict:
        baseline = self._baseline.variant
        if self.best == baseline:
            return unchanged(self.design, self._once)
        attempt = attempt._replace(inherited=attempt.inherited * further_candidates(self.gates, self.most_held))
        searched = self.gates, self._decisive, self.rerun, self.holds.reruns
        return decide(self.design, self._source, baseline, self.best, attempt, *searched)

    def _failing(self) -> Bools:
        """The cases with room to gain: well short of what one passed trial implies, or else simply imperfect."""
        expected, failing = self._incumbent.expected(), np.zeros(self.design.size, bool)
        applies = (self._incumbent.totals.count > 0) | (self._incumbent.totals.graded == 0)
        for split in self.design.train, self.design.test:
            failing[split] = (expected[split] < self._pass_mark) & applies[split]
            if not failing[split].any():
                failing[split] = self._incumbent.totals.mean[split] < 1
        return failing

    def _open_failures(self) -> Bools:
        return (self.train_scores() < 1) & ~self._set_aside

    def level(self, estimate: ShrunkEstimate | None = None) -> Level:
        """A variant's expected scores, cost and time: by default the incumbent's."""
        estimate = estimate or self._incumbent
        totals = estimate.totals
        scores = np.where((totals.asked > 0) & (totals.count == 0), np.nan, estimate.expected())
        return Level(
            train=known_mean(scores[self.design.train]) or 0.0,
            test=known_mean(scores[self.design.test]),
            cost_usd=known_mean(totals.cost),
            seconds=known_mean(totals.seconds),
        )
