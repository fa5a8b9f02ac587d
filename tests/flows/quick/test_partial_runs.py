"""A baseline on a part of the cases."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from evalclimb import BadInput, Case, Eval, load_eval
from evalclimb.cli.main import execute
from evalclimb.flows import baseline, compare, regrade, report, runs
from evalclimb.storage.runs import load_reads
from evalclimb.storage.store import Store
from support.evals import cli_json, router, rows, tickets, write_eval
from support.provider import user_of


@pytest.fixture
def path(tmp_path, provider):
    provider.behave = router
    return write_eval(tmp_path, [case | {"tags": [case["expected"]]} for case in tickets(40)])


def tried(path, result):
    return {case_id for (case_id,) in rows(path, f"SELECT case_id FROM results WHERE run_id = '{result.run_id}'")}


def splits(path):
    return dict(rows(path, "SELECT id, split FROM cases"))


def read_ids(path):
    read = load_reads(Store(path.parent))
    return {case.id for case in load_eval(path).cases if case.input_key in read}


def test_a_limit_takes_the_same_train_cases_whatever_the_order_of_the_file(path, provider):
    five = baseline(path, limit=5)
    assert (five.partial, five.score.cases, len(provider.requests)) == (True, 5, 5)
    assert {splits(path)[case_id] for case_id in tried(path, five)} == {"train"}
    cases = path.with_name("cases.jsonl")
    cases.write_text("".join(reversed(cases.read_text().splitlines(keepends=True))))
    assert tried(path, five) < tried(path, baseline(path, limit=7))
    assert len(provider.requests) == 7
    assert read_ids(path) == set()


def test_held_out_cases_that_are_run_keep_their_split_and_are_recorded(path, capsys):
    result = baseline(path, tag="billing", case=["t1"])
    before, chosen = splits(path), {"t1", *(f"t{number}" for number in range(0, 40, 5))}
    held_out = {case_id for case_id in chosen if before[case_id] != "train"}
    assert tried(path, result) == chosen
    assert held_out and read_ids(path) == held_out
    assert f"{len(held_out)} held-out cases" in capsys.readouterr().err
    baseline(path, limit=39)
    assert splits(path) == before and len(read_ids(path)) == 39 - [*before.values()].count("train")


def test_it_is_marked_wherever_it_shows_and_shows_no_other_case(path, provider, tmp_path, capsys):
    files = {"--junit": tmp_path / "out.xml", "--markdown": tmp_path / "out.md"}
    options = [str(word) for pair in files.items() for word in pair]
    assert execute(["baseline", str(path), "--limit", "3", "--min-score", "0", *options]) == 0
    assert "Partial score" in capsys.readouterr().out
    (run,) = runs(path)
    assert run["kind"] == "partial" and run["headline"].startswith("partial")
    page = report(path)
    assert "Partial baseline" in page.read_text() and "Partial baseline" in files["--markdown"].read_text()
    assert "(partial)" in (junit := files["--junit"].read_text()) and junit.count("<testcase") == 4
    written = "".join(file.read_text() for file in page.parent.rglob("*.*"))
    assert {case["input"] for case in tickets(40) if case["input"] in written} == set(map(user_of, provider.requests))


@pytest.mark.slow
def test_it_is_never_a_reference(path, provider):
    first = baseline(path, tag="shipping")
    full = baseline(path)
    last = baseline(path, tag="billing", fresh=True)
    assert (first.score.mean, full.score.mean, last.score.mean, full.partial) == (0, 0.4, 1, False)
    assert len(provider.requests) == 40 + 8
    (gate,) = cli_json("baseline", path, "--no-regression")["gates"]
    assert gate["status"] == "pass" and f"+0.0 points against run {full.run_id} on 40 cases" in gate["message"]
    baseline(path, limit=2)
    assert regrade(path).score.cases == 40
    assert "partial" in compare(path, full.run_id, last.run_id).notes[0]
    with pytest.raises(BadInput, match="is partial"):
        regrade(path, last.run_id)


def test_the_grader_still_knows_the_labels_of_every_case(tmp_path, provider):
    provider.behave = lambda request: "billing or shipping"
    path = write_eval(tmp_path, tickets(10), grader={"type": "label"}, batch=True)
    assert baseline(path, case="t0").score.mean == 0


def test_an_eval_of_one_case_made_in_python(tmp_path):
    eval = Eval(cases=[Case(input="a", expected="A")], app=str.upper, grader={"type": "exact"}, folder=tmp_path)
    assert baseline(eval, limit=5).score.mean == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--limit 0", "Give 1 or more"),
        ("--case t400", "No case has the id `t400`"),
        ("--tag biling", "Did you mean `billing`?"),
        ("--limit 5 --accept", "cannot be the accepted level"),
        ("--limit 5 --no-regression", "needs every case"),
    ],
)
def test_bad_options_are_refused_before_any_call(path, provider, capsys, options, said):
    assert execute(["baseline", str(path), *options.split()]) == 2

    assert said in capsys.readouterr().err and not provider.requests


def test_an_empty_list_of_cases_does_not_run_them_all(path):
    with pytest.raises(BadInput, match="empty"):
        baseline(path, case=[])


def test_the_command_imports_no_prefect(path):
    code = "import sys; from evalclimb.cli.main import execute; execute(sys.argv[1:]); print('prefect' in sys.modules)"
    command = [sys.executable, "-c", code, "baseline", path, "--limit", "2", "--json"]
    printed, imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert Path(json.loads(printed)["report"]).exists() and imported == "False"


def test_a_limit_keeps_to_the_split_that_another_machine_dealt(tmp_path, provider):
    one, other = (
        write_eval(tmp_path / name, tickets(40), name="desk", remote=str(tmp_path / "shared"), seed=seed)
        for seed, name in enumerate("ab")
    )
    baseline(one, limit=2)
    before = splits(one)
    chosen = tried(other, baseline(other, limit=5))
    assert splits(other) == before and {before[case_id] for case_id in chosen} == {"train"}
