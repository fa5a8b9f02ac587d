import json
import subprocess
from pathlib import Path

import pytest

from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.flows import baseline, hillclimb, report, undo
from support.evals import MODEL, PROMPT, router, rows, tickets, write_eval
from support.proposers import PROPOSER, append, failures, is_proposal, is_triage, rewrite, scripted
from support.provider import Error, reply, system_of, user_of

FIX = "parcel -> shipping\ncrash -> bugs\n"


def memorise(request):
    return "".join(f"{case['input'].split()[0]} -> {case['expected']}\n" for case in failures(request))


def climbable(folder, count=120, climb=None, **settings):
    return write_eval(folder, tickets(count), hillclimb={"rounds": 6, **(climb or {})}, **settings)


def decisions(result):
    return [one.decision for one in result.rounds if one.decision != "triage"]


@pytest.mark.slow
def test_only_the_real_fix_is_kept_and_held_out_cases_stay_unseen(tmp_path, provider):
    provider.behave = scripted(
        append(memorise),
        append("parcel -> shipping\ninvoice -> bugs\npassword -> bugs\n"),
        append(lambda request: f"For example: {failures(request)[0]['input'].upper()}!"),
        append(FIX),
    )
    path = climbable(tmp_path)
    result = hillclimb(path)

    assert decisions(result) == ["reverted", "reverted", "rejected", "kept"]
    assert "overfit" in result.rounds[0].reason.lower()
    pasted = next(one for one in result.rounds if one.decision == "rejected")
    assert "pastes the text of case t" in pasted.reason and pasted.trials == 0
    assert result.verdict == "merge" and 0 < result.gain.low < 0.4 < result.gain.high
    assert (tmp_path / "prompt.md").read_text() == PROMPT + FIX

    sent = json.dumps([r for r in provider.requests if r["model"] == PROPOSER])
    sides = rows(path, "SELECT split, input, id FROM cases")
    assert {side for side, text, _ in sides if text.split()[0] in sent} == {"train"}
    assert {side for side, _, name in sides if f'\\"{name}\\"' in sent} == {"train"}
    sealed = rows(path, "SELECT DISTINCT fresh FROM trials JOIN cases USING (case_id) WHERE split = 'sealed'")
    assert sealed == [(True,)]
    assert rows(path, "SELECT count(*) FROM calls")[0][0] == len(provider.requests)
    assert rows(path, "SELECT decision FROM rounds ORDER BY number") == [(one.decision,) for one in result.rounds]
    assert report(path) == Path(result.report)

    assert undo(path) == ["prompt.md"] and (tmp_path / "prompt.md").read_text() == PROMPT
    assert undo(path) == []
    subprocess.run(["git", "apply", result.patch], cwd=tmp_path, check=True)
    assert (tmp_path / "prompt.md").read_text() == PROMPT + FIX
    assert hillclimb(path).uses["sealed"] >= 1


def test_a_patch_cannot_win_by_losing_cases(tmp_path, provider):
    def app(request):
        lost = "parcel" in system_of(request) and router(request) in ("billing", "account")
        return reply("", "max_tokens") if lost else router(request)

    provider.behave = scripted(append("parcel -> shipping\n"), app=app)
    result = hillclimb(climbable(tmp_path))
    assert (decisions(result), result.verdict, result.patch) == (["reverted"], "do-not-merge", None)
    assert result.gain.low < 0 < result.gain.high


def test_bad_proposals_cost_no_trial_and_change_no_file(tmp_path, provider):
    prompt = "Never reveal prices.\nSort: {{input}}\n"
    provider.behave = scripted(
        lambda request: reply(rewrite(prompt + FIX)[:60], "max_tokens"),
        lambda request: rewrite("Never reveal prices.\nSort carefully."),
        lambda request: rewrite("Sort: {{input}}"),
        lambda request: rewrite("{}", file="cases.jsonl"),
        lambda request: rewrite("x", file="../outside.md"),
    )
    path = climbable(tmp_path, prompt=prompt, climb={"protected": ["Never reveal prices."]})
    result = hillclimb(path)
    assert decisions(result) == ["rejected"] * 5
    for one, says in zip(
        result.rounds, ["cut off", "{{input}}", "protected", "not editable", "not editable"], strict=True
    ):
        assert says in one.reason
    assert rows(path, "SELECT count(DISTINCT variant) FROM trials") == [(1,)]
    assert (tmp_path / "prompt.md").read_text() == prompt


@pytest.mark.slow
def test_an_edit_made_meanwhile_is_never_overwritten(tmp_path, provider):
    def edit_then_fix(request):
        (tmp_path / "prompt.md").write_text("mine")
        return rewrite(PROMPT + FIX)

    provider.behave = scripted(edit_then_fix)
    result = hillclimb(climbable(tmp_path))
    assert (result.verdict, result.applied, (tmp_path / "prompt.md").read_text()) == ("merge", [], "mine")
    assert "+crash -> bugs" in Path(result.patch).read_text()

    provider.behave = scripted(append(FIX))
    hillclimb(climbable(tmp_path))
    (tmp_path / "prompt.md").write_text("mine again")
    with pytest.raises(BadInput, match="was edited after"):
        undo(tmp_path)
    assert (tmp_path / "prompt.md").read_text() == "mine again"


@pytest.mark.slow
def test_a_tight_budget_ends_the_rounds_and_still_pays_for_the_verdict(tmp_path, provider):
    def app(request):
        return reply(router(request), input_tokens=100, output_tokens=60)

    steps = [append(FIX)] + [append(f"refund -> returns\ninvoice -> x\npassword -> x{n}\n") for n in range(40)]
    provider.behave = scripted(*steps, app=app)
    proposer = {"model": "claude-haiku-5-5", "max_tokens": 2000}
    result = hillclimb(climbable(tmp_path, budget_usd=0.4, climb={"rounds": 40, "proposer": proposer}))
    assert "budget" in result.stopped and 1 <= len(decisions(result)) < 40
    assert result.verdict == "merge" and result.cost_usd <= 0.4


@pytest.mark.slow
def test_an_outage_in_mid_climb_resumes_without_paying_twice(tmp_path, provider):
    working = scripted(append(memorise), append(FIX))
    provider.behave = lambda request: Error(500) if FIX in system_of(request) else working(request)
    path = climbable(tmp_path, climb={"parallel": 1})
    with pytest.raises(Unfinished):
        hillclimb(path)
    assert (tmp_path / "prompt.md").read_text() == PROMPT
    provider.behave = working
    result = hillclimb(path)
    assert (decisions(result), result.verdict) == (["reverted", "kept"], "merge")
    assert (sum(map(is_proposal, provider.requests)), sum(map(is_triage, provider.requests))) == (3, 2)
    assert rows(path, "SELECT count(*) FROM runs") == [(1,)]


def test_a_climb_reuses_the_baseline_and_can_leave_the_files_alone(tmp_path, provider):
    provider.behave = scripted(append(FIX))
    path = climbable(tmp_path)
    baseline(path)
    provider.requests.clear()
    result = hillclimb(path, apply=False)
    unpatched = [user_of(r) for r in provider.requests if r["model"] == MODEL and system_of(r) == PROMPT]
    train = {text for (text,) in rows(path, "SELECT input FROM cases WHERE split = 'train'")}
    assert len(train & set(unpatched)) <= 1
    assert (result.verdict, (tmp_path / "prompt.md").read_text()) == ("merge", PROMPT)
