"""`hillclimb.metric` and `hillclimb.hold`, through the flows."""

import json

import pytest

from evalclimb.cli.main import execute
from evalclimb.climb.proposers.triage import Diagnosis
from evalclimb.core.errors import BadInput
from evalclimb.flows import baseline, hillclimb, verdict
from evalclimb.loading import load_eval
from evalclimb.tasks.climbing.fixes import _reworded
from evalclimb.tasks.offline.check import check
from support.evals import PROMPT, router, rows, tickets, write_eval
from support.git import commit, git
from support.proposers import append, is_proposal, scripted
from support.provider import system_of

FIX, SHOUT = "parcel -> shipping\ncrash -> bugs\n", "Shout.\n"
GRADERS = [
    {"name": "queue", "type": "contains"},
    {"name": "calm", "type": "contains", "text": [], "never": ["!!"]},
]
GRADE = """\
def grade(output, expected):
    return {"queue": expected in output, "calm": "!!" not in output}
"""
PROPOSE = """\
import json, sys
evidence = json.load(sys.stdin)
library = __import__("pathlib").Path(evidence["library"])
open("prompt.md", "a").write("parcel -> shipping\\n")
print(json.dumps([evidence["metrics"], evidence["margin"], evidence["failures"][0]["attempts"][0],
                  next(library.glob("train/failing/*")).read_text()]))
"""


def shouting(request):
    return router(request) + "!!" * (SHOUT in system_of(request))


def holding(folder, size=160, grader=GRADERS, **settings):
    return write_eval(folder, tickets(size), grader=grader, hillclimb={"metric": "queue", "hold": ["calm"]} | settings)


def test_check_refuses_an_unknown_name_and_warns_of_too_few_cases(tmp_path):
    with pytest.raises(BadInput, match="Did you mean `calm`"):
        check(holding(tmp_path, 60, hold=["clam"]))
    with pytest.raises(BadInput, match="give each grader in a list a `name`"):
        check(holding(tmp_path, 60, grader={"type": "exact"}))
    warnings = [one.message for one in check(holding(tmp_path, 60)).checks if one.name == "cases for a hold"]
    assert len(warnings) == 1 and "about 74 held-out cases" in warnings[0]


def test_triage_may_reword_a_claim_unless_that_renames_a_held_metric(tmp_path):
    def reworded(claims, hold):
        path = holding(tmp_path, 4, {"type": "rubric", "claims": claims}, metric=None, hold=hold)
        fix = Diagnosis(case_id="t0", reason="", cause="grader_error", grader_find="calm", grader_replace="kind")
        return (found := _reworded(load_eval(path), fix)) and found.after

    claims = ["It is right.", "It is calm."]
    assert reworded({"right": claims[0], "calm": claims[1]}, ["calm"]) == reworded(claims, ["right"]) == "It is kind."
    assert reworded(claims, ["calm"]) is None


def test_triage_rewords_a_grader_that_is_written_under_its_name_but_not_its_type(tmp_path):
    path = holding(tmp_path, 4, {"text": "exact", "calm": {"type": "rubric", "claims": ["It is calm."]}}, metric=None)

    def reworded(old, new):
        fix = Diagnosis(case_id="t0", reason="", cause="grader_error", grader_find=old, grader_replace=new)
        return (found := _reworded(load_eval(path), fix)) and found.after

    assert (reworded("is calm", "is kind"), reworded("exact", "contains")) == ("It is kind.", None)


@pytest.mark.slow
def test_a_name_that_only_trials_can_show_is_refused_before_any_proposal(tmp_path, provider):
    provider.behave = scripted(append(FIX))
    (tmp_path / "grade.py").write_text(GRADE)
    path = holding(tmp_path, 20, {"type": "python", "function": "grade.py:grade"}, metric="queues")
    with pytest.raises(BadInput, match=r"none of 20 graded trials.*Did you mean `queue`"):
        hillclimb(path)
    assert len(provider.requests) == 20 and not any(map(is_proposal, provider.requests))


@pytest.mark.slow
def test_a_command_sees_every_metric_and_a_small_eval_is_told_that_its_hold_is_unproved(tmp_path, provider, capsys):
    provider.behave = router
    (tmp_path / "propose.py").write_text(PROPOSE)
    path = holding(tmp_path, 80, rounds=1, proposer={"command": ["python", "propose.py"]})
    assert execute(["hillclimb", str(path)]) == 0
    said = capsys.readouterr()
    assert said.err.count("the verdict cannot prove that `calm` held") == 1
    assert "unproved, not broken" in said.out and "A hold is not proven" in said.out
    assert ["calm", "hold", "unproved", "100.0%", "100.0%", "0.0"] in [
        line.split()[:6] for line in said.out.split("\n")
    ]
    levels, margin, attempt, file = json.loads(rows(path, "SELECT rationale FROM rounds")[0][0])
    assert ({name: one["role"] for name, one in levels.items()}, margin) == ({"queue": "target", "calm": "held"}, 0.05)
    assert (attempt["score"], attempt["metrics"]["calm"]["score"]) == (0, 1) and "lacks" in attempt["reason"]
    assert "- Metric calm: 1.\n" in file and file.count("lacks") == 1
    assert baseline(path).noise.advice.startswith("On `queue`")


@pytest.mark.slow
def test_a_hold_that_is_added_to_a_continued_climb_gets_a_new_verdict(tmp_path, provider):
    provider.behave = scripted(append(FIX + SHOUT), app=shouting)
    first = hillclimb(holding(tmp_path, 60, hold=[], rounds=1), apply=False)
    assert first.verdict == "merge" and (first.metrics["calm"].role, first.metrics["calm"].gain.mean) == ("other", -1)
    with pytest.raises(BadInput, match="went by `queue`, so it cannot be continued for `calm`"):
        hillclimb(holding(tmp_path, 60, metric="calm", hold=[]), continued=True)
    second = hillclimb(holding(tmp_path, 60, rounds=1), continued=True)
    assert (second.verdict, second.metrics["calm"].hold, second.details.attempt) == ("do-not-merge", "broken", 2)
    assert not second.applied and any("left `calm` further below" in one.message for one in second.checks)


@pytest.mark.slow
def test_an_edit_by_hand_is_held_too(tmp_path, provider):
    provider.behave = shouting
    path = holding(tmp_path, 60, margin=0.15)
    commit(tmp_path)
    git(tmp_path, "checkout", "-b", "mine")
    (tmp_path / "prompt.md").write_text(PROMPT + FIX + SHOUT)
    loud = verdict(path, "main")
    assert loud.verdict == "do-not-merge" and loud.gain.low > 0 and "`calm` is broken" in loud.details.summary
    (tmp_path / "prompt.md").write_text(PROMPT + FIX)
    quiet = verdict(path, "main")
    assert (quiet.verdict, quiet.metrics["calm"].hold) == ("merge", "held")
    assert quiet.details.score.gain.mean == pytest.approx(quiet.gain.mean / 2)
