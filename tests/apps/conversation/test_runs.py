"""What a run stores, pays and reuses when a simulated user plays its cases."""

import json
from pathlib import Path

import pytest

from evalclimb import Eval
from evalclimb.core.errors import BudgetSpent, Outage
from evalclimb.flows import baseline, nightly
from evalclimb.tasks.offline.compare import compare
from evalclimb.tasks.offline.gates import apply_gates
from support.evals import MODEL, rows, write_eval
from support.provider import reply
from support.stories.conversations import USER, is_user, move, quoted, says, scenarios

pytestmark = pytest.mark.slow


def behave(request, served=USER, **usage):
    if not is_user(request):
        return "GOLDEN" if len(request["messages"]) > 1 else "<b>Which?</b>"
    if quoted(request, "scenario") == ["SECRET-0"]:
        return reply("No.", "refusal", served)
    done = len(quoted(request, "you")) == 2
    return reply(move(status="satisfied") if done else move("This one."), model=served, **usage)


def test_the_users_calls_are_the_runs_and_not_the_apps(tmp_path, provider):
    provider.behave = behave
    path = write_eval(tmp_path, scenarios(6), simulated_user={})
    result = baseline(path)
    assert (result.score.mean, result.score.cases) == (1, 5)
    assert rows(path, "SELECT ended, count(*) FROM results GROUP BY 1 ORDER BY 1") == [
        ("satisfied", 5),
        ("user_failed", 1),
    ]
    paid = dict(
        rows(
            path, "SELECT role, sum(cost_usd) FROM calls JOIN (SELECT trial_id FROM trials) USING (trial_id) GROUP BY 1"
        )
    )
    ((apps, users),) = rows(path, "SELECT sum(cost_usd), sum(user_usd) FROM trials")
    assert paid == pytest.approx({"app": apps, "simulated_user": users})
    assert result.cost_usd == pytest.approx(apps + users)
    assert "1 could not be played" in next(one.message for one in result.checks if one.name == "plumbing")
    page = (Path(result.report).parent / "transcripts" / "1.html").read_text()
    assert all(text in page for text in ("SECRET-1", "User 2", "&lt;b&gt;Which?", "The user was satisfied."))

    def new_conversations():
        before = rows(path, "SELECT count(*) FROM attempts WHERE status = 'ok'")[0][0]
        baseline(path)
        return rows(path, "SELECT count(*) FROM attempts WHERE status = 'ok'")[0][0] - before

    assert new_conversations() == 0
    provider.behave = lambda request: behave(request, served=f"{USER}-newer")
    assert new_conversations() == 5


def test_the_user_is_held_to_the_budget(tmp_path, provider):
    provider.behave = lambda request: behave(request, output_tokens=4000)
    path = write_eval(tmp_path, scenarios(40)[1:], simulated_user=MODEL, budget_usd=0.5, concurrency=1)
    with pytest.raises(BudgetSpent):
        baseline(path)
    ((spent, calls),) = rows(path, "SELECT sum(cost_usd), count(*) FROM calls")
    assert 0.25 < spent <= 0.5 and calls == len(provider.requests)


def test_a_function_plays_the_user_and_its_trials_belong_to_one_run(tmp_path, provider):
    provider.behave = behave
    given = {"cases": scenarios(14), "app": {"model": MODEL}, "grader": "exact", "repeats": 1, "folder": tmp_path}
    eval = Eval(**given, simulated_user=says("a", "b"))
    assert baseline(eval).score.mean == baseline(eval).score.mean == 1
    assert len(provider.requests) == 2 * 14 * 2 and "SECRET" not in json.dumps(provider.requests)
    with pytest.raises(Outage, match="simulated user"):
        baseline(Eval(**given, simulated_user=says(""), concurrency=1))


def test_no_score_is_held_against_one_that_another_user_produced(tmp_path, provider):
    provider.behave = behave

    def run(flow, max_turns, **options):
        path = write_eval(tmp_path, scenarios(13)[1:], simulated_user={"max_turns": max_turns})
        result = flow(path, **options)
        return result, apply_gates(path, result, no_regression=True)[0]

    first, _ = run(nightly, 2)
    changed, gate = run(nightly, 1)
    assert (first.score.mean, changed.score.mean) == (1, 0)
    assert (changed.night.outcome, changed.night.alarm, changed.night.reference) == ("edited", False, [])
    assert gate.status == "fail" and "the simulated user has changed" in gate.message
    assert "different simulated users" in " ".join(compare(tmp_path / "eval.yaml", first.run_id, changed.run_id).notes)
    run(baseline, 1, accept=True)
    later, gate = run(nightly, 1)
    assert later.night.outcome == "steady" and gate.status != "fail"
