"""An eval made in Python, through the flows."""

import asyncio
import sys
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from evalclimb import BadInput, Case, Eval, Problem, Proposal
from evalclimb.flows import baseline, compare, hillclimb, ladder, nightly, pipeline, regrade, runs, sql, undo
from support.evals import MODEL, TOPICS, tickets
from support.provider import user_of


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.txt").write_text("invoice -> billing\n")


def make(app, name="router", count=5, **more):
    return Eval(name=name, cases=tickets(count), app=app, grader="exact", repeats=1, **more)


def test_a_function_and_a_lambda_make_a_baseline(tmp_path):
    def route(text):
        return "shipping"

    cases = [Case(input="Where is my parcel?", expected="shipping")]
    eval = Eval(name="router", cases=cases, app=route, grader=lambda output, expected: output == expected, repeats=1)
    result = baseline(eval)
    assert (result.score.mean, result.cost_usd) == (1, None)
    assert "no sandbox" in Path(result.report).read_text()
    assert {path.name for path in tmp_path.iterdir()} == {".evalclimb", "rules.txt"}
    baseline(make(route, "other"))
    assert [row["run_id"] for row in runs(eval)] == [result.run_id]


def test_crashes_and_hangs_score_zero():
    release = threading.Event()

    def route(text):
        if "parcel" in text:
            release.wait(60)
        return {word: TOPICS[word] for word in ("invoice", "password", "refund")}[text.split()[2]]

    result = baseline(make(route, timeout=1))
    release.set()
    assert (result.score.mean, result.trials["error"], result.trials["timeout"]) == (0.6, 1, 1)


def counting(calls, answer):
    def route(text):
        calls.append(text)
        return answer

    return route


def test_trials_are_reused_only_with_a_version_and_the_same_code():
    calls = []
    for app, expected in [
        (counting(calls, "billing"), 5),
        (counting(calls, "billing"), 5),
        ({"function": counting(calls, "billing"), "version": "1"}, 5),
        ({"function": counting(calls, "billing"), "version": "1"}, 1),  # One live trial checks the stored ones.
        ({"function": counting(calls, "account"), "version": "1"}, 5),
    ]:
        before = len(calls)
        baseline(make(app))
        assert len(calls) - before <= 1 if expected == 1 else len(calls) - before == expected


def test_an_interrupted_run_is_resumed_only_by_the_same_code(provider):
    def asking(prompt):
        def route(text, client):
            request = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": prompt + text}]}
            return client.messages.create(**request).content[0].text

        return route

    with pytest.raises(Problem, match="budget"):
        baseline(make(asking("a"), count=20, concurrency=1, budget_usd=0.001))
    paid = len(provider.requests)
    changed = baseline(make(asking("b"), count=20))
    assert 0 < paid < 20 and len(provider.requests) == paid + 20 and changed.cost_usd > 0
    baseline(make(asking("a"), count=20))
    assert len(provider.requests) == 40


def follow_rules(text, files):
    rules = dict(line.split(" -> ") for line in files["rules.txt"].splitlines())
    return rules.get(text.split()[2], "other")


def add_rules(evidence):
    rules = {f"{case.input.split()[2]} -> {case.expected}\n" for case in evidence.failures}
    return {"rules.txt": evidence.files["rules.txt"] + "".join(sorted(rules))}


def test_a_function_is_climbed_by_a_function():
    eval = make(follow_rules, count=100, proposer=add_rules, hillclimb={"editable": ["rules.txt"]})
    result = hillclimb(eval)
    assert (result.verdict, result.applied) == ("merge", ["rules.txt"]) and result.gain.mean > 0.6
    assert baseline(eval).score.mean == 1
    undo(eval)
    assert Path("rules.txt").read_text() == "invoice -> billing\n"


def test_a_climb_that_the_function_could_not_see_runs_no_trial():
    calls = []
    eval = make(counting(calls, "x"), count=100, proposer=add_rules, hillclimb={"editable": ["rules.txt"]})
    with pytest.raises(BadInput, match="would not see a patch"):
        hillclimb(eval)
    assert not calls and sql(eval, "SELECT count(*) FROM trials").rows() == [(0,)]


@pytest.mark.slow
def test_the_other_flows_take_an_eval_inside_a_running_loop():
    async def notebook_cell():
        eval = make(follow_rules, count=100, proposer=add_rules, hillclimb={"editable": ["rules.txt"]})
        first = nightly(eval)
        assert first.score.mean == regrade(eval).score.mean == 0.2
        assert pipeline(eval, yes=True).verdict == "merge"
        assert compare(eval, first.run_id, baseline(eval).run_id).gain.mean == pytest.approx(0.8)

    asyncio.run(notebook_cell())


def test_a_ladder_moves_a_functions_client_and_refuses_a_function_without_one(provider):
    async def route(text, client):
        request = {"model": "unused", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
        return (await client.messages.create(**request)).content[0].text

    models = ["claude-haiku-5-5", MODEL]
    ladder(make(route), models=models, efforts=["low"], yes=True)
    assert {request["model"] for request in provider.requests} == {*models}
    with pytest.raises(BadInput, match="`client`"):
        ladder(make(lambda text: "billing"), models=models, efforts=["low"], yes=True)


def test_a_command_proposer_climbs_a_function():
    Path("propose.py").write_text(
        f"open('rules.txt', 'w').writelines(f'{{a}} -> {{b}}\\n' for a, b in {[*TOPICS.items()]})"
    )
    proposer = {"command": [sys.executable, "propose.py"]}
    result = hillclimb(make(follow_rules, count=100, proposer=proposer, hillclimb={"editable": ["rules.txt"]}))
    assert result.verdict == "merge"


def test_a_patch_of_api_settings_reaches_the_client_and_writes_no_settings_file(provider, tmp_path):
    def route(text, client):
        request = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
        return client.messages.create(**request).content[0].text

    provider.behave = lambda request: TOPICS[user_of(request).split()[2]] if request["max_tokens"] > 9 else "other"
    proposal = Proposal(settings={"max_tokens": 50})
    result = hillclimb(
        make(route, count=60, proposer=lambda evidence: proposal, hillclimb={"editable": ["max_tokens"]})
    )
    assert (result.verdict, result.applied) == ("merge", [])
    assert "max_tokens" in " ".join(result.provenance.notes)
    assert {path.name for path in tmp_path.iterdir()} == {".evalclimb", "rules.txt"}


@pytest.mark.parametrize(
    ("returned", "expected", "grader"),
    [
        (1, 1, lambda output, expected: output == expected),
        (np.False_, np.False_, lambda output, expected: output is expected),
        ("1", "1", lambda output, expected: output == expected),
        ('{"label": "a"}', "a", lambda output, expected: f'"{expected}"' in output.strip()),
        ({"label": "a"}, "a", lambda output, expected: output["label"] == expected),
    ],
)
@pytest.mark.slow
def test_a_function_grader_gets_what_the_function_app_returned(returned, expected, grader):
    cases = [Case(input=f"case {n}", expected=expected) for n in range(4)]
    eval = Eval(cases=cases, app=lambda _: returned, grader=grader, repeats=1)
    result = pipeline(eval)
    assert result.score.mean == regrade(eval).score.mean == 1
    assert [check for check in result.checks if check.status == "fail"] == []


def test_a_grader_that_needs_expected_is_refused_cases_without_one():
    rows = [{"input": "a", "label": "b"}]
    with pytest.raises(BadInput, match="no case has one"):
        baseline(Eval(cases=rows, app=str, grader=lambda output, expected: output == expected))


def test_a_data_frame_gives_its_rows_as_cases():
    frame = pl.DataFrame({"input": ["a", "b"], "expected": ["a", "c"]})
    assert baseline(Eval(cases=frame, app=str, grader="exact", repeats=1)).score.mean == 0.5


def test_a_run_is_not_resumed_after_its_function_s_data_was_changed_in_place(provider):
    config = {"answer": "billing"}

    def route(text, client):
        client.messages.create(model=MODEL, max_tokens=9, messages=[{"role": "user", "content": text}])
        return config["answer"]

    with pytest.raises(Problem, match="budget"):
        baseline(make(route, count=20, concurrency=1, budget_usd=0.001))
    config["answer"] = "other"
    assert baseline(make(route, count=20)).score.mean == 0


def test_from_python_the_cause_of_a_doubtful_or_void_score_is_shown(capsys):
    baseline(make(lambda text: {}[text]))
    assert "Warning (plumbing): The app lost 5 of 5 trials" in capsys.readouterr().err
    with pytest.raises(Problem, match="'pass', which is not a grade"):
        baseline(Eval(cases=tickets(5), app=str, grader=lambda output: "pass"))
