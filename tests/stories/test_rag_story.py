import json
import os
from pathlib import Path

import pytest
import yaml

from evalclimb.core.building import Answers
from evalclimb.flows import baseline, build_eval, hillclimb
from support.proposers import failures, is_proposal, is_triage, section
from support.stories import rag_story
from support.stories.climbing import copy_example, report_text

pytestmark = pytest.mark.slow


def test_a_guess_raises_correctness_breaks_faithfulness_and_is_reverted(tmp_path, provider):
    provider.behave = rag_story.behave
    folder = copy_example("campsite_rag", tmp_path)
    shipped = yaml.safe_load((folder / "eval.yaml").read_text())
    (folder / "eval.yaml").unlink()
    questions = (folder / "cases.jsonl").rename(tmp_path / "questions.jsonl")
    grader = json.dumps(shipped["grader"])
    answers = Answers(source=[str(questions)], app="app.py:answer", grader=grader, retention="commit", baseline="no")
    build_eval(folder, answers, yes=True)

    settings = yaml.safe_load((folder / "eval.yaml").read_text())
    assert (settings["app"], settings["grader"]) == (shipped["app"], shipped["grader"])
    settings |= {"repeats": 1, "concurrency": 2, "hillclimb": shipped["hillclimb"]}
    (folder / "eval.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    before = baseline(folder)
    assert before.metrics["correct"].high < 0.7 and before.metrics["faithful"].mean == 1
    assert [one.name for one in before.checks if one.status != "pass"] == ["noise"]

    result = hillclimb(folder, allow_unsandboxed=True)
    asked = [request for request in provider.requests if is_proposal(request)]
    Path(os.environ.get("PROPOSER_REQUESTS", tmp_path / "asked.json")).write_text(json.dumps(asked, indent=1))

    guess, mended = [one for one in result.rounds if one.variant][:2]
    assert guess.decision == "reverted" and "`faithful`" in guess.reason
    assert guess.train_gain.mean > 0 > guess.held["faithful"].high
    assert (mended.decision, result.verdict, result.applied) == ("kept", "merge", ["retriever.py"])
    correct, faithful = result.metrics["correct"], result.metrics["faithful"]
    assert correct.gain == result.gain and correct.gain.low > 0 and (faithful.hold, faithful.gain.mean) == ("held", 0)
    page = report_text(result)
    assert "Hold proved" in page and "Held: faithful" in page

    levels = [json.loads(line) for line in section(asked[0], "metrics").splitlines()[1:]]
    assert [(one["name"], one["role"]) for one in levels] == [("correct", "target"), ("faithful", "held")]
    graded = failures(asked[0])[0]["attempts"][0]["metrics"]
    assert (graded["correct"]["score"], graded["faithful"]["score"]) == (0, 1)
    assert "It adds nothing to the passages." in graded["faithful"]["reason"]
    sent = json.dumps([one for one in provider.requests if is_proposal(one) or is_triage(one)], ensure_ascii=False)
    assert 0 < sum(question in sent for question in rag_story.CASES) <= result.split["train"]
