"""The page, the terminal, the labels and the validator draw the line between pass and fail in one place."""

import json
import re

import pytest

from evalclimb.core.building import Answers
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.messages.transcript import seen_messages
from evalclimb.core.records import Answer, Call, Grade, Transcript, Trial, Usage
from evalclimb.flows import build_eval, validate_grader
from evalclimb.graders.validation.agreement import UserLabel, answer_key, verdicts
from evalclimb.graders.validation.checks import Compared, Pair
from evalclimb.graders.validation.labels import add_labels, read_labels
from evalclimb.reports.html.review.grades import Graded, GradesView
from evalclimb.tasks.runtime.console import use_console
from support.evals import MODEL, PROMPT, tickets
from support.grading import cases_of, grader_for
from support.interview import LEAVE, User, lines

CLAIMS = ["The answer is right.", "The answer is kind.", "The answer is short."]
RUBRIC, PROGRAM = {"type": "rubric", "claims": CLAIMS}, {"type": "python", "function": "grade.py:grade"}
GRADERS = [
    (RUBRIC, "fail fail fail pass"),
    ("pairwise", "loss tie win win"),
    (PROGRAM, "fail fail pass pass"),
    (["exact", RUBRIC], "fail fail fail pass"),
    (["contains", PROGRAM], "fail fail pass pass"),
]
SCORES = (0.0, 0.5, 2 / 3, 1.0)


def graded(case, score):
    result = Trial("t", "g", case.id, "v", 0, False, "ok", None, score, None, 0, 0, 0, 0, None, None)
    return Graded(case, Transcript(result, Answer("output"), "", (), ()))


@pytest.mark.parametrize(("settings", "words"), GRADERS)
def test_every_other_verdict_on_the_page_is_a_disagreement_for_the_validator(tmp_path, settings, words):
    (tmp_path / "grade.py").write_text("def grade(output): return 1")
    cases = cases_of(*"abcd")
    grader = grader_for(settings, cases, tmp_path)
    view = GradesView("app", grader, [], list(map(graded, cases, SCORES)))
    for at, (case, score, word) in enumerate(zip(cases, SCORES, words.split(), strict=True)):
        assert re.search(r"Grader: (\w+)", row := view.row(at)["html"])[1] == word
        assert re.findall(r'data-do="(\w+)"', row) == list(verdicts(grader))
        for said, kept in verdicts(grader).items():
            [label], _ = read_labels(add_labels(tmp_path, [UserLabel(case, Answer("x"), kept)]), [case])
            assert Compared(grader, [Pair(case, label.answer, Grade(label.score), Grade(score))]).differ == (
                said != word
            )


def project(folder):
    (folder / "prompt.md").write_text(PROMPT)
    (folder / "mine.jsonl").write_text("".join(json.dumps(one) + "\n" for one in tickets(4)))
    return {"source": ["mine.jsonl"], "app": "prompt.md", "model": MODEL, "synthesize": 0, "baseline": "no"}


def two_claims_of_three(request):
    if request["model"] == MODEL:
        return "billing"
    return json.dumps({f"claim_{n}": {"reason": "", "holds": n < 3} for n in (1, 2, 3)})


@pytest.mark.slow
def test_the_users_word_on_a_partial_score_stands_across_sittings_and_the_judge_sees_the_same(tmp_path, provider):
    provider.behave = two_claims_of_three
    answers = Answers(**project(tmp_path), grader="rubric", claim=CLAIMS)
    with use_console(user := User(grades=["fail 2; nonsense", "tie 2", "pass 1", LEAVE])), pytest.raises(Unfinished):
        build_eval(tmp_path, answers)
    assert sum("fail (67%)" in line for text in user.told for line in text.splitlines()) == 4
    assert [row["score"] for row in lines(tmp_path / "labels.jsonl")] == ["pass"]
    with use_console(User(grades=["agree"])):
        build_eval(tmp_path, answers)
    assert [row["score"] for row in lines(tmp_path / "labels.jsonl")] == ["pass", "fail", "fail", "fail"]

    first = [request for request in provider.requests if request["model"] != MODEL]
    provider.requests.clear()
    result = validate_grader(tmp_path / "eval.yaml")
    assert (result.agreement.mean, result.kappa.mean) == (0.75, 0)
    assert PROMPT.strip() in json.dumps(first[0]) and all(request in provider.requests for request in first)


@pytest.mark.slow
def test_agreeing_does_not_keep_a_grade_that_the_same_line_corrects(tmp_path, provider):
    provider.behave = lambda request: "one\ntwo"
    grades = 'expect 1 := "one\\ntwo"; agree'
    build_eval(tmp_path, Answers(**project(tmp_path), grader="exact", grades=grades), yes=True)
    assert lines(tmp_path / "cases.jsonl")[0]["expected"] == "one\ntwo"
    assert len(lines(tmp_path / "labels.jsonl")) == 3 and validate_grader(tmp_path / "eval.yaml").agreement.mean == 1


@pytest.mark.slow
def test_a_list_of_named_graders_gets_the_chosen_judge_and_a_baseline_by_metric(tmp_path, provider):
    provider.behave, judge = two_claims_of_three, "claude-sonnet-5-6"
    listed = json.dumps([{"name": "model", "type": "exact", "weight": 3}, RUBRIC | {"name": "claims"}])
    answers = Answers(**project(tmp_path) | {"baseline": "yes"}, grader=listed, judge=judge, grades="agree")
    built = build_eval(tmp_path, answers, yes=True)
    assert {request["model"] for request in provider.requests} == {MODEL, judge}
    metrics = {name: one.mean for name, one in built.baseline.metrics.items()}
    assert metrics == pytest.approx(
        {"model": 0.25, "claims": 2 / 3, "claims.right": 1, "claims.kind": 1, "claims.short": 0}
    )


def answer_after(document, turns=3, reply_id="msg_1"):
    messages, calls = [{"role": "user", "content": document}], []
    for turn in range(turns):
        response = {"id": reply_id, "content": [{"type": "text", "text": f"step {turn}"}], "stop_reason": "end_turn"}
        calls.append(Call({"model": MODEL, "messages": messages}, response, Usage(), 0.1, turn))
        messages = [*messages, {"role": "assistant", "content": f"step {turn}"}, {"role": "user", "content": "Go on."}]
    return Answer(" done ", calls=tuple(calls))


def test_answers_have_one_key_only_if_no_grader_can_tell_them_apart():
    others = [Answer("a", "refused"), Answer("a", files={"f": ""}), Answer("a", tool_calls=({"name": "t"},))]
    assert len(set(map(answer_key, [Answer("a"), answer_after("yes"), answer_after("no"), *others]))) == 6
    assert answer_key(answer_after("yes")) == answer_key(answer_after("yes", reply_id="msg_2"))


def test_labels_keep_each_transcript_once_and_a_typed_row_corrects_them(tmp_path):
    [case], answers = cases_of("x"), [answer_after("The first document."), answer_after("Another.")]
    path = add_labels(tmp_path, [UserLabel(case, answer, 1) for answer in answers])
    assert path.read_text().count("The first document.") == 1
    path.write_text(path.read_text() + '{"id": "c0", "output": " done ", "score": "fail"}\n')
    labels, _ = read_labels(path, [case])
    assert [(seen_messages(one.answer), one.score) for one in labels] == [(seen_messages(a), 0) for a in answers]
    assert [answer_key(one.answer) for one in labels] == list(map(answer_key, answers))
    path.write_text('{"id": "c0", "output": "", "score": 1, "calls": [{"continues": 2, "request": {}}]}')
    with pytest.raises(BadInput, match="`calls` must be"):
        read_labels(path, [case])
