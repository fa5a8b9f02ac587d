"""Faults that users meet in tools of this kind, each tried on a whole run."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from prefect import flow
from prefect.client.orchestration import get_client

from evalclimb.core.building import Answers
from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.flows import baseline, build_eval, hillclimb, pipeline, validate_grader
from evalclimb.storage.store import now
from evalclimb.tasks.offline.browse import report
from evalclimb.tasks.offline.housekeeping import tidy
from support.apps import write_files
from support.evals import PROMPT, router, rows, tickets, write_eval
from support.grading import block
from support.provider import KEY, user_of

PYTHON = {"python": "app.py:run"}
RUBRIC = {"type": "rubric", "claims": ["It names a queue."]}
FIX = f"open('prompt.md', 'w').write({PROMPT!r} + 'parcel -> shipping\\ncrash -> bugs\\nrefund -> returns')"
CLIMB = {"proposer": {"command": [sys.executable, "-c", FIX]}, "rounds": 1}


def cases(*inputs):
    return [{"id": text, "input": text, "expected": text} for text in inputs]


def stored(folder):
    files = [file for file in (folder / ".evalclimb").rglob("*") if file.is_file()]
    return str([pq.read_table(x).to_pylist() if x.suffix == ".parquet" else x.read_bytes() for x in files])


def test_three_repeats_of_an_app_that_counts_its_calls_give_three_outputs(tmp_path):
    write_files(tmp_path, {"app.py": "calls = []\ndef run(x):\n calls.append(x)\n return str(len(calls))"})
    baseline(path := write_eval(tmp_path, cases("a"), app=PYTHON, repeats=3, concurrency=1))
    assert rows(path, "SELECT output FROM trials ORDER BY 1") == [("1",), ("2",), ("3",)]


def test_a_case_that_raises_leaves_its_neighbours_their_own_results(tmp_path):
    write_files(tmp_path, {"app.py": "def run(x): return {'a': 'a', 'c': 'wrong'}[x]"})
    baseline(path := write_eval(tmp_path, cases("a", "b", "c"), app=PYTHON))
    found = rows(path, "SELECT case_id, status, output, score FROM trials ORDER BY 1")
    assert found == [("a", "ok", "a", 1), ("b", "error", "", 0), ("c", "ok", "wrong", 0)]


def test_a_judge_sees_an_object_as_json_and_its_junk_is_a_grader_error_in_sql_too(tmp_path, provider):
    write_files(tmp_path, {"app.py": "def run(x): return {'queue': 'returns'}"})
    provider.behave = lambda request: "Looks fine to me"
    with pytest.raises(Unfinished, match="void"):
        baseline(path := write_eval(tmp_path, cases("a"), app=PYTHON, grader=RUBRIC))
    assert json.loads(block(provider.requests[0], "answer")) == {"queue": "returns"}
    assert rows(path, "SELECT status, score, error LIKE '%no verdict%' FROM trials") == [("grader_error", None, True)]


def test_the_first_train_case_and_the_first_test_case_both_run(tmp_path, provider):
    provider.behave = user_of
    oak, elm = cases("oak", "elm")
    path = write_eval(tmp_path, [oak | {"split": "train"}, elm | {"split": "test"}], hillclimb=CLIMB)
    assert hillclimb(path, yes=True).verdict == "do-not-merge"
    assert rows(path, "SELECT DISTINCT case_id, output FROM trials ORDER BY 1") == [("elm", "elm"), ("oak", "oak")]


def test_a_tiny_climb_proves_nothing_and_its_report_names_no_folder(tmp_path, provider):
    provider.behave = router
    failing = [case for case in tickets(10) if case["expected"] not in ("billing", "account")]
    result = hillclimb(write_eval(tmp_path, failing, hillclimb=CLIMB), yes=True)
    assert ([one.decision for one in result.rounds], result.verdict) == (["kept"], "do-not-merge")
    assert "4 independent held-out cases" in result.details.summary
    page = Path(result.report).read_text()
    assert 'href="climb.patch"' in page and str(tmp_path) not in page
    assert Path(result.report).with_name("climb.patch").read_bytes() == Path(result.patch).read_bytes()


def test_an_app_may_count_tokens(tmp_path, provider):
    source = """
        import json, os, urllib.request
        def run(text):
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
            url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages/count_tokens"
            return json.load(urllib.request.urlopen(url, body))
    """
    write_files(tmp_path, {"app.py": source})
    path = write_eval(tmp_path, [{"input": "oak and elm", "expected": {"input_tokens": 3}}], app=PYTHON)
    result = baseline(path)
    assert (result.score.mean, result.cost_usd, len(provider.counted)) == (1, None, 1)


def runs_in(folder):
    """Other tests share the server."""
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(sort="START_TIME_DESC", limit=200)
    return [run for run in runs if f"{folder}/" in json.dumps(run.parameters)]


def test_a_review_does_not_reach_prefect(tmp_path, provider):
    pipeline(write_eval(tmp_path, cases("a"), hillclimb={"editable": []}), review="add my teal kettle")
    write_files(tmp_path / "new", {"prompt.md": PROMPT, "cases.csv": "input,expected\noak,tree"})
    with pytest.raises(BadInput, match="not a command") as mistyped:
        build_eval(tmp_path / "new", Answers(review="add my teal kettle"), yes=True)
    assert "kettle" in mistyped.value.detail
    runs = runs_in(tmp_path)
    told = json.dumps([(run.parameters, run.state.message) for run in runs])
    assert told.count("(not shown)") >= 2 and "not a command" in told and "kettle" not in told


def test_pruning_takes_the_outputs_that_validation_kept(tmp_path, monkeypatch):
    label = {"id": "a", "output": "my teal kettle", "score": "pass"}
    write_files(tmp_path, {"grade.py": "def grade(output): return output == 'a', output", "l.jsonl": json.dumps(label)})
    grader = {"type": "python", "function": "grade.py:grade"}
    path = write_eval(tmp_path, cases("a"), grader=grader, keep_transcripts_days=30)
    result = validate_grader(path, tmp_path / "l.jsonl")

    tidy(path)
    assert "kettle" in stored(tmp_path)
    monkeypatch.setattr("evalclimb.tasks.offline.housekeeping.now", lambda: now() + timedelta(days=31))
    tidy(path)
    assert report(path, result.run_id).exists() and "kettle" not in stored(tmp_path)


def test_a_key_that_the_users_code_repeats_is_neither_stored_nor_reported(tmp_path):
    app = "def run(x):\n key = open('.env').read()\n open('left.txt', 'w').write(key)\n return key"
    grade = "import os\ndef grade(output): return 0, os.environ['ANTHROPIC_API_KEY']"
    write_files(tmp_path, {".env": f"mine={KEY}", "app.py": app, "grade.py": grade})
    path = write_eval(tmp_path, cases("a"), app=PYTHON, grader={"type": "python", "function": "grade.py:grade"})
    baseline(path)
    assert rows(path, "SELECT output, files LIKE '%mine=[key]%' FROM trials") == [("mine=[key]", True)]
    assert KEY not in validate_grader(path).model_dump_json() + stored(tmp_path)


def test_trials_follow_their_case_when_ids_change(tmp_path, provider):
    provider.behave = user_of
    a, b = cases("a", "b")
    baseline(write_eval(tmp_path, [a, b]))
    baseline(path := write_eval(tmp_path, [a | {"id": "b"}, b | {"id": "c"}]))
    found = rows(path, "SELECT case_id, input, output FROM trials JOIN cases USING (case_id) ORDER BY 1")
    assert (found, len(provider.requests)) == ([("b", "a", "a"), ("c", "b", "b")], 3)


@pytest.mark.parametrize("flow", [baseline, hillclimb, pipeline])
def test_an_unreadable_case_is_quoted_to_the_caller_and_not_to_prefect(tmp_path, flow, caplog):
    path = write_eval(tmp_path, [{"input": "oak", "expected": "tree", "split": "my teal kettle"}])
    with pytest.raises(BadInput, match="line 1: `split` is `my teal kettle`, but must be") as raised:
        flow(path)
    assert not raised.value.detail, "the command would print it twice"
    (run,) = runs_in(tmp_path)
    assert "cases.jsonl, line 1 cannot be read" in run.state.message
    assert "kettle" not in run.state.message + caplog.text


def test_unreadable_data_is_withheld_from_a_step_and_from_an_outer_flow(tmp_path, provider):
    path = write_eval(tmp_path, cases("a"), hillclimb={"editable": []})
    write_files(tmp_path, {"labels.jsonl": json.dumps({"id": "a", "output": "x", "score": "my teal kettle"})})
    with pytest.raises(BadInput, match="my teal kettle"):
        pipeline(path)
    with pytest.raises(BadInput, match="cannot be read"):
        flow(lambda eval_path: pipeline(eval_path), name="outer")(path)
    told = [run.state.message for run in runs_in(tmp_path)]
    assert len(told) == 3
    assert all("labels.jsonl, line 1 cannot be read" in one and "kettle" not in one for one in told)
