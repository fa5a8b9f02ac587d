"""Runs on several machines with one remote."""

import random
from pathlib import Path

import pytest

from evalclimb.core.errors import BadInput
from evalclimb.flows import apply, baseline, hillclimb, report, verdict
from evalclimb.storage.runs import load_cases, load_results
from evalclimb.storage.store import Store
from evalclimb.storage.trials import transcripts
from evalclimb.tasks.offline.gates import apply_gates
from support.evals import router, tickets, write_eval
from support.git import commit, git
from support.proposers import append, scripted
from support.provider import system_of
from support.sharing.machines import history

pytestmark = pytest.mark.slow


def test_a_new_clone_is_held_to_the_shared_level_and_never_passes_without_it(tmp_path, provider, capsys):
    def gate(machine, prompt):
        path = write_eval(tmp_path / machine, tickets(40), prompt, remote="../drive/remote")
        first, *_ = apply_gates(path, baseline(path), no_regression=True)
        return first.status, first.message

    provider.behave = lambda request: "other" if "Broken" in system_of(request) else router(request)
    (tmp_path / "drive").mkdir()
    assert gate("laptop", "Route.")[0] == "warn"
    assert "Regression: -40.0 points" in gate("ci", "Broken.")[1]

    (tmp_path / "drive").rename(tmp_path / "unmounted")
    status, message = gate("worker", "Broken.")
    assert status == "fail" and "history alone" in message and "cannot be reached" in capsys.readouterr().err
    (tmp_path / "unmounted").rename(tmp_path / "drive")
    assert "Regression: -40.0 points" in gate("worker", "Broken.")[1], "its own first level gives way"
    assert history(tmp_path / "laptop") == history(tmp_path / "ci") == history(tmp_path / "worker")
    assert len(history(tmp_path / "ci")[0]) == 4


def test_a_laptop_that_is_behind_or_ahead_does_not_raise_the_level(tmp_path, provider):
    def edit(machine, prompt):
        write_eval(tmp_path / machine, tickets(40), prompt, remote="../remote")
        git(tmp_path / machine, "add", "-A")
        git(tmp_path / machine, "commit", "-m", "Edit")

    def gate(machine, accept=False):
        return apply_gates(tmp_path / machine, baseline(tmp_path / machine, accept=accept), no_regression=True)[0]

    provider.behave = lambda request: "other" if "Broken" in system_of(request) else router(request)
    git(tmp_path, "init", "-b", "main", "ci")
    edit("ci", "Route.")
    git(tmp_path, "clone", "ci", "laptop")
    edit("ci", "Broken.")
    gate("ci", accept=True)
    assert "at which the level was accepted" in gate("laptop").message
    git(tmp_path / "laptop", "pull")
    edit("laptop", "Mended.")
    assert "has not been pushed" in gate("laptop").message
    assert "+0.0 points" in gate("ci").message
    git(tmp_path / "ci", "pull", "../laptop")
    git(tmp_path / "laptop", "fetch")
    raised = gate("laptop")
    assert "A proven gain" in raised.message and "The level rises when" not in raised.message


def test_apply_does_not_take_another_machines_patch_for_this_ones(tmp_path, provider):
    def climb(machine, rule):
        provider.behave = scripted(append(f"parcel -> shipping\ncrash -> bugs\n{rule}\n"))
        return hillclimb(tmp_path / machine, apply=False).run_id

    for machine in ("mine", "yours", "new"):
        write_eval(tmp_path / machine, tickets(30), remote="../remote", hillclimb={"rounds": 1})
    mine, yours = climb("mine", "Be kind."), climb("yours", "Be brief.")
    with pytest.raises(BadInput, match=f"{yours}, from another machine.*{mine}"):
        apply(tmp_path / "mine")
    assert apply(tmp_path / "mine", mine).applied and "Be kind." in (tmp_path / "mine/prompt.md").read_text()
    assert apply(tmp_path / "yours").run_id == apply(tmp_path / "new").run_id == yours


def test_attachments_and_images_travel_with_their_run(tmp_path, provider):
    from PIL import Image

    cases = [{"input": f"Question {n}", "attachments": ["photo.png"], "expected": "yes"} for n in range(2)]
    a, b = (write_eval(tmp_path / name, cases, remote="../remote").parent for name in "ab")
    Image.frombytes("L", (200, 200), random.Random(0).randbytes(40_000)).save(a / "photo.png")
    provider.behave = lambda request: "yes"
    result, store = baseline(a), Store(b)
    assert report(b).is_relative_to(b)
    copy = Path(load_cases(store, result.provenance.cases)[0].attachments[0].path)
    assert copy.is_relative_to(b) and copy.read_bytes() == (a / "photo.png").read_bytes()
    stored = list(transcripts(store, result.run_id, load_results(store, result.run_id)))
    assert len(stored) == 2 and all(one.calls[0].request in provider.requests for one in stored)


@pytest.mark.parametrize("remote", ["../mnt/evals", "../mnt"])
def test_a_branch_passes_no_gate_on_a_lost_remote_and_main_founds_a_new_one(tmp_path, provider, remote):
    def gate(flow):
        return apply_gates(path, flow(path), no_regression=True)[0].status

    provider.behave = router
    (mount := tmp_path / "mnt").mkdir()
    path = write_eval(clone := tmp_path / "clone", tickets(10), remote=remote)
    commit(clone)
    git(clone, "checkout", "-b", "mine")
    assert [gate(baseline), gate(baseline), gate(verdict)] == ["fail"] * 3 and not (mount / "evals").exists()
    git(clone, "checkout", "main")
    assert gate(baseline) == "warn"
    git(clone, "checkout", "mine")
    assert "fail" not in (gate(baseline), gate(verdict))
