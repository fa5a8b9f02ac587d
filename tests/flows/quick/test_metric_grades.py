"""What is stored of named metrics, and what a changed list of graders pays for."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from evalclimb.cli.main import execute
from evalclimb.core.errors import BadInput
from evalclimb.flows import baseline, compare, failures, regrade, sync, validate_grader
from evalclimb.storage.grades import keep_grade
from evalclimb.storage.runs import load_results
from evalclimb.storage.store import Store
from evalclimb.storage.trials import transcripts
from evalclimb.tasks.runtime import executor
from support.evals import MODEL, router, rows, tickets, user_of, write_eval
from support.grading import block
from support.provider import reply

pytestmark = pytest.mark.slow

CASES = tickets(10)
QUEUE = {"name": "queue", "type": "exact", "weight": 3}
KIND = {"name": "kind", "type": "rubric", "claims": ["It is kind."]}
SURE = {"name": "sure", "type": "rubric", "claims": ["It is sure."]}


def behave(request):
    """The app gets four of ten right. Every answer is kind, and all but `other` are sure."""
    if request["model"] == MODEL:
        return router(request)
    claims = [line for line in user_of(request).splitlines() if line.startswith("claim_")]
    holds = {line[:7]: "kind" in line or block(request, "answer") != "other" for line in claims}
    return json.dumps({key: {"reason": "so I find", "holds": one} for key, one in holds.items()})


def asked(provider):
    """The judge's calls since the last look, by the last word of their claims."""
    calls = Counter(user_of(one).split()[-1].strip(".") for one in provider.requests if one["model"] != MODEL)
    provider.requests.clear()
    return calls


def means(result):
    return {"score": result.score.mean} | {name: one.mean for name, one in result.metrics.items()}


def judge_calls(folder, run):
    store = Store(folder)
    return {len(one.judge_calls) for one in transcripts(store, run.run_id, load_results(store, run.run_id))}


def test_only_a_changed_grader_grades_again_here_or_in_a_clone(tmp_path, provider):
    provider.behave, folder, remote = behave, tmp_path / "project", str(tmp_path / "remote")
    Path(remote).mkdir()
    path = write_eval(folder, CASES, grader={"type": "rubric", "claims": KIND["claims"]})
    first = baseline(path)
    asked(provider)
    write_eval(folder, CASES, grader=[QUEUE, KIND])
    second = baseline(path)
    assert means(second) == pytest.approx({"score": 0.55, "queue": 0.4, "kind": 1}) and not asked(provider)

    write_eval(folder, CASES, grader=[QUEUE, KIND | {"name": "warm", "weight": 2}, SURE], remote=remote)
    third = regrade(path)
    assert means(third) == pytest.approx({"score": 0.6, "queue": 0.4, "warm": 1, "sure": 0.4})
    assert set(asked(provider)) == {"sure"} and judge_calls(folder, third) == {2}
    assert compare(path, first.run_id, second.run_id).a.mean == pytest.approx(0.6)  # From stored verdicts alone.
    assert rows(path, "SELECT count(*) FROM calls WHERE role = 'judge' AND trial_id IS NOT NULL") == [(20,)]

    clone = shutil.copytree(folder, tmp_path / "clone", ignore=shutil.ignore_patterns(".evalclimb"))
    sync(clone)
    write_eval(clone, CASES, grader=[KIND, SURE], remote=remote)
    assert baseline(clone, limit=10).score.mean == pytest.approx(0.7) and not asked(provider)
    assert judge_calls(clone, third) == {2}


@pytest.mark.parametrize("settings", [{}, {"batch": True}], ids=["direct", "batched"])
def test_one_graders_failure_leaves_the_trial_unscored_and_only_it_is_asked_again(tmp_path, provider, settings):
    def garbles(request):
        return "?" if CASES[2]["input"] in user_of(request) and "It is sure" in user_of(request) else behave(request)

    provider.behave, cases = garbles, tickets(30)
    path = write_eval(tmp_path, cases, grader=[QUEUE, KIND, SURE], **settings)
    first = baseline(path, limit=30)
    assert {one.cases for one in (first.score, *first.metrics.values())} == {29}
    assert "(metric `sure`)" in rows(path, "SELECT error FROM results WHERE status = 'grader_error'")[0][0]
    provider.behave = behave
    asked(provider)
    assert baseline(path, limit=30).metrics["sure"].cases == 30
    assert asked(provider) == {"sure": 2, "kind": 1}  # One of each is the live check.


def test_a_new_judge_is_noticed_before_its_verdicts_stand_beside_reused_ones(tmp_path, provider):
    provider.behave = behave
    baseline(write_eval(tmp_path, CASES[:5], grader=[QUEUE, KIND]), limit=5)
    provider.behave = lambda request: reply(behave(request), model=None if request["model"] == MODEL else "newer")
    asked(provider)
    baseline(write_eval(tmp_path, CASES, grader=[QUEUE | {"weight": 1}, KIND]), limit=10)
    assert asked(provider) == {"kind": 11}


def test_grades_from_before_claims_were_metrics_get_them_for_free(tmp_path, provider):
    provider.behave = behave
    path = write_eval(tmp_path, CASES, grader={"type": "rubric", "claims": ["It is kind.", "It is sure."]})
    baseline(path, limit=10)
    for part in tmp_path.glob(".evalclimb/grades/*/*.parquet"):
        pq.write_table(pq.read_table(part).drop_columns(["metrics", "reasons", "parts", "zeroed"]), part)
    asked(provider)
    assert means(baseline(path, limit=10)) == pytest.approx({"score": 0.7, "kind": 1, "sure": 0.4})
    assert asked(provider).total() == 1


GRADE = """
def grade(output, expected):
    if expected == "bugs":
        return 0
    return {"right": (output == expected, f"wanted {expected}"), "short": None if expected == "billing" else True}
"""


def test_the_view_and_failures_count_each_metric_as_the_score_does(tmp_path, provider, capsys):
    provider.behave = lambda request: reply("a", "max_tokens") if "refund" in user_of(request) else router(request)
    path = write_eval(tmp_path, CASES, grader=[{"name": "own", "type": "python", "function": "grade.py:grade"}, QUEUE])
    (tmp_path / "grade.py").write_text(GRADE)
    run = baseline(path, limit=10)
    wanted = {"own": 0.5, "own.right": 0.4, "own.short": 0.5, "queue": 0.4}
    assert dict(rows(path, "SELECT metric, avg(score) FROM metrics GROUP BY 1")) == pytest.approx(wanted)
    trials = load_results(Store(tmp_path), run.run_id)
    counted = {(one.trial_id, name, one.counted_for(name)) for one in trials for name in wanted}
    assert set(rows(path, "SELECT trial_id, metric, score FROM metrics")) == {x for x in counted if x[2] is not None}
    assert rows(path, "SELECT reason FROM metrics WHERE case_id = 't2' AND metric = 'own.right'") == [
        ("wanted shipping",)
    ]
    parcel = next(one for one in failures(path, all=True) if one.case_id == "t2")
    assert list(parcel.failed_metrics) == ["own", "own.right", "queue"] and parcel.metrics["own.short"] == 1
    assert {one.case_id for one in failures(path, all=True, metric="own.short")} == {"t3", "t4", "t8", "t9"}
    with pytest.raises(BadInput, match=r"The metrics are `own`, `own\.right`, `own\.short`, `queue`"):
        failures(path, metric="shrt")
    execute(["failures", str(path), "--all", "--metric", "queue"])
    assert "failed    own (50%), own.right, queue" in capsys.readouterr().out


def test_each_metric_is_validated_against_its_own_labels(tmp_path, provider, capsys):
    provider.behave = behave
    own = {"name": "own", "type": "python", "function": "grade.py:grade"}
    path = write_eval(tmp_path, CASES, grader=[QUEUE, KIND, SURE, own])
    (tmp_path / "grade.py").write_text("def grade(output, expected):\n    return {'right': output == expected}\n")
    good = [f"{case['id']},{case['expected']},pass,pass,yes" for case in CASES[:5]]
    bad = [f"{case['id']},other,fail,fail,no" for case in CASES[5:]]
    (tmp_path / "l.csv").write_text("\n".join(["id,output,queue,kind,right", *good, *bad]))
    result = validate_grader(path, tmp_path / "l.csv")
    agreed = {name: one.agreement and one.agreement.mean for name, one in result.metrics.items()}
    assert agreed == {"queue": 1, "kind": 0.5, "sure": None, "own": None, "own.right": 1}
    assert result.headline == "The grader fails validation on labels (kind)"
    assert any("No label is for `sure`" in check.message for check in result.checks)
    assert {one.metric for one in result.disagreements} == {"kind"}
    assert (result.metrics["kind"].junk_passed, result.metrics["queue"].junk_passed) == (1, 0)
    assert "<code>kind</code>" in Path(result.report).read_text()
    asked(provider)
    write_eval(tmp_path, CASES, grader=[QUEUE, KIND | {"weight": 5}, SURE, own])
    assert validate_grader(path, tmp_path / "l.csv").metrics == result.metrics and not asked(provider)


def test_a_lost_trial_counts_for_no_field_that_its_case_lacks(tmp_path, provider):
    cases = [
        {"id": f"t{n}", "input": f"Bill {n}", "expected": {"total": 1} | ({"tip": 2} if n < 2 else {})}
        for n in range(6)
    ]
    provider.behave = lambda request: (
        reply("{", "max_tokens") if user_of(request)[-1] in "145" else '{"total": 1, "tip": 2}'
    )
    run = baseline(path := write_eval(tmp_path, cases, grader="fields"), limit=6)
    wanted = {"total": (0.5, 6), "tip": (0.5, 2)}
    assert {name: (one.mean, one.cases) for name, one in run.metrics.items()} == wanted
    assert {
        name: tuple(rest) for name, *rest in rows(path, "SELECT metric, avg(score), count(*) FROM metrics GROUP BY 1")
    } == wanted
    assert [one.case_id for one in failures(path, all=True, metric="tip")] == ["t1"]


def test_a_grader_with_no_weight_leaves_pass_k_as_it_is(tmp_path, provider):
    provider.behave = router
    (tmp_path / "grade.py").write_text("def grade(output):\n    return 0.8\n")
    own = {"name": "own", "type": "python", "function": "grade.py:grade"}
    for listed in ([own], [own, QUEUE | {"weight": 0}]):
        assert baseline(write_eval(tmp_path, CASES, grader=listed), limit=3).pass_k[0].mean == 1


def test_probes_and_second_grades_that_were_stored_for_a_whole_list_are_not_paid_again(tmp_path, provider, monkeypatch):
    grades = executor.Executor.grades

    def kept_whole(self, requests, label):
        found = grades(self, requests, label)
        for one, grade in zip(requests, found, strict=True):
            name = one.grader.fingerprint
            keep_grade(self.context.journal, self.context.reuse.grade_key(self.eval, name), one.key(name), grade)
        return found

    provider.behave = behave
    path = write_eval(tmp_path, CASES, grader=["exact", {"type": "rubric", "claims": KIND["claims"]}])
    with monkeypatch.context() as earlier:
        earlier.setattr(executor, "keep_grade", lambda *_: None)
        earlier.setattr(executor.Executor, "grades", kept_whole)
        first = baseline(path)
    asked(provider)
    assert baseline(path).checks == first.checks and asked(provider) == {"kind": 1}  # The live check.
