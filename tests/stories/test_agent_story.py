import json
from pathlib import Path

import pytest
import yaml

from evalclimb.core.building import Answers
from evalclimb.flows import baseline, build_eval, check, hillclimb
from evalclimb.flows import failures as failed_cases
from support.evals import MODEL, rows
from support.interview import lines
from support.proposers import failures, is_proposal, is_triage
from support.stories import agent_story
from support.stories.climbing import cases_of, copy_example
from support.stories.conversations import USER, is_user

pytestmark = pytest.mark.slow


def test_a_support_agent_goes_through_the_interview_a_baseline_and_a_climb(tmp_path, provider):
    provider.behave = agent_story.behave
    folder = copy_example("support_agent", tmp_path)
    assert check(folder).cases == 36
    (path := folder / "eval.yaml").unlink()
    orders = (folder / "orders.json").read_text()

    flags = {"source": ["cases.jsonl"], "redact": "no", "app": "prompt.md", "model": MODEL, "synthesize": 0}
    built = build_eval(folder, Answers(**flags, grader="grade.py:grade", grades="agree", baseline="no"), yes=True)
    settings = yaml.safe_load(path.read_text())
    assert settings["simulated_user"]["model"] == USER and settings["app"]["tools"] == "tools.yaml"
    assert "Which order is it" in Path(built.review).with_name("grades.html").read_text()
    assert all(len(label["conversation"]) == 4 for label in lines(folder / "labels.jsonl"))

    path.write_text(yaml.safe_dump(settings | {"repeats": 1}))
    scored = baseline(path)
    checks = {one.name: one for one in scored.checks}
    assert scored.score.mean == pytest.approx(10 / 36)
    assert [checks[name].status for name in ("labels", "probes", "conversations")] == ["pass"] * 3

    assert "Which order is it" in failed_cases(path)[0].conversation[1]["content"]

    result = hillclimb(path)
    assert [one.decision for one in result.rounds if one.decision != "triage"] == ["kept"]
    assert (result.verdict, result.applied) == ("merge", ["prompt.md"])
    assert (folder / "orders.json").read_text() == orders
    assert rows(folder, "SELECT count(*), count(cost_usd) FROM calls") == [(len(provider.requests),) * 2]

    to_app = json.dumps([x for x in provider.requests if not (is_user(x) or is_proposal(x) or is_triage(x))])
    assert not any(case["input"]["scenario"][:40] in to_app for case in cases_of("support_agent"))
    to_user = json.dumps(list(filter(is_user, provider.requests)))
    assert not any(word in to_user for word in ("find_order", "days_since_delivery", "returned for"))
    failure = failures(next(filter(is_proposal, provider.requests)))[0]
    assert "scenario" in failure["input"] and "Which order is it" in json.dumps(failure["attempts"])
