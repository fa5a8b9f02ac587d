import json
import sys

import pytest
from pydantic import ValidationError

from evalclimb.core.errors import BadInput, GraderFailed
from evalclimb.core.records import Answer, Grade, Trial
from evalclimb.graders import Function, Label
from evalclimb.graders.validation.suggest import suggest_grader
from evalclimb.stats.metrics import metric_names, on_metric
from support.grading import Judge, cases_of, grade, grade_of, grader_for

RECEIPT = {"shop": "Acme", "total": 9.5, "paid": True}
TICKETS = cases_of({"queue": "billing"}, {"queue": "bugs"})
QUEUE = {"name": "queue", "type": "label", "field": "queue", "weight": 3}
CLAIMS = ["The reply states the refund deadline.", "The reply does not blame the customer."]


def judge(*holds):
    return Judge({f"claim_{n}": {"reason": f"why {n} (see)", "holds": one} for n, one in enumerate(holds, 1)})


def trial(found):
    return Trial("t", "g", "c", "v", 0, False, "ok", None, None, None, 0, 0, 0, 0, None, None).with_grade(found)


def test_named_graders_score_their_weighted_mean_and_a_zero_skips_no_judge():
    grader = grader_for([QUEUE, {"name": "kind", "type": "rubric", "claims": "It is kind."}], TICKETS)
    found = grade(grader, TICKETS[0], '{"queue": "bugs"}', judge(True))
    assert (found.score, found.metrics, grader.metric_names) == (0.25, {"queue": 0, "kind": 1}, ("queue", "kind"))
    assert found.reason == "queue: Expected `billing`, got `bugs`." and "Holds" in found.reasons["kind"]
    assert grade(grader, TICKETS[1], '{"queue": "bugs"}', judge(False)).score == 0.75
    assert grader.passes(1) and not grader.passes(0.75)


def test_graders_with_no_name_keep_their_score_and_fingerprint():
    """The fingerprints are those that the code gave before there were metrics."""
    listed = [{"type": "label", "field": "queue"}, {"type": "rubric", "claims": CLAIMS}]
    grader, before = grader_for(listed, TICKETS), ["d4169e5199d24070", "09ea936dd4fdb599", "26dfff33c174fa12"]
    assert [grader.fingerprint, *(part.fingerprint for part in grader.parts)] == before
    found = grade(grader, TICKETS[1], '{"queue": "bugs"}', judge(True, False))
    assert (found.score, found.metrics) == (0.5, {})


def test_names_and_weights_are_no_part_of_a_single_graders_fingerprint():
    plain = grader_for({"type": "rubric", "claims": CLAIMS}, TICKETS)
    named = {"name": "a", "type": "rubric", "claims": dict(zip("xy", CLAIMS, strict=True)), "weights": {"x": 2}}
    graders = [grader_for([QUEUE, one], TICKETS) for one in (named, named | {"weight": 2}, named | {"name": "b"})]
    assert {grader.parts[1].fingerprint for grader in graders} == {plain.fingerprint}
    assert len({grader.fingerprint for grader in graders}) == 3
    assert len({grader.metric_fingerprint("queue") for grader in graders}) == 1


def test_a_graders_failure_leaves_no_score_and_names_its_metric():
    grader = grader_for([QUEUE, {"name": "kind", "type": "rubric", "claims": "It is kind.", "weight": 0}], TICKETS)
    with pytest.raises(GraderFailed, match=r"no verdict.*\(metric `kind`\)"):
        grade(grader, TICKETS[0], '{"queue": "billing"}', Judge("garbled"))


def test_a_grader_with_nothing_to_check_earns_nothing():
    cases = cases_of({"assert": [{"type": "exact", "expected": "a"}]}, {"claims": ["It is kind."]})
    grader = grader_for([{"name": "checks", "type": "assertions"}, {"type": "rubric"}], cases)
    found = [grade(grader, case, "b", judge(True)) for case in cases]
    assert [(one.score, one.metrics) for one in found] == [(0, {"checks": 0}), (1, {"rubric": 1})]
    assert [one.score for one in on_metric(map(trial, found), "rubric")] == [1]
    assert [list(grader.metrics_for(case)) for case in cases] == [["checks"], ["rubric"]]


def short(output):
    return len(output) < 5


@pytest.mark.parametrize(
    ("given", "score"),
    [
        ({"right": "exact", "short": short}, 0.5),
        ({"right": Label(weight=3), "short": short}, 0.75),
        ({"right": {"type": "exact"}, "short": Function(short, weight=3)}, 0.25),
        ([Label(name="right"), short], 0.5),
        ([Label(name="right"), {"name": "short", "function": lambda: False, "weight": 0}], 1),
    ],
)
def test_python_gives_graders_in_a_list_or_by_name(given, score):
    found = grade_of(given, "billing", "billing")
    assert (found.score, found.metrics) == (score, {"right": 1, "short": 0})


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ([QUEUE, QUEUE], "Graders 1 and 2 of the list are both named `queue`"),
        ([QUEUE | {"name": "score"}], "name of the overall score"),
        ([QUEUE | {"name": " "}], "is blank"),
        ([QUEUE | {"name": "a.b"}], "has a dot"),
        ({"a=b": short}, "has the sign '='"),
        ([QUEUE | {"weight": -1}], "greater than or equal to 0"),
        ([QUEUE | {"weight": float("nan")}], "finite"),
        ([QUEUE | {"weight": 0}], "Every grader has `weight: 0`"),
        ([{"type": "exact", "weight": 2}, "fields"], "none has a `name`"),
        ({"type": "fields", "weights": {"queu": 2}}, "Did you mean `queue`"),
        ({"type": "fields", "weights": {"queue": 0}}, "are all 0"),
        ({"type": "fields", "fields": ["queue", "team"]}, "`team`, which no case"),
        ([{"type": "rubric", "claims": {"kind": "It is kind."}}, "exact"], "Give each grader a `name`"),
        ({"type": "rubric", "claims": {"The reply says": "thanks"}}, "put the claim in quotes"),
        ({"type": "rubric", "claims": {"a": "It is."}, "weights": {"a": 2}, "require_all": True}, "no effect"),
        ({"typ": "exact"}, "needs a `type`"),
        ({"a": Label(name="b"), "c": short}, "two names"),
    ],
)
def test_bad_names_and_weights_are_refused(given, advice):
    with pytest.raises((BadInput, ValidationError), match=advice):
        grader_for(given, TICKETS)


@pytest.mark.parametrize(
    ("value", "score"),
    [
        ({"a": True, "b": 0.5, "c": None}, 0.75),
        ({"a": (1, "fine"), "b": {"score": 0.5, "reason": "half"}, "reason": "So."}, 0.75),
        ({"score": 0.1, "metrics": {"a": 1, "b": 0.5}}, 0.1),
        (Grade(0.2, metrics={"a": 1, "b": 0.5}), 0.2),
    ],
)
def test_a_function_gives_named_scores(value, score):
    found = grade_of(lambda: value, "a", "a")
    assert (found.score, found.metrics) == (score, {"a": 1, "b": 0.5})
    weighed = grade_of(Function(lambda: value, name="own", weights={"b": 4}), "a", "a")
    assert weighed.metrics == {"own": 0.6, "own.a": 1, "own.b": 0.5}


@pytest.mark.parametrize("value", [{"a": 1, "b": float("nan")}, {"a": 1, "b": 7}, {"b": None}, {"a": 1}, {"b": "yes"}])
def test_a_bad_or_missing_named_score_is_the_graders_failure(value):
    with pytest.raises(GraderFailed):
        grade_of(Function(lambda: value, weights={"b": 2}), "a", "a")


def test_a_program_that_gives_a_bare_zero_scores_zero_on_its_own_metrics():
    lone, listed = (trial(grade_of(given, "a", "a")) for given in (lambda: 0, {"own": lambda: 0, "same": "exact"}))
    assert [lone.counted_for("a"), listed.counted_for("own.a"), listed.counted_for("same.a")] == [0, 0, None]
    assert trial(grade_of("exact", "a", "b")).counted_for("a") is None


@pytest.mark.parametrize(
    ("printed", "code", "score", "a"),
    [({"metrics": {"a": 0, "b": 1}}, 0, 0.5, 0), ({"a": 0}, 0, 1, None), ({"a": 7}, 0, 1, None), ({"a": 1}, 1, 0, 0)],
)
def test_a_command_gives_named_scores(tmp_path, printed, code, score, a):
    command = [sys.executable, "-S", "-c", f"print({json.dumps(printed)!r}); raise SystemExit({code})"]
    found = grade(grader_for({"type": "command", "command": command}, TICKETS, tmp_path), TICKETS[0], "x")
    assert (found.score, trial(found).counted_for("a")) == (score, a)


def test_weights_make_a_commands_bare_names_metrics_so_its_grades_without_them_are_apart(tmp_path):
    plain = {"type": "command", "command": [sys.executable, "-S", "-c", """print('{"a": 0, "b": 1}')"""]}
    graders = [
        grader_for(plain | more, TICKETS, tmp_path) for more in ({}, {"weights": {"b": 3}}, {"weights": {"a": 2}})
    ]
    assert grade(graders[1], TICKETS[0], "x").score == 0.75
    none, some, others = (grader.parts[0].fingerprint for grader in graders)
    assert none != some == others


def test_two_fields_of_three_score_two_thirds_and_exact_still_scores_nothing():
    output = 'Here:\n```json\n{"shop": "Acme ", "total": "9.50", "paid": 1, "note": "x"}\n```'
    found = grade_of("fields", RECEIPT, output)
    assert (found.score, found.metrics) == (2 / 3, {"shop": 1, "total": 1, "paid": 0})
    assert found.reasons == {"paid": "Expected `true`, got `1`."}
    assert grade_of("exact", RECEIPT, output).score == 0
    assert grade_of({"type": "fields", "weights": {"total": 2}}, RECEIPT, output).score == 0.75


@pytest.mark.parametrize(
    ("options", "expected", "output", "metrics"),
    [
        ({}, {"a": {"b": 1, "c": 2}}, {"a": {"b": 1.0}}, {"a.b": 1, "a.c": 0}),
        ({"fields": ["a"]}, {"a": {"b": 1, "c": 2}, "d": 1}, {"a": {"b": 1}}, {"a": 0}),
        ({}, {"a": None, "b": None, "c": 0}, {"b": "x", "c": None}, {"a": 1, "b": 0, "c": 0}),
        ({}, {"a": {"any_of": ["x", "y"]}, "b": "007"}, {"a": "y", "b": 7}, {"a": 1, "b": 0}),
        ({}, {"any_of": [{"a": 1, "b": 1}, {"a": 2, "b": 2}]}, {"a": 2, "b": 2}, {"a": 1, "b": 1}),
        ({}, {"a": [1, 2], "b": "X"}, {"a": [2, 1], "b": "x"}, {"a": 0, "b": 0}),
        ({"ignore_order": True, "ignore_case": True}, {"a": ["X", 2]}, {"a": [2, "x"]}, {"a": 1}),
        ({"ignore_order": True}, {"a": [1, 1, 2]}, {"a": [1, 2, 2]}, {"a": 0}),
        ({}, {"score": 3, "a.b": 1, "x=y": 2}, {"score": 3, "a.b": 1}, {"score_field": 1, "a.b": 1, "x_y": 0}),
        ({}, '{"a": null, "b": 1}', "I cannot read it.", {"a": 0, "b": 0}),
    ],
)
def test_each_field_is_compared(options, expected, output, metrics):
    cases = cases_of(expected)
    grader = grader_for({"type": "fields"} | options, cases)
    assert grade(grader, cases[0], json.dumps(output)).metrics == metrics
    assert grade(grader, cases[0], grader.ideal(cases[0])).score == 1


def test_fields_are_suggested_for_objects_without_their_free_text():
    assert suggest_grader(cases_of(RECEIPT, RECEIPT), [Answer('{"other": 1}')]).grader == {"type": "fields"}
    wordy = suggest_grader(cases_of(RECEIPT | {"summary": "word " * 40}))
    assert wordy.grader == {"type": "fields", "fields": list(RECEIPT)} and "`summary`" in wordy.why


def test_each_claim_is_a_metric():
    cases = cases_of({"claims": ["It is short.", "It is true."]})
    grader = grader_for({"type": "rubric", "claims": CLAIMS}, cases)
    found = grade(grader, cases[0], "x", judge(True, False, True, False))
    assert found.metrics == {"states_refund_deadline": 1, "not_blame_customer": 0, "case_claims": 0.5}
    assert tuple(found.metrics) == grader.metric_names and "why 2" in found.reasons["not_blame_customer"]
    assert grader.restored(cases[0], Grade(found.score, found.reason)) == found
    assert grader.restored(cases[0], Grade(1, "Another text.")) is None
    named = {"type": "rubric", "claims": dict(zip(("deadline", "kind"), CLAIMS, strict=True)), "weights": {"kind": 3}}
    found = grade(grader_for(named, TICKETS), TICKETS[0], "x", judge(True, False))
    assert (found.score, found.metrics) == (0.25, {"deadline": 1, "kind": 0})
    mixed = cases_of({"claims": ["It is short."]}, "a")
    listed = grader_for([named | {"name": "r"}], mixed)
    assert [listed.metrics_for(case)[1:] for case in mixed] == [
        ["r.deadline", "r.kind", "r.case_claims"],
        ["r.deadline", "r.kind"],
    ]


def test_metric_names_keep_the_graders_order():
    trials = [trial(Grade(1, metrics=dict.fromkeys(names, 1))) for names in ("ad", "acd", "abc")]
    assert metric_names(trials) == list("abcd")
