import json

import pytest
import yaml

from evalclimb.core.building import Answers
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.flows import build_eval, report
from evalclimb.tasks.runtime.console import use_console
from support.browser import check_page
from support.evals import MODEL, PROMPT, cli, cli_json, router, tickets
from support.interview import LEAVE, User, lines
from support.provider import system_of

APP = """
def clean(text):
    return text.lower()

def route(text):
    prompt = f"Ticket: {text}"
    return "billing" if "invoice" in clean(prompt) else "other"
"""
TICKETS = tickets(20)


def project(folder, wrap="{}", app=None):
    (folder / "logs").mkdir()
    lines = []
    for number, ticket in enumerate(TICKETS):
        text = wrap.format(f"{ticket['input']} from user{number}@example.com")
        request = {"model": MODEL, "system": PROMPT, "messages": [{"role": "user", "content": text}]}
        lines.append(json.dumps({"request": request, "response": ticket["expected"]}))
    (folder / "logs" / "requests.jsonl").write_text("\n".join(lines))
    (folder / ("app.py" if app else "prompt.md")).write_text(app or PROMPT)
    return folder


@pytest.mark.slow
def test_from_a_log_to_a_baseline_with_corrections_and_a_break(tmp_path, provider):
    provider.behave = router
    project(tmp_path)
    (tmp_path / "cases.jsonl").write_text("mine")
    first = User(source=["nowhere.csv", "1"], review=["drop 99", 'drop 1; add "a parcel" shipping', LEAVE])
    with use_console(first), pytest.raises(Unfinished):
        build_eval(tmp_path)
    assert first.asked[:6] == ["source", "source", "retention", "redact", "app", "model"]
    assert not provider.requests and not (tmp_path / "eval.yaml").exists()

    second = User(logged_answers=["accept"], grades=["fail 1", "agree"])
    with use_console(second):
        result = build_eval(tmp_path)
    assert second.asked == ["review", "logged_answers", "grader", "grades", "grades", "baseline"]
    cases = lines(tmp_path / "cases-2.jsonl")
    assert (tmp_path / "cases.jsonl").read_text() == "mine"
    assert len(cases) == result.baseline.score.cases == 20 and cases[-1]["input"] == "a parcel"
    assert result.grader == {"type": "label"} and result.baseline.score.mean == pytest.approx(7 / 20)
    assert len(provider.requests) == 20 * 3  # the trials that were shown are not paid for again
    assert "example.com" not in json.dumps([provider.requests, cases])
    labels = lines(tmp_path / "labels.jsonl")
    assert len(labels) == 8 and labels[0]["score"] == "fail"
    assert str(report(tmp_path)) == result.baseline.report
    with pytest.raises(BadInput, match="overwrites nothing"):
        build_eval(tmp_path, yes=True)


def model_for_all(request):
    system = system_of(request)
    if "You write test cases" in system:
        case = {"kind": "hard", "why_hard": "two topics", "input": "refund the invoice", "expected": "returns"}
        return json.dumps({"cases": [case]})
    return json.dumps({"claims": ["The answer names one queue."]}) if "You write the rubric" in system else "billing"


def test_yes_takes_no_models_answer_as_expected_and_makes_no_label(tmp_path, provider):
    provider.behave = model_for_all
    answers = Answers(synthesize=1, size=5, baseline="no", retention="local")
    result = build_eval(project(tmp_path), answers, yes=True)
    cases = lines(tmp_path / "cases.jsonl")
    assert len(cases) == 6 and not any("expected" in case for case in cases)
    assert (cases[-1]["tags"], cases[-1]["why_hard"]) == (["synthetic", "hard"], "two topics")
    assert result.grader["claims"] == ["The answer names one queue."] and result.grader["model"] != MODEL
    assert not (tmp_path / "labels.jsonl").exists()
    assert "/cases.jsonl" in (tmp_path / ".gitignore").read_text().split()


@pytest.mark.slow
def test_approval_lapses_when_the_cases_change_and_edits_carry_over(tmp_path, provider):
    (tmp_path / "prompt.md").write_text(PROMPT)
    (tmp_path / "mine.csv").write_text("a,b\none,x\ntwo,y\n")
    given = Answers(source=["mine.csv"], synthesize=0)
    user = User(input_column=["a"], expected_column=["b"], review=["expect 1 z; approve"], grader=[LEAVE] * 2)
    with use_console(user), pytest.raises(Unfinished):
        build_eval(tmp_path, given)
    with use_console(user), pytest.raises(Unfinished):
        build_eval(tmp_path, given)
    assert user.asked.count("review") == 1
    (tmp_path / "mine.csv").write_text("a,b\none,x\ntwo,y\nthree,x\n")
    with use_console(later := User(baseline=["no"])):
        build_eval(tmp_path, given)
    assert later.asked[0] == "review"
    assert sorted(case["expected"] for case in lines(tmp_path / "cases.jsonl")) in (["x", "x", "z"], ["x", "y", "z"])


@pytest.mark.slow
def test_retention_can_forbid_the_logs(tmp_path, provider):
    answers = Answers(retention="none", synthesize=0, review="add hi billing; approve", baseline="no")
    assert build_eval(project(tmp_path), answers, yes=True).cases == 1
    assert yaml.safe_load((tmp_path / "eval.yaml").read_text())["cases"] == "cases.jsonl"


@pytest.mark.slow
def test_the_command_with_no_key_finds_the_code_and_takes_its_wrapper_off(tmp_path):
    project(tmp_path, wrap="Ticket: {}", app=APP)
    no_key = {"env": {"ANTHROPIC_API_KEY": "", "HOME": str(tmp_path / "logs")}, "cwd": tmp_path}
    unattended = cli("build-eval", **no_key)
    assert unattended.returncode == 2 and "--source" in unattended.stderr
    unreviewed = cli("build-eval", "--yes", **no_key)
    assert unreviewed.returncode == 2 and "no key" in unreviewed.stderr
    result = cli_json("build-eval", "--yes", "--logged-answers", "accept", **no_key)
    assert result["baseline"]["score"]["mean"] == pytest.approx(0.2) and result["cost_usd"] is None
    assert yaml.safe_load((tmp_path / "eval.yaml").read_text())["app"] == {"python": "app.py:route"}
    assert not any("Ticket" in case["input"] for case in lines(tmp_path / "cases.jsonl"))


@pytest.mark.slow
def test_logged_answers_can_be_graded_with_no_app(tmp_path, provider):
    answers = Answers(app="logged", review="expect 1-4 legal; approve", logged_answers="accept")
    assert build_eval(project(tmp_path), answers, yes=True).baseline.score.mean == pytest.approx(0.8)
    assert not provider.requests


def with_replies(folder, replies):
    rows = (
        {"request": {"model": MODEL, "messages": [{"role": "user", "content": ticket["input"]}]}, "response": reply}
        for ticket, reply in zip(TICKETS, replies, strict=False)
    )
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"source": ["log.jsonl"], "app": "logged", "synthesize": 0}


REFUND = [{"type": "tool_use", "id": "t", "name": "refund", "input": {"order": 1}}]


@pytest.mark.slow
def test_logged_tool_calls_are_answers_and_a_case_without_one_cannot_be_kept(tmp_path):
    answers = Answers(**with_replies(tmp_path, [REFUND] * 6 + ["No need."] * 2 + [None]))
    with use_console(user := User(review=["keep 1-9", "expect 1-9 refund; approve"])):
        built = build_eval(tmp_path, answers)
    assert built.grader == {"type": "tool_call"} and (built.baseline.score.cases, built.baseline.score.mean) == (
        8,
        0.75,
    )
    assert "that case has none" in (told := "\n".join(user.told)) and '->  refund({"order": 1})' in told


@pytest.mark.slow
def test_a_log_that_ends_at_a_tool_call_is_no_wrong_label(tmp_path):
    given = with_replies(tmp_path, [REFUND] * 2 + ["billing", "legal"] * 3)
    built = build_eval(tmp_path, Answers(**given, review="expect 1-8 billing; approve"), yes=True)
    assert (built.baseline.score.cases, built.baseline.score.mean) == (6, 0.5)


@pytest.mark.browser
def test_the_copies_keep_text_as_text_and_read_without_a_script(tmp_path, provider):
    nasty = "</td><script>alert(1)</script>"
    provider.behave = lambda request: nasty
    answers = Answers(review=f'add "{nasty}" x; approve', logged_answers="accept", baseline="no", grader="exact")
    pages = tmp_path / ".evalclimb" / "build" / "eval"
    build_eval(project(tmp_path), answers, yes=True)
    for name in ("review.html", "grades.html"):
        check_page(pages / name, shows=[nasty])
        assert "<script>" not in (pages / name).read_text()
    assert not (pages / "open.html").exists()


@pytest.mark.slow
def test_with_no_key_the_logged_answers_can_still_be_accepted_at_the_grader(tmp_path, monkeypatch):
    monkeypatch.setattr("evalclimb.tasks.interview.progress.Interview.has_key", lambda self, model="": False)
    with use_console(user := User(grader=["rubric", "accept"], baseline=["no"])):
        result = build_eval(project(tmp_path))
    assert any("no key" in text for text in user.told) and result.grader == {"type": "label"}
    assert yaml.safe_load((tmp_path / "eval.yaml").read_text())["app"] == {"recorded": "outputs.jsonl"}
    assert "skews_easy" in [check.name for check in result.warnings]
