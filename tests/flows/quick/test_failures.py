"""The `failures` command."""

import json
import sys
from dataclasses import replace

import pytest

from evalclimb import BadInput, Case, Eval, load_eval
from evalclimb.cli.main import execute
from evalclimb.flows import baseline, failures, hillclimb
from evalclimb.storage.runs import list_runs, load_reads, load_splits, save_run
from evalclimb.storage.store import Store
from support.evals import router, tickets, write_eval

CASES = tickets(40)
FAILING = {case["id"] for case in CASES if case["expected"] not in ("billing", "account")}


@pytest.fixture
def path(tmp_path, provider):
    provider.behave = router
    baseline(path := write_eval(tmp_path, CASES), limit=40)
    return path


def train_ids(path):
    splits = load_splits(Store(path.parent))
    return {case.id for case in load_eval(path).cases if splits[case.input_key] == "train"}


def test_it_makes_the_split_and_shows_only_train(path, capsys):
    assert not load_splits(Store(path.parent))
    assert execute(["failures", str(path), "--json"]) == 0
    printed = capsys.readouterr()
    listed, train = json.loads(printed.out), train_ids(path)
    assert listed and {one["case_id"] for one in listed} == FAILING & train
    assert all(one["answer"] == "other" and one["reason"] and one["score"] == 0 for one in listed)
    assert not any(case["input"] in printed.out + printed.err for case in CASES if case["id"] not in train)
    assert not load_reads(Store(path.parent))


def test_all_shows_the_rest_and_records_it_and_the_split_stays(path):
    failures(path)
    store, train = Store(path.parent), train_ids(path)
    before = load_splits(store)
    assert {one.case_id for one in failures(path, all=True)} == FAILING
    assert load_splits(store) == before
    assert load_reads(store) == {case.input_key for case in load_eval(path).cases if case.id in FAILING - train}
    assert {one.case_id for one in failures(path)} == FAILING & train


def test_a_case_that_was_pinned_or_edited_since_the_run_is_not_shown(path):
    pinned = [case | {"split": "train"} for case in CASES[:10]]
    pinned[2]["split"] = "test"
    pinned[3] |= {"input": pinned[3]["input"] + " please", "split": "test"}
    write_eval(path.parent, pinned + CASES[10:])
    assert {one.case_id for one in failures(path)} & {"t2", "t3", "t4"} == {"t4"}


def test_a_run_can_be_named_and_the_default_is_the_last(path):
    first = failures(path)
    path.with_name("prompt.md").write_text("parcel -> shipping\ncrash -> bugs\nrefund -> returns")
    baseline(path, limit=5)
    assert failures(path) == [] and failures(path, first[0].run_id) == first


def test_a_partial_run_points_to_the_full_one_and_gives_way_if_it_has_no_train_case(path, capsys):
    listed, store = failures(path), Store(path.parent)
    (full,) = list_runs(store)
    save_run(store, replace(full, kind="baseline"))  # It ran every case, and a real one would start Prefect.
    baseline(path, case=sorted(FAILING - train_ids(path))[:2])
    assert failures(path) == listed
    baseline(path, case=listed[0].case_id)
    capsys.readouterr()
    assert len(failures(path)) == 1 and f"failures eval.yaml {full.run_id}" in capsys.readouterr().err


def test_an_answer_cannot_drive_the_terminal_or_pass_for_a_case(tmp_path, provider, capsys):
    provider.behave = lambda request: "\x1b[2J[bold]no\nt9 (train, 0%)\u2028t8" + "x" * 5000
    baseline(path := write_eval(tmp_path, CASES[:1]), limit=1)
    assert execute(["failures", str(path)]) == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "[bold]no" in printed and len(printed) < 2000
    assert [line for line in printed.splitlines() if line[:1].strip()] == ["t0 (0%)"]


def test_a_crash_is_a_failure_with_its_error_as_the_reason(tmp_path):
    answers = iter(["A", None])
    eval = Eval(
        cases=[Case(input="a", expected="A")],
        app=lambda text: next(answers).upper(),
        grader={"type": "exact"},
        repeats=2,
        folder=tmp_path,
    )
    with pytest.raises(BadInput, match="Start with"):
        failures(eval)
    baseline(eval, limit=1)
    (one,) = failures(eval)
    assert (one.score, one.failed_trials, one.trials, one.status) == (0.5, 1, 2, "error")
    assert "AttributeError" in one.reason
    assert load_reads(Store(tmp_path)) == {eval.cases[0].input_key}


@pytest.mark.slow
def test_a_climb_stands_for_its_final_version_and_a_later_verdict_says_what_was_read(tmp_path, provider):
    provider.behave = router
    propose = [sys.executable, "-c", "open('prompt.md', 'a').write('parcel -> shipping\\n')"]
    path = write_eval(tmp_path, CASES, hillclimb={"rounds": 1, "proposer": {"command": propose}})
    baseline(path, limit=40)
    train = {one.case_id for one in failures(path)}
    failures(path, all=True)
    climb = hillclimb(path, apply=False)
    assert "were read" in climb.model_dump_json()
    assert {one.case_id for one in failures(path)} == train - {f"t{number}" for number in range(2, 40, 5)} != train
