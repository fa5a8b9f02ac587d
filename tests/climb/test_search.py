"""The keep rule and the verdict, on small scripted apps."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.forecast import Volatility, informative_first
from evalclimb.climb.search.pace import Pace
from evalclimb.climb.search.search import Search
from evalclimb.climb.search.trial_source import Outcomes
from evalclimb.climb.split import assign
from evalclimb.core.errors import BudgetSpent
from evalclimb.core.records import Case


@dataclass
class App:
    """A variant: its score on each case, and what else a trial shows."""

    scores: np.ndarray
    cost: float = 0.001
    seconds: float = 1.0
    lost: np.ndarray | bool = False
    unscored: np.ndarray | bool = False


@dataclass
class Climb:
    """Of every ten cases the baseline fails the first four."""

    size: int = 120
    rules: Rules = field(default_factory=Rules)
    pinned_train: int = 0
    must_pass: tuple = ()
    cost: float = 0.001
    flaky: float = 0.0
    partial: float = 1.0
    budget: float = np.inf
    lost_kinds: tuple = ()

    def __post_init__(self):
        self.kind = np.arange(self.size) % 10
        pins = [("train" if i < self.pinned_train else "test") if self.pinned_train else None for i in range(self.size)]
        cases = [
            Case(
                id=f"c{i}",
                input=f"ticket {i}",
                expected=int(self.kind[i]),
                split=pins[i],
                must_pass=i in self.must_pass,
            )
            for i in range(self.size)
        ]
        self.splits = np.array(assign(cases, {}, self.rules.seed))
        self.base = self.kind >= 4
        self.apps, self.asked = (
            {"base": App(self.base if self.partial == 1 else self.base * self.partial, self.cost)},
            [],
        )
        self.apps["base"].lost = np.isin(self.kind, self.lost_kinds)
        self.search = Search(self.source, "base", cases, self.splits.tolist(), self.rules)
        self.start = self.search.start()

    def source(self, orders, fresh=False):
        if not fresh and len(self.asked) + sum(len(order.cases) for order in orders) > self.budget:
            raise BudgetSpent("spent")
        return [self.run(order, fresh) for order in orders]

    def run(self, order, fresh):
        app, count = self.apps[order.variant], len(order.cases)
        luck = np.random.default_rng([self.rules.seed, len(self.asked)]).random(count)
        self.asked += [(order.variant, *trial, fresh) for trial in zip(order.cases, order.repeats, strict=True)]
        lost, unscored = (np.broadcast_to(mask, self.size)[order.cases] for mask in (app.lost, app.unscored))
        score = np.select([lost, unscored], [0, np.nan], abs(app.scores[order.cases] - 1.0 * (luck < self.flaky)))
        return Outcomes(score, lost, np.full(count, app.cost), np.full(count, app.seconds))

    def attempt(self, scores, **rest):
        name = f"v{len(self.apps)}"
        self.apps[name] = App(scores, **{"cost": self.cost, **rest})
        return self.search.attempt(name)

    def fixing(self, *kinds):
        return self.base | np.isin(self.kind, kinds)


@pytest.mark.parametrize("size", [40, 60, 120, 240])
@pytest.mark.parametrize("repeats", [1, 3])
def test_only_the_real_fix_is_kept(size, repeats):
    for seed in range(8):
        climb = Climb(size, Rules(repeats=repeats, seed=seed))
        for scores, reason in [
            (climb.base, "No train gain"),
            (climb.base & (climb.kind != 9), "No train gain"),
            (climb.base | (climb.splits == "train"), "overfitting"),
            (climb.fixing(0, 1) & (climb.kind < 7), "regression"),
        ]:
            judgement = climb.attempt(scores)
            assert not judgement.kept and reason in judgement.reason and climb.search.best == "base"
        assert climb.attempt(climb.fixing(0, 1, 2)).kept
        verdict = climb.search.verdict()
        assert verdict.merge and verdict.gain.low < 0.3 < verdict.gain.high
        assert verdict.final.mean - verdict.baseline.mean == pytest.approx(verdict.gain.mean)


def test_a_patch_that_perfects_nearly_right_answers_is_kept():
    climb = Climb(240, partial=0.9)
    assert climb.attempt(climb.base * 1.0).kept and climb.search.verdict().merge


def test_a_useless_patch_costs_a_first_batch_and_the_failing_train_cases():
    climb = Climb(400)
    judgement, failing = climb.attempt(climb.base), np.flatnonzero(~climb.base & (climb.splits == "train"))
    assert set(failing) <= {case for variant, case, *_ in climb.asked if variant == "v1"}
    assert judgement.trials <= len(failing) + 20 and judgement.level is None


def test_a_kept_patch_reports_its_gains_and_its_level():
    climb = Climb()
    judgement, train = climb.attempt(climb.fixing(0, 1)), climb.splits == "train"
    assert climb.start.train == pytest.approx(climb.base[train].mean())
    assert judgement.level.train == pytest.approx(climb.fixing(0, 1)[train].mean())
    assert judgement.train_gain.mean == pytest.approx(judgement.level.train - climb.start.train)
    assert judgement.fixed == tuple(np.flatnonzero(train & (climb.kind < 2))) and not judgement.broke
    assert np.nanmean(climb.search.train_scores()) == pytest.approx(judgement.level.train)


@pytest.mark.parametrize("seed", range(10))
def test_a_narrow_fix_that_breaks_nothing_is_never_dropped_early(seed):
    climb = Climb(600, Rules(seed=seed))
    for _ in range(4):
        climb.attempt(climb.base & (climb.kind < 8))
    scores = climb.base.copy()
    scores[[np.flatnonzero(~climb.base & (climb.splits == split))[seed] for split in ("train", "test")]] = True
    assert climb.attempt(scores).kept


def test_a_patch_that_does_harm_is_dropped_long_before_the_last_case_and_names_what_it_broke():
    climb = Climb(600)
    judged = [climb.attempt(climb.fixing(0) & (climb.kind < 6)) for _ in range(4)]
    assert all("regression" in one.reason and one.trials < 0.3 * (climb.splits != "sealed").sum() for one in judged)
    assert np.mean([one.test_gain.mean for one in judged]) == pytest.approx(-0.3, abs=0.15)
    assert all(one.test_gain.low < -0.3 < one.test_gain.high and one.test_gain.cases < one.trials for one in judged)
    broke = [case for one in judged for case in one.broke]
    assert broke and all(climb.splits[case] == "train" and climb.kind[case] >= 6 for case in broke)


def test_cases_that_patches_keep_changing_run_first():
    rng, volatility, everywhere = np.random.default_rng(0), Volatility(300, 1.0), np.ones(300, bool)
    touchy, failing = np.arange(300) % 5 == 0, np.arange(300) < 100
    for _ in range(10):
        volatility.record(touchy * (rng.random(300) < 0.7) * 1.0, everywhere, failing)
    order = informative_first(np.arange(300), volatility.weights(failing), rng)
    assert sorted(order) == list(range(300)) and touchy[order[:40]].mean() > 0.5 > 10 * touchy[order[-100:]].mean()


def test_patches_race_together_and_the_best_is_kept():
    climb = Climb(400)
    climb.apps |= {"none": App(climb.base), "small": App(climb.fixing(0)), "large": App(climb.fixing(1, 2, 3))}
    judged = climb.search.race(["none", "small", "large"])
    assert [(one.variant, one.kept) for one in judged] == [("none", False), ("large", True)]
    ran = [variant for variant, *_ in climb.asked if variant != "base"]
    assert set(ran[:60]) == {"none", "small", "large"} and ran.count("small") < ran.count("large") / 2
    assert len(set(climb.asked)) == len(climb.asked)


def test_with_no_sealed_case_patches_meet_the_test_cases_one_at_a_time_and_only_after_a_rise_on_train():
    climb = Climb(60, pinned_train=30)
    climb.apps |= {"even": App(climb.fixing(0) & (climb.kind < 9)), "good": App(climb.fixing(0))}
    assert [one.variant for one in climb.search.race(["even", "good"])] == ["even"]
    assert climb.search.gated == 0 and climb.search.opening() is None


def test_one_proposal_at_a_time_until_a_revert_and_an_end_when_patches_stop_paying():
    climb = Climb(rules=Rules(parallel=4))
    pace = climb.search.pace
    assert climb.attempt(climb.fixing(0)).kept and pace.at_once == 1
    for _ in range(9):
        climb.attempt(climb.fixing(0))
    assert (pace.at_once, pace.stopped_paying) == (4, None)
    assert climb.attempt(climb.fixing(0, 1)).kept
    for number in range(10):
        assert not pace.stopped_paying
        climb.attempt(climb.fixing(0, 1) | (climb.splits == "train") * (number % 2 == 1))
    assert "stopped paying" in pace.stopped_paying


@pytest.mark.parametrize(("rounds", "reverts"), [(None, 24), (100, 24), (24, 12), (10, 3), (4, 3)])
def test_a_short_climb_stalls_while_it_has_rounds_left(rounds, reverts):
    pace = Pace(8, rounds)
    for _ in range(reverts):
        assert not pace.stalled
        pace.reverted(fixed_nothing=False)
    assert pace.stalled


def opened(climb, used=None):
    moves = []
    while opening := climb.search.opening(used):
        moves.append(opening)
        climb.search.open(opening)
    return moves


def test_sealed_cases_open_when_train_has_no_failure_and_the_verdict_does_without_them():
    climb = Climb(300)
    scores = climb.fixing(0, 1, 2) | (climb.splits == "train")
    assert not opened(climb) and climb.attempt(scores).kept and climb.search.finished
    (move,) = opened(climb)
    assert (move.was, move.now, len(move.cases), climb.search.finished) == ("sealed", "train", 27, None)
    assert set(np.flatnonzero(climb.search.train_scores() < 1)) == {case for case in move.cases if not scores[case]}
    assert climb.search.verdict().merge
    assert not {case for _, case, _, fresh in climb.asked if fresh} & set(move.cases)


def test_enough_stay_sealed_and_no_case_that_a_verdict_has_used_is_opened():
    for size, left in (44, 22), (100, 40), (300, 100), (6000, 4311):
        climb = Climb(size)
        climb.attempt(np.ones(size, bool))
        opened(climb)
        assert len(climb.search.design.sealed) == left and not climb.search.design.joined
    climb, used = Climb(300), np.arange(300) % 7 > 0
    climb.attempt(np.ones(300, bool))
    moved = [case for move in opened(climb, used) if move.was == "sealed" for case in move.cases]
    assert moved and not used[moved].any()


def test_a_climb_with_few_train_failures_starts_with_some_of_the_test_cases():
    climb = Climb(80)
    asked, moves = len(climb.asked), opened(climb)
    assert {(move.was, move.now) for move in moves} == {("test", "train")} and len(climb.asked) == asked
    assert len(climb.search.design.test) >= 0.44 * 40 and len(climb.search.design.sealed) == 40


def test_a_continued_search_pays_for_every_result_that_the_test_cases_gave_before():
    whole, second = Climb(60, pinned_train=30), Climb(60, pinned_train=30)
    whole.attempt(whole.fixing(0))
    for _ in range(4):
        whole.attempt(whole.fixing(0) | (whole.splits == "train"))
    second.apps["earlier"] = App(second.fixing(0))
    second.search.go_on_from("earlier", whole.search.gates)
    assert whole.attempt(whole.fixing(0, 1)).kept and second.attempt(second.fixing(0, 1)).kept
    assert second.search.candidates == whole.search.candidates == 6 * 7 * 3**5 and second.search.gated == 1


def test_the_noise_estimate_learns_how_much_this_climb_breaks():
    gentle, rough = Climb(400), Climb(400)
    first = gentle.search.noise().detectable_gain
    assert gentle.attempt(gentle.fixing(0, 1)).kept and rough.attempt(rough.fixing(0, 1, 2, 3) & (rough.kind < 7)).kept
    assert gentle.search.noise().detectable_gain < first / 2 and rough.search.noise().detectable_gain > first


def random_climb(seed):
    climb, rng = Climb(80, Rules(repeats=1 + seed % 3, seed=seed), flaky=0.05 * (seed % 2)), np.random.default_rng(seed)
    judgements = []
    for _ in range(8):
        scores = climb.apps[climb.search.best].scores
        judgements.append(climb.attempt((scores | (rng.random(80) < 0.3)) & (rng.random(80) > 0.03)))
        read = {case for variant, case, *_ in climb.asked if variant == climb.search.best}
        known = climb.search.train_scores()
        assert set(np.flatnonzero(known < 1)) <= read
        assert (np.isnan(known) == (climb.splits != "train")).all()
    return climb, judgements, climb.search.verdict()


@pytest.mark.parametrize("seed", range(12))
def test_any_climb_keeps_its_promises_and_replays(seed):
    climb, judgements, verdict = random_climb(seed)
    assert len(set(climb.asked)) == len(climb.asked)
    for _, case, repeat, fresh in climb.asked:
        assert climb.splits[case] != ("train" if fresh else "sealed") and repeat < climb.rules.repeats
    assert 0 < sum(fresh for *_, fresh in climb.asked) <= climb.search.verdict_trials
    assert random_climb(seed)[1:] == (judgements, verdict)


def test_with_no_kept_patch_the_verdict_runs_nothing():
    climb = Climb()
    spent, verdict = len(climb.asked), climb.search.verdict()
    assert not verdict.merge and verdict.gain.low < verdict.gain.mean == 0 < verdict.gain.high
    assert len(climb.asked) == spent


def test_with_no_kept_patch_the_trials_that_the_baseline_lost_still_score_zero():
    climb = Climb(lost_kinds=(8, 9))
    searched = climb.splits != "sealed"
    score = climb.search.verdict().baseline
    assert score.cases == searched.sum()
    assert score.mean == pytest.approx((climb.base & (climb.kind < 8))[searched].mean())


def test_a_gain_on_only_the_cases_that_chose_it_is_not_credited():
    climb = Climb(44, pinned_train=20)
    scores = climb.base.copy()
    for case in 0, 1, 2, 3, 10:
        scores = scores.copy()
        scores[[case, case + 20]] = True
        assert climb.attempt(scores).kept
    verdict = climb.search.verdict()
    assert not verdict.merge and verdict.gain.mean < 0.5 * 5 / 24 and "taken off" in verdict.method


def test_a_spent_budget_leaves_the_incumbent_and_a_verdict():
    for more in range(0, 40, 5):
        climb = Climb()
        climb.attempt(climb.fixing(0, 1))
        climb.budget = len(climb.asked) + more - 10
        with pytest.raises(BudgetSpent):
            climb.attempt(climb.fixing(0, 1, 2))
        assert climb.search.best == "v1" and climb.search.verdict().merge


@pytest.mark.parametrize("lost_kinds", [range(10), (1, 2, 3), (1,), (8, 9)])
def test_a_patch_cannot_win_by_losing_cases(lost_kinds):
    climb = Climb()
    judgement = climb.attempt(climb.fixing(0), lost=np.isin(climb.kind, lost_kinds))
    assert not judgement.kept and "Lost cases" in judgement.reason


def test_a_patch_cannot_hide_behind_grader_errors():
    climb = Climb()
    judgement = climb.attempt(climb.fixing(0, 1), unscored=climb.base)
    verdict = climb.search.verdict()
    assert judgement.kept, "the grader's failures are not the patch's fault"
    assert not verdict.merge and "without a comparison" in verdict.summary and verdict.gain.low < 0


def test_must_pass_cases_run_first_and_must_hold():
    climb = Climb(must_pass=(0, 9, 19))
    judgement = climb.attempt(climb.fixing(1, 2, 3) & (np.arange(120) != 19))
    assert not judgement.kept and "must-pass" in judgement.reason and judgement.trials < 10
    assert climb.attempt(climb.fixing(1, 2, 3)).kept, "case 0 never passed, so no patch can break it"


@pytest.mark.parametrize(
    ("cost", "change", "kept"),
    [
        (0.0002, {"cost": 0.004}, True),
        (0.02, {"cost": 0.04}, True),
        (0.001, {"seconds": 4.0}, True),
        (0.0, {}, True),
        (np.nan, {}, True),
        (0.01, {"cost": 0.1}, False),
        (0.0, {"cost": 0.1}, False),
        (0.001, {"seconds": 30.0}, False),
    ],
)
def test_only_a_runaway_price_blocks_a_quality_fix(cost, change, kept):
    climb = Climb(cost=cost)
    judgement = climb.attempt(climb.fixing(0, 1, 2), **change)
    assert judgement.kept == kept == climb.search.verdict().merge
    assert kept or "guardrail" in judgement.reason


def test_a_stall_calls_for_triage_and_the_climb_goes_on():
    climb = Climb()
    search, stalls = climb.search, []
    for number in range(1, 11):
        climb.attempt(climb.base)
        if search.stalled:
            stalls.append(number)
            search.set_aside(np.flatnonzero(climb.kind == 0))
    assert stalls == [3, 9] and search.finished is None
    assert np.nanmean(search.train_scores()) == pytest.approx(climb.start.train)
    search.set_aside(np.flatnonzero(~climb.base))
    assert "app's fault" in search.finished


def test_a_climb_is_finished_when_nothing_fails():
    climb = Climb()
    climb.attempt(climb.fixing(0, 1, 2, 3))
    assert "Every train case passes" in climb.search.finished


def test_the_cost_story_on_fourteen_held_out_cases():
    climb = Climb(44, Rules("cost"), pinned_train=30, cost=0.046)
    for scores, cost, kept in [
        (climb.base, 0.046, False),
        (climb.base, 0.019, True),
        (climb.base, 0.010, True),
        (climb.base & (climb.kind < 8), 0.003, False),
        (climb.fixing(0, 1), 0.019, False),
        (climb.fixing(0, 1), 0.011, True),
    ]:
        assert climb.attempt(scores, cost=cost).kept == kept
    verdict = climb.search.verdict()
    assert verdict.cost_ratio.mean == pytest.approx(11 / 46) and verdict.gain.cases == 14
    assert "14 cases can" in verdict.method and "cannot rule out a loss" in verdict.method


@pytest.mark.parametrize(("size", "merge"), [(44, False), (120, False), (150, True)])
def test_no_loss_seen_proves_the_margin_only_on_enough_cases(size, merge):
    climb = Climb(size, Rules("cost"))
    assert climb.attempt(climb.base, cost=0.0005).kept
    verdict = climb.search.verdict()
    assert verdict.merge == merge
    assert {check.name: check.status for check in verdict.guardrails}["quality"] == ("pass" if merge else "warn")


def test_small_losses_cannot_add_up():
    climb = Climb(200, Rules("cost"), pinned_train=100)
    place = np.arange(200) % 100
    kept = [climb.attempt(climb.base & ~((climb.kind == 9) & (place < 30 * n)), cost=0.001 / 2**n).kept for n in (1, 2)]
    assert kept == [True, False]


def test_latency_needs_a_saving_beyond_jitter():
    climb = Climb(150, Rules("latency"))
    assert not climb.attempt(climb.base, seconds=0.97).kept
    assert climb.attempt(climb.base, seconds=0.008).kept
    assert not climb.attempt(climb.base, seconds=0.002).kept
    assert climb.search.verdict().merge


@pytest.mark.parametrize("cost", [0.0, np.nan])
def test_a_cost_goal_needs_a_price(cost):
    assert "zero or unknown" in Climb(rules=Rules("cost"), cost=cost).search.finished
