"""Stores that share a folder. No model is called: the runs are those of the older formats' archives."""

import hashlib
import json
import os
import shutil

import pytest

from evalclimb.apps.entry import take_snapshot
from evalclimb.apps.isolation.commands import CommandRunner
from evalclimb.apps.isolation.environment import app_environment
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.loading import load_eval
from evalclimb.storage.journal import Journal
from evalclimb.storage.notes import AcceptedLevel
from evalclimb.storage.runs import Run, list_runs, load_reads, load_splits, save_reads, save_run, save_splits
from evalclimb.storage.sharing.entries import entry_name
from evalclimb.storage.sharing.levels import load_level, load_levels, move_levels
from evalclimb.storage.sharing.uses import load_uses
from evalclimb.storage.store import Store
from evalclimb.storage.trials import generations, mark_stale
from evalclimb.tasks.offline.browse import report, runs
from evalclimb.tasks.offline.housekeeping import tidy
from evalclimb.tasks.offline.syncing import sync
from support.evals import rows, tickets, write_eval
from support.sharing.machines import configure, from_archive, history, linked
from support.sharing.writers import give_verdict


@pytest.fixture
def remote(tmp_path):
    return tmp_path / "remote"


@pytest.fixture
def pair(tmp_path, remote):
    """A store with three runs, which it has sent, and a new clone."""
    sync(first := from_archive(tmp_path / "first", 2, remote))
    return first, from_archive(tmp_path / "clone", 2, remote, history=False)


def empty(tmp_path, machine, **settings):
    return write_eval(tmp_path / machine, tickets(2), **{"remote": "../remote"} | settings).parent


def test_a_clone_gets_the_whole_history_and_an_emptied_remote_is_filled_again(pair, remote):
    first, clone = pair
    assert history(clone) == history(first) and len(runs(clone)) == 3
    assert load_level(Store(clone), "eval.yaml") == load_level(Store(first), "eval.yaml") is not None
    assert [path.name for path in (clone / ".evalclimb").glob("patches/*.patch")]
    assert not list((clone / ".evalclimb").glob("notes/*-applied*")), "`undo` would take back what was never applied"
    assert (sync(clone).sent, sync(first).received) == ([], [])
    shutil.rmtree(remote)
    with pytest.raises(Unfinished, match="no such folder"):
        sync(clone)
    remote.mkdir()
    assert (len(sync(clone).sent), sync(first).sent) == (3, [])


def test_format_1_joins_with_its_finished_runs_and_its_verdict(tmp_path, remote):
    old, clone = from_archive(tmp_path / "old", 1, remote), from_archive(tmp_path / "clone", 1, remote, history=False)
    assert runs(old)[1:] == runs(clone) and runs(old)[0]["status"] == "unfinished"
    assert load_uses(Store(clone)) == load_uses(Store(old)) and len(load_uses(Store(old))) == 1
    assert load_splits(Store(clone)) == load_splits(Store(old))
    assert "parcel" in report(clone).read_text()


def test_what_was_done_apart_is_joined(tmp_path):
    a, b = (Store(empty(tmp_path, name)) for name in "ab")
    save_splits(a, {"x": "train", "y": "sealed", "z": "test"})
    save_splits(a, {"x": "sealed"})
    save_splits(b, {"x": "sealed", "y": "test", "z": "sealed"})
    save_reads(a, ["y"]), save_reads(b, ["z"]), mark_stale(a), mark_stale(b)
    [sync(store.folder) for store in (a, b, a)]
    for store in a, b:
        assert load_splits(store) == {"x": "train", "y": "test", "z": "test"}
        assert (load_reads(store), generations(store)) == ({"y", "z"}, {"": 2})


def test_a_verdict_counts_one_that_another_machine_has_only_begun(tmp_path):
    a, b = (linked(empty(tmp_path, name)) for name in "ab")
    assert [give_verdict(a, "one"), give_verdict(b, "two"), give_verdict(a, "one")] == [1, 2, 1]


def test_the_first_move_from_a_level_wins_and_only_a_shared_accept_overrules(pair):
    first, clone = pair
    sync(clone)
    one, two, three = (run.run_id for run in list_runs(Store(clone)))

    def move(store, run_id, accept=False):
        level = AcceptedLevel(runs=[run_id], last=run_id)
        move_levels(store, "new", load_levels(store, "new"), {None: level, "tone": level}, accept)

    def levels():
        [sync(folder) for folder in (first, clone, first)]
        found = [load_levels(Store(folder), "new") for folder in pair]
        assert all(one["tone"] == one[None] for one in found), "a metric's level moves by the same rule"
        return [one[None].runs[0] for one in found]

    move(Store(clone), two), move(Store(clone), three, accept=True), move(Store(first), one)
    assert levels() == [one, one], "a store that joins brings no level over the remote's"
    move(linked(first), two), move(linked(clone), three)
    assert levels() == [two, two]
    move(linked(first), three), move(linked(clone), one, accept=True)
    assert levels() == [one, one]


def test_pruning_reaches_the_remote_and_keeps_the_scores(pair, remote):
    first, clone = pair
    assert tidy(configure(first, keep_transcripts_days=1e-9)).pruned_trials == 210
    assert not [path for path in (remote / "transcripts").rglob("*") if path.is_file()]
    counts = "SELECT (SELECT count(*) FROM trials), (SELECT count(*) FROM results)"
    assert rows(clone, counts) == rows(first, counts) == [(0, 240)]


def test_outputs_in_a_result_are_shared_until_they_are_pruned(tmp_path, remote):
    a, b, c = (empty(tmp_path, name, keep_transcripts_days=1) for name in "abc")
    result = json.dumps({"disagreements": [{"output": "A private answer."}]})
    save_run(Store(a), Run("validate-grader", "eval.yaml", "", "", "", "", "old", status="finished", result=result))
    sync(a), sync(b), tidy(a), sync(c)
    assert ["private" in list_runs(Store(folder))[0].result for folder in (a, b, c)] == [False, True, False]


def test_the_remote_is_kept_from_the_app_and_its_key_from_the_store(tmp_path, remote, monkeypatch):
    assert remote in load_eval(empty(tmp_path, "a")).hidden
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key := "dummy-secret-for-no-server")
    for settings, given in ({}, True), ({"remote": "s3://bucket"}, False):
        eval = load_eval(empty(tmp_path, "a", **settings))
        assert ("AWS_SECRET_ACCESS_KEY" in app_environment(eval, dict(os.environ))) == given
        assert ("AWS_SECRET_ACCESS_KEY" in CommandRunner(eval, take_snapshot(eval), 1).env) == given
    journal = Journal(store := Store(eval.folder))
    journal.add("trials", "pool", {"output": f"It is {key}."})
    journal.close()
    assert store.rows("SELECT output FROM {trials}") == [("It is [key].",)]


def test_a_damaged_run_is_left_out_and_said(pair, remote):
    first, clone = pair
    hurt = max((remote / "transcripts").glob("*/*"))
    whole = hurt.read_bytes()
    hurt.write_bytes(whole[:-9])
    with pytest.raises(Unfinished, match="does not match its hash"):
        sync(clone)
    assert len(list_runs(Store(clone))) == 2
    hurt.write_bytes(whole)
    assert sync(clone).received == [hurt.parent.name] and runs(clone) == runs(first)


def test_no_name_in_a_remote_becomes_a_path_that_it_should_not(tmp_path, remote):
    folder, digest, run_id = empty(tmp_path, "a"), hashlib.sha256(b"x").hexdigest(), "20260101-000000-abcd"
    record = {f"runs/{run_id}.parquet": digest}
    names = ["../prompt.md", str(tmp_path / "out"), f"attachments/{digest}./../../x", "format", "notes/facts.parquet"]
    entries = [{"files": {name: digest}} for name in names]
    entries += [{"run": {"run_id": run_id, "files": record | {name: digest}}} for name in names]
    entries += [
        {"files": {f"cases/{digest[:16]}.parquet": digest}},
        {"run": {"run_id": "..", "files": {"runs/...parquet": digest}}},
        {"run": {"run_id": run_id, "files": record, "rows": [{"table": "trials", "pool": "../..", "digest": digest}]}},
        {"run": {"run_id": run_id, "files": record, "blobs": ["../../out"]}},
        {"run": {"run_id": "alerts", "files": {"runs/alerts.parquet": digest, "notes/alerts-eval.parquet": digest}}},
        {"facts": [["id", "stale", 7]]},
        {"format": 99},
    ]
    (remote / "log").mkdir(parents=True), (remote / "files").mkdir(), (remote / "files" / digest).write_bytes(b"x")
    for entry in entries:
        content = json.dumps({"format": 3, "origin": ["eval.yaml"]} | entry).encode()
        (remote / "log" / entry_name(1, content)).write_bytes(content)
    with pytest.raises(Unfinished, match=f"apart from {len(entries) - 1} more"):
        sync(folder)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes() == b"x"] == [
        remote / "files" / digest
    ]
    for path_of in Store(folder).report_folder, Store(folder).patch_path:
        with pytest.raises(BadInput, match="outside the store"):
            path_of("../../out")


def test_another_eval_is_refused_until_it_joins(tmp_path):
    save_splits(linked(empty(tmp_path, "a", name="router")), {"x": "train"})
    other = empty(tmp_path, "b", name="summary")
    with pytest.raises(BadInput, match="another eval, `router`"):
        sync(other)
    assert not load_splits(Store(other))
    sync(other, join=True)
    sync(clone := empty(tmp_path, "c", name="summary"))
    assert load_splits(Store(clone)) == {"x": "train"}


def test_an_eval_beside_it_keeps_its_runs_to_itself(tmp_path, remote):
    folder = from_archive(tmp_path / "a", 2, remote)
    assert sync(shutil.copy(folder / "eval.yaml", folder / "other.yaml")).sent == []
    assert [path.name for path in remote.iterdir()] == ["log"]


@pytest.mark.parametrize(
    "given",
    [
        "s3://id:hunter2@bucket/x",
        "az://c/x?sig=hunter2",
        "https://hunter2.example/x",
        "s3://",
        "s3:/b",
        ".",
        ".evalclimb/x",
    ],
)
def test_a_remote_that_cannot_work_is_refused_without_quoting_it(tmp_path, given):
    with pytest.raises(BadInput, match="remote") as refusal:
        sync(empty(tmp_path, "a", remote=given))
    assert "hunter2" not in str(refusal.value)
