"""Climbing one metric while others are held: the race, the verdict, and the warnings before them."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.holds import further_candidates
from evalclimb.climb.search.search import Search
from evalclimb.climb.search.trial_source import Outcomes
from evalclimb.climb.search.verdict import decide
from evalclimb.climb.targets import after_verdict, power_to_hold, too_few_to_hold, with_targets
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Case
from evalclimb.core.settings.climb import ClimbSettings
from evalclimb.stats.tries import FIRST_TRY
from evalclimb.tasks.offline.apply import why_not_applied

with pytest.MonkeyPatch.context() as patch:  # The checkout's `tasks` and `storage` must not stay importable.
    patch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.verdicts.holds import KINDS, MARGIN, Held

RULES = Rules(repeats=1, metric="right", hold=("safe",))


class Apps:
    """50 train cases, 50 test cases and then sealed ones. The baseline is `right` on two cases in ten, and `safe`."""

    def __init__(self, sealed=100, rules=RULES, must_pass=(), test=50, safe=1.0):
        self.n = np.arange(50 + test + sealed)
        self.splits = ["train"] * 50 + ["test"] * test + ["sealed"] * sealed
        self.cases = [Case(id=str(n), input=str(n), must_pass=n in must_pass) for n in self.n]
        self.apps, self.asked, self.rules = {}, [], rules
        self.add("base", 2, safe=safe)
        self.search = Search(self.source, "base", self.cases, self.splits, rules)

    def add(self, name, right, unsafe=(), safe=1.0, cost=1.0):
        right = (self.n % 10 < right) * 1.0 if isinstance(right, int) else right
        self.apps[name] = right, np.where(np.isin(self.n, unsafe), 0.0, safe), cost
        return name

    def source(self, orders, fresh=False):
        self.asked += [(order.variant, case, fresh) for order in orders for case in order.cases]
        return [self.run(order) for order in orders]

    def run(self, order):
        right, safe, cost = self.apps[order.variant]
        right, safe, cost = right[order.cases], safe[order.cases], np.full(len(order.cases), cost)
        score = np.nanmean([right, safe], axis=0)
        return Outcomes(score, cost < 0, cost / 1000, cost, {"right": right, "safe": safe}).on(self.rules.metric)

    def attempt(self, *app, **more):
        if not self.asked:
            self.search.start()
        return self.search.attempt(self.add(*app, **more))

    def verdict(self, *app, **more):
        return decide(self.search.design, self.source, "base", self.add("new", *app, **more))


def test_a_patch_that_raises_the_target_and_breaks_a_hold_is_reverted_early_and_by_name():
    apps = Apps()
    judged = apps.attempt("reckless", 9, unsafe=apps.n[apps.n % 10 > 1])
    assert not judged.kept and "held metric: `safe`" in judged.reason and judged.trials < 60
    assert judged.held["safe"].mean < -0.3 and set(judged.broke) >= set(judged.fixed) and max(judged.broke) < 50
    free = Apps(rules=replace(RULES, hold=()))
    assert free.attempt("reckless", 9, unsafe=free.n[free.n % 10 > 1]).kept


def test_small_losses_cannot_add_up():
    apps = Apps()
    lost = [1, 51, 2, 52, 3, 53]
    judged = [apps.attempt(f"v{n}", 2 + n, unsafe=lost[: 2 * n]) for n in (1, 2, 3)]
    assert [one.kept for one in judged] == [True, True, False] and "`safe`" in judged[2].reason
    assert [one.held["safe"].mean for one in judged] == pytest.approx([-0.02, -0.04, -0.06])
    assert apps.attempt("v4", 6, unsafe=lost[:5]).kept  # At the margin exactly.


def test_a_gain_in_the_score_alone_is_no_gain_in_the_target():
    assert not Apps(safe=0.5).attempt("safer", 2, safe=1.0).kept
    assert Apps(safe=0.5, rules=Rules(repeats=1)).attempt("safer", 2, safe=1.0).kept


def test_a_metric_that_a_patch_makes_vanish_is_not_held():
    apps = Apps()
    gone = np.where(apps.n % 2, np.nan, 1.0)
    assert "`safe`" in apps.attempt("silent", 9, safe=gone).reason
    assert apps.verdict(9, safe=gone).metrics["safe"].hold == "unproved"


def test_a_target_that_applies_to_some_cases_only_is_judged_on_those():
    apps = Apps(sealed=200)
    apps.add("base", np.where(apps.n % 2, np.nan, 0.0))
    assert apps.attempt("new", np.where(apps.n % 2, np.nan, 1.0)).kept
    verdict = apps.search.verdict()
    assert verdict.merge and verdict.gain.mean == 1 and 2 * verdict.gain.cases < 1.3 * verdict.score.gain.cases
    assert {check.status for check in verdict.guardrails} == {"pass"}


def test_a_must_pass_case_may_not_get_worse_on_a_held_metric():
    assert "must-pass" in Apps(must_pass=[5]).attempt("new", 9, unsafe=[5]).reason


def test_a_saving_must_keep_the_holds_too():
    apps = Apps(rules=replace(RULES, goal="cost"))
    assert "`safe`" in apps.attempt("cheap", 2, unsafe=range(60, 70), cost=0.5).reason
    assert apps.attempt("sound", 2, cost=0.6).kept and apps.search.verdict().merge
    assert apps.verdict(2, unsafe=range(100, 120), cost=0.5).metrics["safe"].hold == "broken"


def test_the_hold_is_checked_on_opened_cases_too():
    apps = Apps(sealed=300)
    assert apps.attempt("first", np.where(apps.n < 100, 1.0, 0.0)).kept
    opened = []
    while opening := apps.search.opening():
        apps.search.open(opening)
        opened += opening.cases
    judged = apps.attempt("second", 10, unsafe=opened)
    assert opened and not judged.kept and "`safe`" in judged.reason


def test_with_no_sealed_case_a_broken_hold_costs_no_look_at_the_test_cases():
    apps = Apps(sealed=0)
    assert "`safe`" in apps.attempt("new", 9, unsafe=[1, 2, 3]).reason and apps.search.gated == 0
    assert "`safe`" in apps.attempt("other", 9, unsafe=range(50, 60)).reason and apps.attempt("good", 9).kept
    assert apps.search.candidates == 2 * 3 * 27  # One more reason than the eight that share a third of the level.
    assert further_candidates(["other", "kept", "other"], 0) == 1


def test_a_merge_needs_the_target_and_each_hold():
    verdict = Apps().verdict(8)
    assert (
        verdict.merge and verdict.summary.startswith("Merge: `right` rose by 60.0") and "`safe` held" in verdict.summary
    )
    right, safe = verdict.metrics.values()
    assert (right.role, right.gain, safe.role, safe.hold) == ("target", verdict.gain, "held", "held")
    assert (verdict.score.role, verdict.score.gain.mean, safe.final.mean) == ("other", pytest.approx(0.3), 1)
    assert not Apps().verdict(2).merge


def test_a_broken_hold_is_told_from_an_unproved_one():
    broken = Apps().verdict(8, unsafe=range(100, 120))
    assert (
        not broken.merge and "the hold on `safe` is broken" in broken.summary and "hold safe" in why_not_applied(broken)
    )
    few = Apps(sealed=50).verdict(8)
    assert not few.merge and "`right` rose" in few.summary and "unproved, not broken" in few.summary
    assert why_not_applied(few) is None and "fail" not in [check.status for check in few.guardrails]
    doubtful = Apps(sealed=50).verdict(8, unsafe=range(100, 104))
    assert doubtful.metrics["safe"].hold == "unproved" and "fell by more than the margin" in why_not_applied(doubtful)


def test_the_verdict_does_not_stop_for_the_target_while_a_hold_is_open():
    free, held = (Apps(sealed=800, rules=replace(RULES, hold=hold)).verdict(8) for hold in ((), ("safe",)))
    assert free.merge and held.merge and free.gain.cases == 100 < held.gain.cases < 800


def test_a_noisy_held_metric_gets_its_repeats_though_the_target_needs_none():
    apps = Apps(rules=replace(RULES, repeats=3))
    apps.add("new", 8)
    for rerun, repeats in (0.0, "1 repeat."), (0.1, "3 repeats."):
        verdict = decide(apps.search.design, apps.source, "base", "new", rerun=0.0, held_reruns={"safe": rerun})
        assert verdict.merge and f"with {repeats}" in verdict.method


@pytest.mark.parametrize("sealed", [73, 74])
def test_the_warning_before_spending_agrees_with_the_verdict(sealed):
    apps = Apps(sealed=sealed)
    warning = too_few_to_hold(apps.search.design)
    assert apps.verdict(8).merge == (warning is None) == (sealed == 74)
    assert warning is None or ("about 74 held-out cases" in warning.message and "of 0.051" in warning.message)


def test_a_held_metric_that_varies_needs_more_cases():
    apps = Apps()
    design = Design(apps.cases, apps.splits, RULES)
    steady, varied = (np.where(apps.n < 100, values, np.nan)[:, None] for values in (1.0, apps.n % 5 > 0))
    assert [power_to_hold(design, FIRST_TRY, "safe", one).status for one in (steady, varied)] == ["pass", "warn"]


def test_names_are_checked_against_the_grader():
    def rules(open_metrics=False, names=("right", "safe"), **settings):
        grader = SimpleNamespace(metric_names=names, open_metrics=open_metrics)
        made = with_targets(Rules(), ClimbSettings(**settings), grader)
        return made.metric, made.hold

    assert rules(metric="score", hold="safe") == (None, ("safe",))
    assert rules(metric="right", hold=["score", "safe", "safe"]) == ("right", (None, "safe"))
    assert rules(names=("score", "safe"), metric="score") == ("score", ())
    assert rules(True, hold=["later"]) == (None, ("later",))
    with pytest.raises(BadInput, match=r"`hillclimb\.hold` names `save`.*Did you mean `safe`"):
        rules(hold=["save"])
    with pytest.raises(BadInput, match="Take it out of `hold`"):
        rules(metric="safe", hold=["safe"])
    assert not {"metric", "hold"} & ClimbSettings().model_dump().keys()  # Runs and caches go by this dump.


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_variant_at_the_margin_of_a_held_metric_is_rarely_merged(kind):
    assert sum(Held(kind, 300, 1, MARGIN, seed).verdict().merge for seed in range(80)) <= 4
    assert sum(Held(kind, 300, 4, MARGIN, seed).verdict().merge for seed in range(20)) <= 1
    assert sum(Held(kind, 2000, 1, 0.0, seed).verdict().merge for seed in range(5)) >= 4


def test_the_forecasts_say_what_they_assume_and_a_proof_ends_the_warning():
    search = Apps().search
    assert search.noise().advice.startswith("On `right`: With")
    warning = power_to_hold(search.design, FIRST_TRY, "safe", np.array([[0.0, 0.0], [1.0, 1.0]] * 50))
    assert warning.status == "warn" and "both ways" in warning.message and "enough as they are" in warning.message
    for hold, left in ("held", []), ("unproved", [warning]):
        verdict = SimpleNamespace(metrics={"safe": SimpleNamespace(hold=hold)}, score=None)
        assert after_verdict([warning], verdict) == left
