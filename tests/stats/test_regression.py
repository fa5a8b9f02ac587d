import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from evalclimb.core.privacy import QuotableCases, scrub
from evalclimb.core.records import Case
from evalclimb.stats.alarms.drop import drop
from evalclimb.stats.alarms.regression import Tonight, judge

sim = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "nightly.py"))
WORLDS = {world.name: world for world in sim["WORLDS"]}


def grading(graded, tonight, run):
    """As for a judge, whose earlier nights cannot be graded again."""
    return (
        "same"
        if graded[run] == graded[tonight]
        else "old_rules"
        if graded[run][0] == graded[tonight][0]
        else "other_grader"
    )


def play(*nights, cases=150):
    """Each night is the number of failing cases, or that with changes to the night's conditions."""
    scores, finished, graded, history = {}, {}, {}, []
    for number, night in enumerate(nights):
        failing, changes = night if isinstance(night, tuple) else (night, {})
        own = {"accept": changes.pop("accept", False)}
        graded[str(number)] = changes.get("grader"), changes.get("rules")
        own["grading"] = partial(grading, graded, str(number))
        own["finished"], finished[str(number)] = (
            finished.__getitem__,
            1.0 * (np.arange(cases) >= changes.pop("lost", 0)),
        )
        scores[str(number)] = (np.arange(cases) >= failing).astype(float)
        conditions = sim["SAME"].model_copy(update=changes)
        history.append(
            judge(Tonight(str(number), conditions, scores.__getitem__, np.arange(cases), 0.03, **own), history)
        )
    return [night.outcome for night in history]


@pytest.mark.parametrize("name", ["mostly steady", "every case noisy"])
def test_at_most_one_false_alarm_in_100_nights(name):
    assert sim["false_alarms"](WORLDS[name], 25, 31, np.random.default_rng(0)) <= 0.01


@pytest.mark.parametrize("name", ["deterministic", "mostly steady", "every case noisy"])
@pytest.mark.parametrize("history", [1, 4])
def test_a_15_point_drop_is_caught_the_first_night(name, history):
    assert sim["caught"](WORLDS[name], 100, history, np.random.default_rng(1)) >= 0.9


def test_slow_drift_is_caught_although_no_night_stands_out():
    rng = np.random.default_rng(2)
    assert sim["drift"](WORLDS["every case noisy"], 5, rng) < 0.06
    outcomes = play(*[20 + night // 4 for night in range(60)])
    assert "regression" not in outcomes and outcomes.count("drift") == 1 and outcomes[-1] == "unresolved"


def test_a_lasting_regression_neither_goes_quiet_nor_alarms_again():
    assert play(20, 20, *[40] * 40)[2:] == ["regression"] + ["unresolved"] * 39


def test_a_second_fall_alarms_and_half_a_fix_does_not_recover():
    assert play(20, 40, 40, 70, 40, 20)[1:] == ["regression", "unresolved", "regression", "unresolved", "recovered"]


def test_a_flip_or_two_is_no_alarm_even_when_certain():
    assert set(play(*[20] * 14, 23)[1:]) == {"steady"}


def test_a_gain_becomes_the_level_to_hold():
    assert play(*[60] * 10, 20, 60)[-2:] == ["improved", "regression"]


def test_accepting_and_a_new_grader():
    assert play(20, 50, (50, {"accept": True}), 50)[1:] == ["regression", "accepted", "steady"]
    assert play(20, (90, {"grader": "new"}), (90, {"grader": "new"}))[1:] == ["edited", "steady"]


def test_a_fall_across_new_grading_rules_alarms_only_if_the_rules_cannot_explain_it():
    def new(failing, **more):
        return failing, {"rules": 2, **more}

    assert play(20, 20, new(50), new(50), new(80))[2:] == ["edited", "steady", "regression"]
    assert play(20, 20, new(20), new(50))[2:] == ["steady", "regression"]
    crashing = [new(50, lost=30), new(50, lost=30), new(20)]
    assert play(20, 20, *crashing)[2:] == ["regression", "unresolved", "recovered"]
    unmended = [new(75), new(75), new(110), new(20), new(20)]
    assert play(20, 50, *unmended)[2:] == ["unresolved", "unresolved", "regression", "recovered", "steady"]


def test_a_model_that_the_user_chose_is_an_edit_of_the_app():
    assert play(20, (50, {"served_models": ["n"]}))[1] == "model_changed"
    assert play(20, (50, {"served_models": ["n"], "setup": "n", "variant": "w"}))[1] == "regression"


def test_cases_of_one_group_count_once():
    before, after = np.ones((1, 100)), (np.arange(100) >= 20).astype(float)[None]
    assert drop(before, after, np.arange(100), 0.03).p_value < 0.001
    assert drop(before, after, np.arange(100) // 10, 0.03).p_value > 0.1


def test_the_p_value_is_honest_when_failures_are_rare():
    rng = np.random.default_rng(3)
    passing = rng.beta(0.9, 0.03, 120)
    runs = (rng.random((1500, 15, 120)) < passing).astype(float)
    p_values = np.array([drop(nights[:-1], nights[-1:], np.arange(120), 0).p_value for nights in runs])
    assert 0.01 < (p_values < 0.05).mean() <= 0.05 and (p_values < 0.005).mean() <= 0.005


def test_scrubbing_takes_out_secrets_and_cases_however_they_are_quoted():
    case = Case(
        id="a", input=[{"role": "user", "content": 'my teal kettle hums\nit says "boil the ocean"'}], expected="kitchen"
    )
    text = f"KeyError({case.input!r}) kitchen sk-ant-0123456789"
    clean = scrub(text, [case], {"ANTHROPIC_API_KEY": "sk-ant-0123456789", "HOME": "KeyError([{'role'"}, ())
    assert (
        not any(word in clean for word in ("kettle", "ocean", "sk-ant")) and "KeyError" in clean and "kitchen" in clean
    )
    assert QuotableCases([Case(input="where is my blue parcel"), case]).suspects(text) == [case]
