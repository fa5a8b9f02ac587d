import asyncio
import json
from pathlib import Path

import pytest

from evalclimb.core.errors import BadInput, BudgetSpent, Unfinished
from evalclimb.flows import baseline, report, runs
from support.evals import MODEL, router, rows, tickets, write_eval
from support.provider import CUT_STREAM, DROP, KEY, Error, Raw, reply, user_of


def test_scores_by_case_and_stores_every_transcript(tmp_path, provider):
    provider.behave = router
    path = write_eval(tmp_path, tickets(20), repeats=3)
    result = baseline(path)
    assert (result.score.mean, result.score.cases) == (pytest.approx(0.4), 20)
    assert result.score.low < 0.25 and result.score.high > 0.55
    assert result.trials == {"ok": 60, "truncated": 0, "refused": 0, "timeout": 0, "error": 0, "grader_error": 0}
    assert {"grader", "plumbing", "headroom", "noise"} <= {check.name for check in result.checks}
    billed = sum(2 * m["usage"]["input_tokens"] + 10 * m["usage"]["output_tokens"] for m in provider.replies) / 1e6
    assert result.cost_usd == pytest.approx(billed)
    assert rows(path, "SELECT count(*), sum(score) FROM trials") == [(60, 24)]
    assert rows(path, "SELECT count(*), any_value(model) FROM calls WHERE role = 'app'") == [(60, MODEL)]
    assert rows(path, "SELECT count(*) FROM cases") == [(20,)]
    assert rows(path, f"SELECT count(*) FROM trials WHERE transcript LIKE '%{KEY}%'") == [(0,)]
    lines = Path(result.report).with_name("trials.jsonl").read_text().splitlines()
    assert len({(row["case_id"], row["repeat"]) for row in map(json.loads, lines)}) == 60
    page = Path(result.report).read_text()
    Path(result.report).unlink()
    assert report(path).read_text() == page
    assert [run["run_id"] for run in runs(path)] == [result.run_id]


@pytest.mark.slow
def test_a_change_invalidates_exactly_what_depends_on_it(tmp_path, provider):
    provider.behave = router
    cases = tickets(10)

    def run(*, fresh=False, **changes):
        before = len(provider.requests)
        result = baseline(write_eval(tmp_path, cases, **changes), fresh=fresh)
        return len(provider.requests) - before, round(result.score.mean, 2)

    assert run() == (10, 0.4)
    cases.reverse()
    assert run() == (1, 0.4)  # The one call checks which model is served.
    cases[0]["expected"] = "other"
    assert run() == (1, 0.5)
    cases[1]["input"] += " please"
    assert run() == (1, 0.5)
    assert run(repeats=2) == (10, 0.5)
    assert run(prompt="parcel -> shipping") == (10, 0.7)
    assert run(fresh=True) == (10, 0.5)


def test_the_apps_failures_score_0_and_the_providers_are_left_out(tmp_path, provider):
    async def behave(request):
        text = user_of(request)
        await asyncio.sleep(30 if text == "hang" else 0)
        thinking = [{"type": "thinking", "thinking": "no", "signature": "s"}, {"type": "text", "text": "yes"}]
        faults = {
            "cut": reply("yes", "max_tokens"),
            "refuse": reply([], "refusal"),
            "bad": Error(400),
            "down": Error(500),
        }
        return faults.get(text, reply(thinking))

    provider.behave = behave
    inputs = ["a", "b", "c", "d", "cut", "refuse", "bad", "down", "hang"]
    path = write_eval(tmp_path, [{"id": text, "input": text, "expected": "yes"} for text in inputs], timeout=2)
    result = baseline(path)
    assert result.trials == {"ok": 4, "truncated": 1, "refused": 1, "timeout": 1, "error": 2, "grader_error": 0}
    assert (result.score.mean, result.score.cases, result.finished_score.mean) == (4 / 7, 7, 0.8)
    assert rows(path, "SELECT cost_usd > 0 FROM trials WHERE status = 'truncated'") == [(True,)]

    provider.behave, provider.requests = lambda request: "yes", []
    assert baseline(path).trials["ok"] == 7
    assert sorted(map(user_of, provider.requests)) == ["bad", "down", "hang"]
    assert rows(path, "SELECT (SELECT count(*) FROM trials), (SELECT count(*) FROM attempts)") == [(9, 12)]


@pytest.mark.parametrize("max_tokens", [64, 30_000], ids=["whole", "streamed"])
def test_passing_faults_are_retried(tmp_path, provider, max_tokens):
    faults = [Error(429), Error(529), DROP, Raw(b"<html>"), Raw(b'{"content": 3}'), CUT_STREAM, Error(503)]
    waiting = {case["input"]: fault for case, fault in zip(tickets(10), faults, strict=False)}
    provider.behave = lambda request: waiting.pop(user_of(request), None) or router(request)
    app = {"model": MODEL, "system_prompt": "prompt.md", "max_tokens": max_tokens}
    result = baseline(write_eval(tmp_path, tickets(10), app=app))
    assert (result.trials["ok"], result.score.mean, len(provider.requests)) == (10, pytest.approx(0.4), 17)


def test_concurrency_backs_off_and_loses_nothing(tmp_path, provider):
    refused = []

    async def behave(request):
        if provider.in_flight > 8:
            refused.append(request)
            return Error(429, headers={"retry-after-ms": "20"})
        await asyncio.sleep(0.02)
        return router(request)

    provider.behave = behave
    result = baseline(write_eval(tmp_path, tickets(400), concurrency=64))
    assert result.trials["ok"] == 400
    assert 0 < len(refused) < 800


def test_an_outage_stops_early_and_the_next_run_tries_again(tmp_path, provider):
    provider.behave = lambda request: Error(500)
    path = write_eval(tmp_path, tickets(200), concurrency=4)
    with pytest.raises(Unfinished, match="in a row failed at the provider"):
        baseline(path)
    assert len({user_of(request) for request in provider.requests}) < 20
    provider.behave = router
    assert baseline(path).trials["ok"] == 200
    assert [run["status"] for run in runs(path)] == ["finished"]


@pytest.mark.parametrize(
    ("fault", "problem", "says"),
    [
        (Error(401), BadInput, "ANTHROPIC_API_KEY"),
        (Error(404), Unfinished, f"{MODEL} was not found"),
        (Error(429, code="enforced_spend_limit_reached"), Unfinished, "cannot spend more"),
    ],
)
def test_a_hopeless_request_is_sent_once(tmp_path, provider, fault, problem, says):
    provider.behave = lambda request: fault
    with pytest.raises(problem, match=says):
        baseline(write_eval(tmp_path, tickets(50)))
    assert len(provider.requests) == 1


def test_the_budget_holds_across_resumes(tmp_path, provider):
    provider.behave = lambda request: reply(router(request), input_tokens=100, output_tokens=60)
    each = (100 * 2 + 60 * 10) / 1e6
    path = write_eval(tmp_path, tickets(100), budget_usd=0.04)
    for _ in range(2):
        with pytest.raises(BudgetSpent, match="budget_usd"):
            baseline(path)
        assert 0.035 < len(provider.requests) * each <= 0.04
    result = baseline(write_eval(tmp_path, tickets(100), budget_usd=0.1))
    assert (len(provider.requests), result.cost_usd) == (100, pytest.approx(100 * each))


def test_an_unknown_price_is_null_and_cannot_pass_a_budget(tmp_path, provider):
    app = {"model": "invented", "system_prompt": "prompt.md", "max_tokens": 64}
    with pytest.raises(BadInput, match="price of invented is unknown"):
        baseline(write_eval(tmp_path, tickets(5), app=app, budget_usd=5))
    assert not provider.requests
    assert baseline(write_eval(tmp_path, tickets(5), app=app)).cost_usd is None
    provider.behave = lambda request: reply("ok", input_tokens=1000, output_tokens=10)
    priced = write_eval(tmp_path, tickets(5), app=app, budget_usd=5, prices={"invented": {"input": 1, "output": 100}})
    assert baseline(priced, fresh=True).cost_usd == pytest.approx(0.01)


def test_awkward_text_and_folders_survive(tmp_path, provider):
    text = "badge shows {{ qty }} and {# x \x00 \r\n 'é' \u2028"
    provider.behave = lambda request: user_of(request) + "\ud83d"
    path = write_eval(tmp_path / "it's [a] x=1 {b} *", [{"id": "../x", "input": text, "expected": "x"}])
    baseline(path)
    assert user_of(provider.requests[0]) == text
    assert rows(path, "SELECT case_id, output FROM trials") == [("../x", text + "\ufffd")]
