import numpy as np
import pytest

from evalclimb.stats.alarms.level import GATE_ALPHA, stand
from evalclimb.stats.alarms.metrics import judge_each, shares
from evalclimb.stats.alarms.regression import Conditions, Night, Tonight

SAME = Conditions(cases="c", grader="g", variant="v", setup="s", served_models=["m"])
CASES = np.arange(150)


def play(*nights):
    """Each night gives each metric's number of failing cases. `edited` names a metric whose grader is new."""
    scores, history, edits = {}, [], {}
    for number, night in enumerate(map(dict, nights)):
        accept = night.pop("accept", False)
        edits.update(dict.fromkeys([None, night.pop("edited")], number) if "edited" in night else {})
        values = {name: 1.0 * (failing <= CASES) for name, failing in night.items()}
        scores[str(number)] = values | {None: np.mean(list(values.values()), axis=0)}
        tonight = {
            name: Tonight(
                str(number),
                SAME,
                lambda run, name=name: scores[run][name],
                CASES,
                0.03,
                accept,
                lambda run, name=name: "same" if int(run) >= edits.get(name, 0) else "other_grader",
                metric=name,
                share=share,
            )
            for name, share in shares(list(night)).items()
        }
        history.append(Night.model_validate_json(judge_each(tonight, history).model_dump_json()))
    return history


def outcomes(*nights):
    return [(night.outcome, night.metric) for night in play(*nights)][1:]


LEVEL, TRADED = {"a": 40, "b": 10}, {"a": 10, "b": 40}


def test_a_fall_that_the_score_hides_alarms_once_by_name_and_taking_it_back_is_no_alarm():
    _, fall, still, back = play(LEVEL, TRADED, TRADED, LEVEL)
    assert fall.alarm and fall.low_metrics == ["b"] and fall.of(None).outcome == "steady"
    assert fall.summary.startswith("Regression in `b`: 20.0 points below") and fall.drop == pytest.approx(0.2)
    assert (still.outcome, still.alarm, back.outcome, back.low_metrics) == ("unresolved", False, "recovered", [])


def test_a_second_metric_alarms_while_the_first_is_still_low():
    night = play(LEVEL | {"c": 10}, TRADED | {"c": 10}, {"a": 0, "b": 40, "c": 40})[-1]
    assert (night.outcome, night.metric) == ("regression", "c") and "Also low: `b` (20.0" in night.summary


def test_when_the_score_falls_the_summary_names_the_metric_behind_it():
    night = play(LEVEL, {"a": 40, "b": 70})[-1]
    assert night.metric is None and night.summary.endswith("Also low: `b` (40.0 points below). No regression in `a`.")


def test_accepting_covers_every_metric_even_one_that_is_absent_that_night():
    assert outcomes(LEVEL, TRADED, TRADED | {"accept": True}, TRADED)[1:] == [("accepted", None), ("steady", None)]
    assert not play(LEVEL, {"a": 40, "accept": True}, TRADED)[-1].low


def test_a_night_without_a_metric_leaves_its_history_whole():
    assert play(LEVEL, {"a": 40}, TRADED)[-1].low_metrics == ["b"]


def test_a_new_or_edited_metric_starts_again_and_hides_no_fall_of_another():
    added = play(LEVEL, LEVEL | {"c": 140, "edited": "c"})[-1]
    assert not added.low and "A new history starts for `c`" in added.summary
    stricter = {"a": 120, "b": 10}
    assert outcomes(LEVEL, stricter | {"edited": "a"}, stricter) == [("edited", None), ("steady", None)]
    assert outcomes(LEVEL, {"a": 120, "b": 40, "edited": "a"}) == [("regression", "b")]


def test_a_gain_alone_becomes_that_metrics_level():
    assert play(LEVEL, {"a": 0, "b": 10}, LEVEL)[-1].low_metrics == ["a"]


@pytest.mark.parametrize("count", [0, 1, 5, 50])
def test_the_shares_add_up_to_one_level(count):
    assert sum(shares([str(n) for n in range(count)]).values()) == pytest.approx(1)


def test_evidence_that_is_enough_for_one_metric_is_not_for_one_of_many():
    fall, others = {"a": 22}, {f"m{n}": 10 for n in range(20)}
    assert play({"a": 8}, fall)[-1].low_metrics == ["a"]
    assert not play({"a": 8} | others, fall | others)[-1].low


def test_a_gate_on_few_passes_fails_for_a_large_fall_and_not_for_one_case():
    def fell(level, now, cases):
        level, now = (1.0 * (np.arange(cases) < passing) for passing in (level, now))
        return stand(level, now, np.arange(cases), 0.03, GATE_ALPHA, True, share=0.05, is_metric=True).fell

    assert [fell(3, 2, 30), fell(4, 0, 4), fell(7, 0, 30), fell(7, 5, 30)] == [False, True, True, False]
    assert [fell(1, 0, 1), fell(2, 1, 2), fell(2, 0, 2), fell(3, 1, 3)] == [False, False, True, True]
