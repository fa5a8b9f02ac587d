"""Several proposals at once, opened cases, and a climb that is continued."""

import asyncio
import json
from pathlib import Path

import pytest

from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.flows import apply, hillclimb, undo
from support.evals import PROMPT, TOPICS, cli_json, router, rows, tickets, write_eval
from support.proposers import NOTHING, append, brief_of, failures, is_proposal, is_triage, scripted
from support.provider import Error, system_of

RULES = {queue: f"{word} -> {queue}\n" for word, queue in TOPICS.items()}


def by_focus(request):
    """A useless first patch, and then the rule for the failure that comes first."""
    if is_triage(request):
        return json.dumps({"findings": []})
    if not is_proposal(request):
        return router(request)
    return append(RULES[failures(request)[0]["expected"]] if "<past_round" in brief_of(request) else "Hm.\n")(request)


def patches(result):
    return [one for one in result.rounds if one.decision != "triage"]


@pytest.mark.slow
def test_after_a_revert_proposals_run_at_once_and_each_kept_patch_is_one_change(tmp_path, provider):
    together, writing, overlapped = asyncio.Barrier(3), [], []

    async def behave(request):
        if is_proposal(request):
            writing.append(request)
            if 2 <= len(writing) <= 4:
                await asyncio.wait_for(together.wait(), 30)
        elif " -> " in system_of(request) and not overlapped:
            async with asyncio.timeout(30):  # The race goes no further until the next proposals have been asked for.
                while len(writing) < 5:
                    await asyncio.sleep(0.01)
            overlapped.append(True)
        return by_focus(request)

    provider.behave = behave
    result = hillclimb(write_eval(tmp_path, tickets(150), hillclimb={"rounds": 5, "parallel": 3}))
    kept = [one for one in result.rounds if one.decision == "kept"]
    assert len(writing) == len(patches(result)) == 5 and overlapped and result.verdict == "merge"
    assert [sum(line[:1] == "+" and line[:3] != "+++" for line in one.diff.splitlines()) for one in kept] == [1, 1, 1]
    rules = sorted((tmp_path / "prompt.md").read_text().removeprefix(PROMPT).splitlines(keepends=True))
    assert rules == sorted(RULES[queue] for queue in ("shipping", "bugs", "returns"))
    assert rows(tmp_path, "SELECT count(*) FROM calls")[0][0] == len(provider.requests)


@pytest.mark.slow
def test_proposals_that_were_made_before_an_outage_are_not_paid_for_again(tmp_path, provider):
    provider.behave = lambda request: Error(500) if " -> " in system_of(request)[:80] else by_focus(request)
    path = write_eval(tmp_path, tickets(150), hillclimb={"rounds": 7, "parallel": 3})
    with pytest.raises(Unfinished):
        hillclimb(path)
    provider.behave = by_focus
    result = hillclimb(path)
    assert result.verdict == "merge" and sum(map(is_proposal, provider.requests)) == 7
    assert sum(one.decision == "kept" for one in result.rounds) == 3


@pytest.mark.slow
def test_a_proposer_that_repeats_itself_is_asked_for_one_patch_at_a_time(tmp_path, provider):
    provider.behave = scripted(*(append(f"Note {n}.\n") for n in range(20)))
    result = hillclimb(write_eval(tmp_path, tickets(120)))
    assert [one.decision for one in patches(result)] == ["reverted"] * 10 and "stopped paying" in result.stopped
    assert sum(map(is_proposal, provider.requests)) == 10 + 7


@pytest.mark.slow
def test_a_climb_that_exhausts_train_opens_sealed_cases_for_good(tmp_path, provider):
    cases = tickets(200)
    path = write_eval(tmp_path, cases, hillclimb={"rounds": 3})
    provider.behave = scripted()
    hillclimb(path)
    before = dict(rows(path, "SELECT input, split FROM cases"))

    def app(request):
        """The three rules leave some held-out tickets wrong, and a fourth mends those."""
        text = request["messages"][-1]["content"]
        hard = "refund" in text and before[text] != "train" and "Mind refunds." not in system_of(request)
        return "other" if hard else router(request)

    provider.behave = scripted(append("".join(RULES.values())), append("Mind refunds.\n"), app=app)
    provider.requests.clear()
    result = hillclimb(path.parent, hint="Again.")
    after = dict(rows(path, "SELECT input, split FROM cases"))
    opened = {text for text in after if (before[text], after[text]) == ("sealed", "train")}
    assert [one.decision for one in patches(result)] == ["kept", "kept"] and result.verdict == "merge"
    assert opened & {case["input"] for case in failures([*filter(is_proposal, provider.requests)][1])}
    assert result.split["sealed"] == list(after.values()).count("sealed") >= 67
    assert rows(path, "SELECT DISTINCT split FROM trials JOIN cases USING (case_id) WHERE fresh") == [("sealed",)]
    assert "sealed cases to train" in result.model_dump_json()


@pytest.mark.slow
@pytest.mark.parametrize("applied", [True, False])
def test_a_continued_climb_gives_one_verdict_against_the_first_baseline(tmp_path, provider, applied):
    provider.behave = scripted(append(RULES["shipping"]), append(RULES["bugs"]), lambda request: NOTHING)
    path, prompt = write_eval(tmp_path, tickets(150), hillclimb={"rounds": 1}), tmp_path / "prompt.md"
    with pytest.raises(BadInput, match="no finished climb"):
        hillclimb(path, continued=True)
    first = hillclimb(path, apply=applied)
    second = hillclimb(path, apply=False, continued=True)
    assert [one.decision for one in second.rounds] == ["kept", "kept"] and second.continues == first.run_id
    assert second.gain.mean == pytest.approx(0.4, abs=0.03) and (second.verdict, second.details.attempt) == ("merge", 2)
    assert f"+{RULES['shipping']}+{RULES['bugs']}" in Path(second.patch).read_text()
    assert apply(path).applied == ["prompt.md"] and prompt.read_text() == PROMPT + RULES["shipping"] + RULES["bugs"]
    assert undo(path) and prompt.read_text() == PROMPT + RULES["shipping"] * applied

    fresh = rows(path, "SELECT count(*) FROM trials WHERE fresh")
    third = cli_json("hillclimb", path, "--continue", "--yes")
    assert third["details"]["attempt"] == 2 and rows(path, "SELECT count(*) FROM trials WHERE fresh") == fresh
    assert prompt.read_text() == PROMPT + RULES["shipping"] + RULES["bugs"]
    prompt.write_text("Mine.\n")
    with pytest.raises(BadInput, match="has changed since"):
        hillclimb(path, continued=True)
