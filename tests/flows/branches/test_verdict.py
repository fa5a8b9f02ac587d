"""`verdict` on a prompt that was edited by hand."""

import json
import re
import shlex
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evalclimb.cli.main import execute
from evalclimb.core.errors import BadInput, BudgetSpent
from evalclimb.flows import baseline, compare, failures, hillclimb, regrade, report, runs, verdict
from support.browser import HOSTILE, check_page
from support.evals import MODEL, PROMPT, router, rows, tickets, write_eval
from support.git import commit, git, state, write
from support.proposers import append, scripted
from support.provider import KEY, system_of, user_of

FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"


@pytest.fixture
def on_branch(tmp_path, provider):
    def make(cases=None, **settings):
        provider.behave = router
        path = write_eval(tmp_path, cases or tickets(60), **settings)
        commit(tmp_path)
        git(tmp_path, "checkout", "-b", "mine")
        return path

    return make


def splits_run(path, run_id):
    query = f"SELECT DISTINCT split FROM results JOIN cases USING (case_id) WHERE run_id = '{run_id}' ORDER BY 1"
    return [split for (split,) in rows(path, query)]


def test_a_real_fix_is_merged_on_paired_held_out_trials(on_branch, tmp_path, provider):
    path = on_branch()
    write(tmp_path, {"prompt.md": f"{PROMPT}{FIX}<script>"})
    before, result = state(tmp_path), verdict(path, "main")
    assert (result.verdict, result.details.attempt, result.details.final.mean) == (
        "merge",
        1,
        1,
    ) and result.gain.low > 0
    assert state(tmp_path) == before
    fixed = [FIX in system_of(request) for request in provider.requests]
    old, new = (
        sorted(user_of(r) for r in provider.requests if (FIX in system_of(r)) == side) for side in (False, True)
    )
    assert old == new and sum(a != b for a, b in pairwise(fixed)) > len(fixed) / 5
    assert splits_run(path, result.run_id) == ["sealed", "test"]
    page = Path(result.report).read_text()
    assert "+parcel -&gt; shipping" in page and "+&lt;script&gt;" in page
    assert report(path, result.run_id).read_text() == page
    main = git(tmp_path, "rev-parse", "main")
    assert rows(path, "SELECT kind, verdict, commit, branch, dirty FROM runs") == [
        ("verdict", "merge", main, "mine", True)
    ]


@pytest.mark.slow
def test_the_same_answers_are_a_warning_only_where_a_gain_was_meant(on_branch, tmp_path):
    path = on_branch(tickets(10))
    write(tmp_path, {"prompt.md": f"{PROMPT}Be kind.\n"})
    for no_worse, status in (False, "warn"), (True, "pass"):
        assert {one.name: one.status for one in verdict(path, "main", no_worse).checks}["same answers"] == status


def test_no_difference_runs_nothing(on_branch, tmp_path, provider):
    path = on_branch()
    write(tmp_path, {"README.md": "No part of the app."})
    result = verdict(path)
    assert (result.verdict, result.gain.cases, result.details.attempt, result.diff) == ("do-not-merge", 0, None, "")
    assert provider.requests == [] and "the same as at" in Path(result.report).read_text()


@pytest.mark.slow
def test_gates_and_their_files(on_branch, tmp_path, capsys):
    cases = tickets(100)
    path, files = on_branch(cases), ["--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md"]

    def run(*flags):
        code = execute(["verdict", str(path), "--against", "main", "--json", *map(str, flags)])
        return code, json.loads(capsys.readouterr().out)

    assert run("--no-worse", "--require-merge", "--no-regression", "--min-score", 0.3, *files)[0] == 0
    assert run("--min-score", 0.6)[0] == run("--require-merge")[0] == 1
    write(tmp_path, {"prompt.md": f"{PROMPT}invoice -> bugs\npassword -> bugs\n"})
    code, result = run("--no-regression", *files)
    assert (code, result["verdict"], result["gates"][0]["status"]) == (1, "do-not-merge", "fail")
    summary, tests = (tmp_path / "s.md").read_text(), ElementTree.parse(tmp_path / "j.xml")
    assert "+invoice -> bugs" in summary and not any(case["input"] in summary for case in cases)
    assert "Regression" in tests.find(".//testcase[@name='no-regression']/failure").get("message")
    assert execute(["verdict", str(path)]) == 0 and "Verdict: do-not-merge" in capsys.readouterr().out


@pytest.mark.slow
def test_a_model_migration_is_proved_no_worse_under_todays_cases(on_branch, provider):
    path = on_branch([case | {"expected": "outdated"} for case in tickets(5, seed=1)])
    write_eval(path.parent, tickets(150), app={"model": "claude-haiku-5-5", "system_prompt": "prompt.md"})
    result = verdict(path, "main", no_worse=True)
    assert (result.verdict, result.against.setup, result.provenance.setup) == ("merge", MODEL, "claude-haiku-5-5")
    assert {(r["model"], r["max_tokens"] == 64) for r in provider.requests} == {
        (MODEL, True),
        ("claude-haiku-5-5", False),
    }
    assert result.details.baseline.mean > 0.3 and f"-model: {MODEL}" in result.diff
    provider.behave = lambda request: router(request) if request["model"] == MODEL else "billing"
    assert verdict(path, "main", no_worse=True).verdict == "do-not-merge"


@pytest.mark.slow
def test_tries_are_counted_by_branch_and_a_resumed_one_once(on_branch, tmp_path, provider):
    path = on_branch(budget_usd=0.003)
    write(tmp_path, {"prompt.md": f"{PROMPT}Be kind.\n"})
    with pytest.raises(BudgetSpent):
        verdict(path, "main")
    path.write_text(path.read_text().replace("0.003", "5"))
    first = verdict(path, "main")
    asked = [(system_of(request), user_of(request)) for request in provider.requests]
    assert (first.details.attempt, len(runs(path))) == (1, 1) and len(asked) - len(set(asked)) <= 1  # The live check.
    write(tmp_path, {"prompt.md": f"{PROMPT}Be brief.\n"})
    assert verdict(path, "main").details.attempt == 2
    git(tmp_path, "checkout", "-b", "yours")
    write(tmp_path, {"prompt.md": f"{PROMPT}Be quick.\n"})
    assert verdict(path, "main").details.attempt == 1


@pytest.mark.slow
def test_a_climb_uses_up_the_test_cases_and_reading_is_reported(on_branch, tmp_path, provider):
    path = on_branch()
    write(tmp_path, {"prompt.md": f"{PROMPT}Be kind.\n"})
    assert "were read" not in verdict(path, "main").details.summary
    git(tmp_path, "checkout", "-b", "climbing")
    baseline(path)
    failures(path, None, True)
    provider.behave = scripted(append(FIX))
    climb = hillclimb(path)
    assert (climb.verdict, climb.details.attempt) == ("merge", 1) and "were read" in climb.details.summary
    result = verdict(path, "main")
    assert splits_run(path, result.run_id) == ["sealed"] and "were read" in result.details.summary


@pytest.mark.slow
@pytest.mark.browser
def test_a_must_pass_case_in_train_is_a_guardrail_and_the_page_shows_the_diff(on_branch, tmp_path):
    path = on_branch(
        [*tickets(60), {"input": "urgent invoice", "expected": "billing", "must_pass": True, "split": "train"}]
    )
    write(tmp_path, {"prompt.md": f"{PROMPT}{FIX}urgent -> bugs\n{HOSTILE}"})
    result = verdict(path, "main")
    assert result.verdict == "do-not-merge" and "must-pass" in result.details.summary
    check_page(Path(result.report), shows=[HOSTILE, "It breaks 1 must-pass case."])


@pytest.mark.slow
def test_a_git_ref_names_the_run_of_its_commit(on_branch, tmp_path):
    path = on_branch(tickets(10))
    on_main = baseline(path).run_id
    write(tmp_path, {"prompt.md": PROMPT + FIX})
    dirty = baseline(path).run_id
    commit(tmp_path)
    with pytest.raises(BadInput, match=f"No baseline run of `mine`.*{dirty}"):
        compare(path, "main", "mine")
    baseline(path)
    assert compare(path, "main", "mine").gain.mean == pytest.approx(0.6)
    assert report(path, "HEAD~1").parent.name == regrade(path, "main").regraded_run == on_main
    assert [run["dirty"] for run in runs(path)] == [False, False, True, False]
    git(tmp_path, "tag", dirty[-6:], "main")  # As a branch `e2e` is a part of some run's id.
    assert regrade(path, dirty[-6:]).regraded_run == on_main and report(path, dirty[-5:]).parent.name == dirty


@pytest.mark.slow
def test_a_small_eval_keeps_its_verdict_after_a_climb(on_branch, tmp_path, provider):
    path = on_branch(tickets(35))
    provider.behave = scripted(append(FIX))
    assert hillclimb(path).applied
    result = verdict(path, "main")
    assert splits_run(path, result.run_id) == ["test"] and "divided by 4 " in result.details.method
    write(tmp_path, {"prompt.md": f"{PROMPT}invoice -> bugs\npassword -> bugs\n"})
    assert execute(["verdict", str(path), "--no-regression"]) == 1


@pytest.mark.slow
def test_a_fall_fails_the_gate_where_no_fall_could_be_proved(on_branch, tmp_path, capsys):
    path = on_branch(tickets(7))
    write(tmp_path, {"prompt.md": f"{PROMPT}Be kind.\n"})
    assert execute(["verdict", str(path), "--no-regression"]) == 0
    write(tmp_path, {"prompt.md": f"{PROMPT}invoice -> bugs\npassword -> bugs\n"})
    assert execute(["verdict", str(path), "--no-regression"]) == 1


@pytest.mark.slow
def test_cases_that_the_edit_quotes_do_not_judge_it_and_its_diff_hides_them_and_keys(on_branch, tmp_path):
    cases = [case | {"split": ("train", "test", "sealed")[n // 5 % 3]} for n, case in enumerate(tickets(90))]
    pasted = [case for case in cases if case["split"] != "train" and case["expected"] == "shipping"]
    path, lines = on_branch(cases), "".join(f"{case['input']} -> shipping\n" for case in pasted)
    write(tmp_path, {"prompt.md": f"{PROMPT}{lines}Use {KEY}.\n"})
    result = verdict(path, "main")
    assert (result.verdict, result.gain.mean, result.gain.cases) == ("do-not-merge", 0, 60 - len(pasted))
    assert f"quotes {len(pasted)} held-out cases" in " ".join(result.provenance.notes)
    assert not [text for text in (KEY, *(case["input"] for case in pasted)) if text in result.diff]


@pytest.mark.slow
def test_failures_passes_over_a_verdict_and_other_branches(on_branch, tmp_path):
    path = on_branch()
    scored = baseline(path).run_id
    write(tmp_path, {"prompt.md": f"{PROMPT}Be kind.\n"})
    judged = verdict(path, "main").run_id
    assert {one.run_id for one in failures(path)} == {scored}
    assert {one.run_id for one in failures(path, all=True)} == {judged}
    git(tmp_path, "checkout", "-b", "yours")
    assert baseline(path, limit=5).run_id == failures(path)[0].run_id
    git(tmp_path, "checkout", "mine")
    assert failures(path)[0].run_id == scored


@pytest.mark.slow
def test_the_workflow_judges_a_pull_request_against_the_commit_that_it_was_merged_with(
    on_branch, tmp_path, tmp_path_factory, monkeypatch, capsys
):
    on_branch()
    write(tmp_path, {"prompt.md": f"{PROMPT}Be kind.\n"})
    commit(tmp_path)
    git(tmp_path, "checkout", "--detach", "main")
    git(tmp_path, "merge", "--no-ff", "mine")
    git(tmp_path, "update-ref", "refs/pull/1/merge", merged := git(tmp_path, "rev-parse", "HEAD"))
    git(tmp_path, "checkout", "main")
    write(tmp_path, {"prompt.md": PROMPT + FIX})
    commit(tmp_path, "Main gains while the job waits")
    git(job := tmp_path_factory.mktemp("job"), "init")
    git(job, "fetch", "--depth=2", f"file://{tmp_path}", "main:refs/remotes/origin/main", "refs/pull/1/merge")
    git(job, "checkout", merged)
    monkeypatch.chdir(job)
    told = {"ACTIONS": "true", "WORKSPACE": job, "REF": "refs/pull/1/merge", "HEAD_REF": "mine", "SHA": merged}
    for name, value in told.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    workflow = (Path(__file__).parents[3] / "examples/github_actions/evals.yaml").read_text()
    assert execute([*shlex.split(re.search("run: evalclimb (verdict .*)", workflow)[1]), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gain"]["mean"] == 0
    assert [(run["commit"], run["branch"]) for run in runs(job)] == [(merged, "mine")]
