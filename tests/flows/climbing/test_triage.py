import json
import sys

import pytest

from evalclimb.core.errors import Unfinished
from evalclimb.flows import apply, hillclimb, undo
from evalclimb.settings_file import read_settings
from evalclimb.tasks.runtime.console import Console, use_console
from support.evals import MODEL, PROMPT, rows, tickets, write_eval
from support.proposers import append, failures, is_proposal, is_triage, scripted, section
from support.provider import Error, system_of
from support.stories.climbing import proposal

pytestmark = pytest.mark.slow

FIX = "parcel -> shipping\ncrash -> bugs\n"


class User(Console):
    attended = True

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def answer(self, question):
        if question.flag != "--approve-fixes":
            return question.default
        self.asked.append(question.text)
        if not self.answers:
            raise Unfinished("The user walked away.")
        return self.answers.pop(0)


def mislabelled(folder):
    """Two train cases about parcels expect the wrong queue, which shows once the app routes parcels."""
    cases = tickets(60)
    for case in cases[2], cases[7]:
        case.update(expected="bugs", split="train")
    return write_eval(folder, cases)


def relabel(request):
    wrong = [case for case in failures(request) if case["attempts"][0]["output"] == "shipping"]
    fix = {"cause": "grader_error", "reason": "It is about a parcel.", "new_expected": "shipping"}
    return [{"case_id": case["id"], **fix} for case in wrong]


def corrections(folder):
    return sorted(json.loads(line)["case"] for line in (folder / "corrections.jsonl").read_text().splitlines())


def test_a_proposer_at_a_loss_brings_triage_and_a_stop_at_the_question_resumes(tmp_path, provider):
    provider.behave = scripted(append(FIX), triage=relabel)
    path = mislabelled(tmp_path)
    with use_console(User("yes")), pytest.raises(Unfinished, match="walked away"):
        hillclimb(path)
    assert not (tmp_path / "corrections.jsonl").exists()

    provider.requests.clear()
    with use_console(user := User("yes", "no")):
        result = hillclimb(path)
    assert "The expected answer, before: bugs\nAfter: shipping" in user.asked[0]
    assert [one.decision for one in result.rounds] == ["kept", "triage"]
    approved = [finding.case_id for finding in result.rounds[1].findings if finding.approved]
    assert corrections(tmp_path) == approved and len(approved) == 1
    assert not any(map(is_triage, provider.requests))
    assert rows(path, "SELECT count(*) FROM runs") == [(1,)]


def test_an_outage_after_a_fix_resumes_the_same_run(tmp_path, provider):
    def more(request):
        return append("refund -> returns\n")(request) if (tmp_path / "corrections.jsonl").exists() else proposal("")

    working = scripted(append(FIX), more, triage=relabel)
    provider.behave = lambda request: Error(500) if "refund ->" in system_of(request) else working(request)
    path = mislabelled(tmp_path)
    with pytest.raises(Unfinished):
        hillclimb(path, approve_fixes=True)
    provider.behave = working
    provider.requests.clear()
    result = hillclimb(path)
    assert [one.decision for one in result.rounds] == ["kept", "triage", "kept"]
    assert corrections(tmp_path) == ["t2", "t7"] and result.details.final.mean > 0.9
    assert {request["model"] for request in provider.requests} == {MODEL}
    assert rows(path, "SELECT count(*) FROM runs") == [(1,)]


def test_a_fix_to_the_grader_is_asked_about_once_and_made_once(tmp_path, provider):
    def triage(request):
        banned = [case for case in failures(request) if "contains" in case["attempts"][0]["reason"]]
        fix = {"cause": "grader_error", "reason": "It is a queue.", "grader_find": "bugs", "grader_replace": "bugs!"}
        return [{"case_id": case["id"], **fix} for case in banned]

    provider.behave = scripted(append(FIX), append("refund -> returns\n"), triage=triage)
    path = write_eval(tmp_path, tickets(60), grader={"type": "contains", "never": ["bugs"]})
    with use_console(user := User("yes")):
        result = hillclimb(path)
    assert len(user.asked) == 1 and read_settings(path).grader.never == ["bugs!"]
    assert sum(finding.approved for finding in result.rounds[-1].findings) > 1
    assert result.rounds[0].train_gain.mean > 0.3 and result.details.final.mean > 0.9


def test_a_patch_that_only_a_wrong_grader_reverted_is_kept_after_the_fix(tmp_path, provider):
    def triage(request):
        if FIX[:6] not in section(request, "app_file"):
            return []
        fix = {"cause": "grader_error", "reason": "It is a queue.", "grader_find": "bugs", "grader_replace": "sorry"}
        return [{"case_id": case["id"], **fix} for case in failures(request) if case["expected"] == "bugs"]

    provider.behave = scripted(
        append("crash -> bugs\nrefund -> returns\n"), append("parcel -> shipping\n"), triage=triage
    )
    cases = [case for case in tickets(100) if case["expected"] != "returns"]
    result = hillclimb(write_eval(tmp_path, cases, grader={"type": "contains", "never": ["bugs"]}), approve_fixes=True)
    first, second, *_ = result.rounds
    assert (first.decision, second.decision) == ("kept", "kept")
    assert "\n crash -> bugs" in second.diff, "it is shown against the version that it faced"
    lines = (tmp_path / "prompt.md").read_text().removeprefix(PROMPT).splitlines()
    assert sorted(lines) == ["crash -> bugs", "parcel -> shipping", "refund -> returns"]


@pytest.mark.parametrize("find", ["contains", "a"], ids=["the grader's type", "text that occurs twice"])
def test_a_fix_may_only_reword_one_place(tmp_path, provider, find):
    fix = {"cause": "grader_error", "reason": "Too strict.", "grader_find": find, "grader_replace": "regex"}
    provider.behave = scripted(triage=lambda request: [{"case_id": failures(request)[0]["id"], **fix}])
    path = write_eval(tmp_path, tickets(20), grader="contains" if find != "a" else {"type": "contains", "never": "aa"})
    before = path.read_text()
    result = hillclimb(path, approve_fixes=True)
    assert path.read_text() == before and [finding.approved for finding in result.audit] == [False]


APP = """\
import anthropic

def route(text):
    turn = {"role": "user", "content": text}
    client = anthropic.Anthropic()
    return client.messages.create(model="claude-opus-4-8", max_tokens=64, messages=[turn]).content[0].text
"""


def test_a_cheaper_model_for_the_users_own_code_is_written_as_an_override(tmp_path, provider):
    provider.behave = scripted()
    app, climb = {"python": "app.py:route", "interpreter": sys.executable}, {"goal": "cost", "models": [MODEL]}
    path = write_eval(tmp_path, tickets(12), app=app, hillclimb=climb, concurrency=1)
    (tmp_path / "app.py").write_text(APP)
    before = path.read_text()
    result = hillclimb(path)
    assert result.applied == [] and apply(path).applied == ["eval.yaml"]  # Six cases cannot show that quality holds.
    assert read_settings(path).app.override.model == MODEL and result.details.cost_ratio.mean == pytest.approx(0.4)
    assert not any(map(is_proposal, provider.requests))
    assert undo(path) == ["eval.yaml"] and path.read_text() == before


def test_the_walk_goes_on_past_a_model_that_the_key_cannot_use(tmp_path, provider):
    working = scripted()
    provider.behave = lambda request: Error(404) if request["model"] == "claude-opus-5-6" else working(request)
    path = write_eval(tmp_path, tickets(12))
    app = "app:\n  model: claude-opus-4-8  # Ours.\n  system_prompt: prompt.md\n"
    rest = (
        "\n# Strict.\ngrader: {type: exact}\ncases: cases.jsonl\nhillclimb: {goal: cost, editable: [model, effort]}\n"
    )
    path.write_text(app + rest)
    result = hillclimb(path)
    assert [one.decision for one in result.rounds] == ["rejected", "kept", "kept"]
    assert "claude-opus-5-6 was not found" in result.rounds[0].reason
    apply(path)
    assert read_settings(path).app.api.setup == "claude-haiku-5-5, low effort"
    assert path.read_text().endswith("# Ours.\n  effort: low\n  system_prompt: prompt.md\n" + rest)
