"""`--no-regression` and the accepted level."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from evalclimb.cli.main import app
from evalclimb.core.errors import BadInput
from evalclimb.flows import baseline, nightly, regrade
from evalclimb.tasks.offline.gates import apply_gates
from support.evals import cli, tickets, write_eval
from support.git import git
from support.provider import system_of, user_of

CASES = tickets(100)
NUMBERS = {case["input"].split()[0]: number for number, case in enumerate(CASES)}


@pytest.fixture
def run(tmp_path, provider):
    """Runs an app that fails its first `broken` cases, and returns the gate."""

    def behave(request):
        number = NUMBERS[user_of(request).split()[0]]
        return "other" if number < int(system_of(request).split()[0]) else CASES[number]["expected"]

    def run(broken, cases=CASES, commit=False, flow=baseline, accept=False, **settings):
        path = write_eval(tmp_path, cases, f"{broken} are broken.", **settings)
        if commit:
            git(tmp_path, "add", "-A")
            git(tmp_path, "commit", "--allow-empty", "-m", "Edit")
        return apply_gates(path, flow(path, accept=accept), no_regression=True)[0]

    provider.behave = behave
    return run


@pytest.mark.slow
def test_the_level_rises_with_a_gain_and_falls_only_when_accepted(run):
    assert [run(broken).status for broken in (30, 0, 4, 8, 8)] == ["warn", "pass", "pass", "fail", "fail"]
    assert [run(8, accept=True).status, run(11).status] == ["pass", "pass"]


@pytest.mark.slow
def test_the_command_fails_on_a_fall_until_it_is_accepted(run, tmp_path):
    run(0), run(20)
    options = [["--no-regression"], [], ["--no-regression"], ["--accept"], ["--no-regression"]]
    assert [cli("baseline", tmp_path, *given).returncode for given in options] == [1, 0, 1, 0, 0]


@pytest.mark.slow
def test_only_commits_on_the_default_branch_move_the_level(run, tmp_path, provider):
    git(tmp_path, "init", "-b", "main")
    git(tmp_path, "commit", "--allow-empty", "-m", "Start")
    git(tmp_path, "checkout", "-b", "edit")
    first = run(0, commit=True)
    assert first.status == "warn" and "no accepted level yet" in first.message
    assert run(20, commit=True).status == "fail"
    provider.requests.clear()
    with pytest.raises(BadInput, match="That is `main`, and this run is on `edit`"):
        run(1, accept=True)
    assert not provider.requests

    git(tmp_path, "checkout", "--force", "main")
    assert run(20, commit=True).status == "warn"
    assert "when a commit on the default branch" in run(0).message, "an edit that is not committed"
    git(tmp_path, "checkout", "-b", "better")
    assert "A proven gain" in run(0, commit=True).message
    assert "+0.0 points" in run(20, commit=True).message


def test_editing_the_cases_hides_no_fall(run):
    run(0, CASES[:60])
    reworded = [case | {"input": f"{case['input']} please"} for case in CASES[:60]]
    edited = run(20, reworded)
    assert edited.status == "fail" and "from before an edit: 60 cases" in edited.message
    renamed = run(20, [case | {"id": f"new-{case['id']}"} for case in reworded])
    assert renamed.status == "fail" and "only 0 of the level's 60 cases" in renamed.message
    removed = run(20, CASES[20:60])
    assert removed.status == "warn" and "20 cases that the level has" in removed.message


def test_added_cases_get_a_level_and_leave_the_others_theirs(run):
    run(0, CASES[50:])
    added = run(0, CASES, repeats=2)
    assert added.status == "warn" and "50 cases with no level yet" in added.message
    assert "Regression: -20.0 points" in run(20).message


def test_a_new_code_grader_grades_the_level_again_and_pruning_takes_nothing(run, tmp_path):
    run(0, CASES[:40])
    fall = run(20, CASES[:40], grader={"type": "contains"})
    assert fall.status == "fail" and "-50.0 points" in fall.message and "graded again" in fall.message
    for table in ("trials", "grades"):
        shutil.rmtree(tmp_path / ".evalclimb" / table)
    assert "-50.0 points" in run(20, CASES[:40], grader={"type": "contains"}).message
    unknown = run(20, CASES[:40], grader={"type": "label"})
    assert unknown.status == "fail" and "Nothing was compared" in unknown.message


@pytest.mark.slow
def test_a_new_program_grader_fails_the_gate_until_the_level_is_graded_again(run, tmp_path):
    run(0)
    (tmp_path / "grade.py").write_text("def grade(output, expected):\n    return output == expected\n")
    program = {"type": "python", "function": "grade.py:grade"}
    gate = run(0, grader=program)
    assert gate.status == "fail" and "Nothing was compared" in gate.message
    regrade(tmp_path, gate.message.split("regrade eval.yaml ")[1].split("`")[0])
    assert [run(broken, grader=program).status for broken in (0, 20)] == ["warn", "fail"]


@pytest.mark.slow
def test_nights_and_baselines_share_the_level(run):
    run(0, CASES[:40])
    assert run(20, CASES[:40], flow=nightly).status == "fail", "the first night has no history, but there is a level"
    run(0, CASES[:40], flow=nightly)
    run(20, CASES[:40], accept=True)
    assert run(20, CASES[:40], flow=nightly).status == "pass"


@pytest.mark.slow
def test_a_night_on_a_branch_stays_out_of_the_default_branchs_history(run, tmp_path):
    git(tmp_path, "init", "-b", "main")
    run(0, commit=True, flow=nightly)
    git(tmp_path, "checkout", "-b", "edit")
    assert "1 earlier night" in run(40, commit=True, flow=nightly).message
    run(40, flow=nightly, accept=True)
    git(tmp_path, "checkout", "main")
    assert "Regression: 40.0 points below 1 earlier night" in run(40, commit=True, flow=nightly).message


def test_the_workflow_has_real_commands_and_no_run_shares_a_nightly_s_group():
    workflow = yaml.safe_load((Path(__file__).parents[3] / "examples/github_actions/evals.yaml").read_text())
    lines = [shlex.split(step.get("run", "")) for step in workflow["jobs"]["evals"]["steps"]]
    commands = [
        app.parse_args(line[1:], exit_on_error=False)[0].__name__ for line in lines if line[:1] == ["evalclimb"]
    ]
    assert commands == ["sync", "verdict", "baseline", "baseline", "nightly", "sync"]
    assert "github.event.pull_request.number || github.run_id" in workflow["concurrency"]["group"]
