import pytest

from evalclimb.core.records import Answer
from evalclimb.graders.validation.suggest import beside_assertions, suggest_grader
from support.grading import cases_of, grade, grader_for

AFTER = {"type": "exact", "ignore_case": True}


@pytest.mark.parametrize(
    ("expected", "answer", "grader"),
    [
        (["] ]", "} ) ] > ) ] }"], "We pop twice. So the answer is ] ].", AFTER | {"after": "the answer is"}),
        (["Paris", "Rome"], "Not Lyon.\n**Answer:** Paris", AFTER | {"after": "answer:"}),
        (["Paris", "Rome"], "<think>The answer is not Lyon, I think.</think>Paris", AFTER),
        (["(A)", "(B)"] * 2, "(B) is wrong. So the answer is (A).", {"type": "label"}),
        ([r"8\sqrt{3}", "4", "(0, 4)"], r"\boxed{\sqrt{192}}", {"type": "math"}),
        (["(2.25)", "1 234,5", "3 €"], "-2.25", {"type": "number"}),
        (["7:00", "8:30"], "7:00", AFTER),
        ([{"any_of": ["1", "2"]}, "3"], "2", {"type": "number"}),
        (
            ["pdf", "none"],
            Answer("", tool_calls=({"name": "Skill", "input": {"skill": "pdf"}},)),
            {"type": "tool_call"},
        ),
        ([[], [{"name": "find", "input": {"order": 7}}]], "No need.", {"type": "tool_call"}),
        ([[{"name": "find"}], []], Answer("", tool_calls=({"name": "find", "input": {}},)), {"type": "tool_call"}),
    ],
)
def test_the_suggested_grader_passes_the_right_answer_that_it_was_shown(expected, answer, grader):
    cases, answer = cases_of(*expected), Answer(answer) if isinstance(answer, str) else answer
    assert suggest_grader(cases, [answer]).grader == grader
    assert grade(grader_for(grader, cases), cases[0], answer).score == 1


def test_imported_tests_get_no_laxer_grader():
    assert suggest_grader(cases_of(*"abab"), strict=True).grader == {"type": "exact"}
    assert suggest_grader(cases_of({"claims": ["It is kind."]}), strict=True).grader["require_all"]


def test_assertions_with_claims_get_both_graders():
    expected = [{"assert": [{"type": "exact", "expected": "a"}], "claims": ["It is kind."]}, {"claims": ["It is."]}]
    section = beside_assertions(suggest_grader(cases_of(*expected)).grader, expected)
    assert [part["type"] for part in section] == ["assertions", "rubric"]
    assert grade(grader_for(section, cases_of(*expected)), cases_of(*expected)[0], "b").score == 0


def test_the_one_long_answer_among_labels_is_named():
    found = suggest_grader(cases_of(*["billing", "legal"] * 10, "Send it on to whoever deals with lost cards."))
    assert found.grader["type"] == "rubric" and "Only `c20` has a long answer. `label` fits the rest." in found.why
