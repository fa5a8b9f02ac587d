import json

import pytest

from evalclimb.climb.ladder import weakest_first
from evalclimb.core.errors import GraderFailed
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.graders.validation.checks import Compared, Pair, consistency_check, failed_probes, labels_check
from evalclimb.graders.validation.probes import count_probes, plan_probes, probes_check
from support.grading import cases_of, grade, grader_for

RUBRIC = {"type": "rubric", "claims": ["The answer is right."]}


def probed(settings, *expected, score=None, passes_real_answers=False):
    cases = cases_of(*expected)
    grader = grader_for(settings, cases)
    probes = plan_probes(grader, cases)
    grades = [score(probe) if score else grade(probe.grader, probe.case, probe.answer) for probe in probes]
    return probes_check(grader, count_probes(probes, grades), passes_real_answers)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("exact", ["oak", "", "I don't know.", {"a": 1}]),
        ("label", ["yes", "no", "other", "I don't know", "A"]),
        ({"type": "label", "field": "a.b"}, ["x", {"a": {"b": "y"}}]),
        ("number", [0, "1,700", "50%"]),
        ({"type": "number", "after": "A:"}, ["3", "1 + 2\nA: 3"]),
        ("contains", ["Paris", ["a b", "30"]]),
        ("tool_call", ["pdf", "none", {"name": "search", "input": {"q": 1}}]),
        (["label", {"type": "json_schema", "schema": {"type": "object"}}], ["x", "y"]),
    ],
)
def test_a_sound_code_grader_passes_the_probes(settings, expected):
    assert probed(settings, *expected).status == "pass"


@pytest.mark.parametrize(
    ("settings", "expected", "message"),
    [
        ("contains", ["no", "yes"], 'passes 1 of 2 "I don\'t know" answers'),
        ({"type": "regex", "pattern": ".*"}, [None], "passes 1 of 1 empty answer"),
        ({"type": "contains", "never": "refund"}, ["no refund"], "fails 1 of 1 expected answer"),
    ],
)
def test_a_lax_or_impossible_grader_fails_them(settings, expected, message):
    check = probed(settings, *expected)
    assert (check.status, message in check.message) == ("fail", True)


def test_probing_a_judge():
    def status(score, **options):
        return probed(RUBRIC, *"abcdefgh", score=score, **options).status

    assert status(lambda probe: Grade(probe.kind == "expected")) == "pass"
    assert status(lambda probe: Grade(1 if probe.kind == "expected" else 0.5)) == "warn"
    assert status(lambda probe: Grade(1)) == status(lambda probe: Grade(0)) == status(lambda probe: "garbled") == "fail"
    assert status(lambda probe: Grade(0), passes_real_answers=True) == "warn"


def compared(first, second):
    cases = cases_of(*first)
    grades = ([Grade(int(x)) if x != "?" else "garbled" for x in side] for side in (first, second))
    return Compared(
        grader_for(RUBRIC, cases), [Pair(c, Answer(""), a, b) for c, a, b in zip(cases, *grades, strict=True)]
    )


@pytest.mark.parametrize(
    ("user", "grader", "status"),
    [
        ("1111100000", "1111100000", "pass"),
        ("11100", "11101", "warn"),
        ("11111", "11111", "warn"),
        ("1111100000", "111110000?", "warn"),
        ("1111100000", "1111011000", "fail"),
        ("1" * 18 + "00", "1" * 20, "fail"),
        ("1111100000", "111??000??", "fail"),
    ],
)
def test_agreement_with_labels(user, grader, status):
    assert labels_check(compared(user, grader), 0).status == status


@pytest.mark.parametrize(
    ("again", "status"), [("11100", "pass"), ("11101", "warn"), ("01101", "fail"), ("?????", "fail")]
)
def test_consistency(again, status):
    assert consistency_check(compared("11100", again)).status == status


def test_a_ladder_orders_claude_models_itself_and_trusts_the_user_with_others():
    models = ["claude-haiku-4-5-20251001", "claude-sonnet-5", "claude-sonnet-5-5", "claude-opus-4-8"]
    assert weakest_first(models[::-1]) == models
    assert weakest_first(["local:b", *models[::-1]]) == ["local:b", *models[::-1]]


def end_state(files):
    return json.loads(files["reported-state.json"])["paid"]


def parsed(output):
    return json.loads(output)["paid"]


@pytest.mark.parametrize(
    ("function", "has_user", "status", "words"),
    [
        (end_state, True, "pass", "Skipped 3 probes"),
        (end_state, False, "fail", "end_state` raised KeyError)"),
        (parsed, True, "fail", "parsed` raised JSONDecodeError)"),
    ],
)
def test_a_crash_on_a_probe_is_named_unless_it_needs_a_conversation(function, has_user, status, words):
    def graded(probe):
        with pytest.raises(GraderFailed) as failure:
            grade(probe.grader, probe.case, probe.answer)
        return str(failure.value)

    cases = [Case(id="c", input={"scenario": "You pay."})]
    grader = grader_for({"paid": function}, cases)
    probes = plan_probes(grader, cases, has_user)
    grades = list(map(graded, probes))
    check = probes_check(grader, count_probes(probes, grades), False)
    assert check.status == status and words in check.message
    assert len(failed_probes(probes, grades)) == (3 if status == "fail" else 0)
