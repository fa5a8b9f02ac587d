"""Named metrics through the flows: their output, gates, levels and nights."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from evalclimb.cli.gates import GateOptions
from evalclimb.cli.main import execute
from evalclimb.core.errors import BadInput
from evalclimb.flows import baseline, compare, ladder, nightly, regrade, verdict
from evalclimb.tasks.offline.gates import apply_gates
from support.evals import MODEL, write_eval
from support.git import git
from support.provider import reply, system_of, user_of

CASES = [{"id": f"t{n}", "input": f"Ticket {n}", "expected": {"queue": "billing", "tone": "calm"}} for n in range(40)]
QUEUE, TONE = ({"name": name, "type": "exact", "field": name} for name in ("queue", "tone"))
PROGRAM = """import json

def grade(output, expected):
    return {name: (value == expected[name], f"<b>It says {value}.") for name, value in json.loads(output).items()}
"""


@pytest.fixture
def app(tmp_path, provider):
    """Writes an app that gets `queue` wrong in its first so many cases and `tone` in its last. -1 leaves `tone` out."""

    def behave(request):
        number, (queue, tone) = int(user_of(request).split()[1]), map(int, system_of(request).split())
        answer = {"queue": "other" if number < queue else "billing", "tone": "rude" if 39 - number < tone else "calm"}
        return json.dumps(answer if tone >= 0 else {"queue": answer["queue"]})

    def write(queue, tone, folder=tmp_path, **settings):
        path = write_eval(folder, CASES, f"{queue} {tone}", **{"grader": [QUEUE, TONE]} | settings)
        (folder / "grade.py").write_text(PROGRAM)
        return path

    provider.behave = behave
    return write


def gates(path, flow=baseline, **options):
    found = apply_gates(path, flow(path, **options), no_regression=True)
    return {gate.name.removeprefix("no-regression").strip() or "score": gate for gate in found}


def statuses(path, flow=baseline, **options):
    return " ".join(f"{name}:{gate.status}" for name, gate in gates(path, flow, **options).items())


def commit_as_main(path):
    git(path.parent, "init", "-b", "main")
    git(path.parent, "add", "-A")
    git(path.parent, "commit", "-m", "Start")


def test_a_partial_run_prints_gates_and_writes_each_metric_and_pass_k(app, tmp_path, capsys):
    path, files = app(10, 4, repeats=2), [f"--junit={tmp_path}/junit.xml", f"--markdown={tmp_path}/summary.md"]
    command = ["baseline", str(path), "--limit", "40", "--min-metric", "queue=0.75", "--min-metric", "tone=0.95"]
    assert execute([*command, *files]) == 1
    printed = capsys.readouterr()
    rows = [" ".join(line.split()) for line in printed.out.splitlines()]
    assert "tone 90.0% 76.2% to 96.2% 40" in rows and any(row.startswith("pass^2 65.0%") for row in rows)
    assert "--min-metric tone failed" in printed.err and "queue failed" not in printed.err
    summary = (tmp_path / "summary.md").read_text()
    assert "| `tone` | **90.0%** |" in summary and "| pass^2 | **65.0%** |" in summary
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert junit.find(".//property[@name='metric.tone.mean']").get("value") == "0.9"
    assert "queue 0%, tone 100%" in junit.find(".//testcase[@name='t0']/failure").text

    assert execute([*command[:4], "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [one["mean"] for one in (*result["metrics"].values(), *result["pass_k"])] == [0.75, 0.9, 0.65, 0.65]


def test_an_unknown_name_is_refused_before_any_trial_and_a_programs_fails_its_gate(app, provider, capsys):
    assert execute(["baseline", str(app(0, 0)), "--min-metric", "qeue=0.5"]) == 2
    assert "Did you mean `queue`?" in capsys.readouterr().err
    for command in ("check", "baseline --limit 3"):
        assert execute([*command.split(), str(app(0, 0, nightly={"metrics": "tones"}))]) == 2
        assert "`nightly.metrics` names `tones`" in capsys.readouterr().err
    assert not provider.requests
    path = app(0, -1, grader={"type": "python", "function": "grade.py:grade"})
    assert execute(["baseline", str(path), "--limit", "2", "--min-metric", "tone=0"]) == 1
    assert "No graded trial has the metric `tone`" in capsys.readouterr().err


@pytest.mark.parametrize("given", ["queue", "queue=90", "=0.5", "queue=nan", "0.9"])
def test_a_bad_minimum_is_refused(given):
    with pytest.raises(BadInput, match="a name and a number from 0 to 1"):
        GateOptions(min_metric=[given])


@pytest.mark.slow
def test_each_metric_has_a_level_that_the_remote_shares(app, tmp_path):
    def on(machine, *broken, **options):
        return statuses(app(*broken, tmp_path / machine / "router", remote=str(tmp_path / "remote")), **options)

    (tmp_path / "remote").mkdir()
    assert on("one", 15, 0) == "score:warn queue:warn tone:warn"
    assert on("two", 0, 15) == "score:pass queue:pass tone:fail"
    assert on("one", 15, 0) == "score:pass queue:pass tone:pass", "a gain that came with a fall moved no level"
    assert on("two", 0, 3) == "score:pass queue:pass tone:pass"
    assert on("one", 0, 11).endswith("tone:fail"), "its level did not slide when that of `queue` rose"
    assert on("one", 15, 0).endswith("queue:fail tone:pass")
    on("one", 0, 11, accept=True)
    assert on("two", 0, 11, flow=nightly) == "score:pass queue:pass tone:pass"
    fall = nightly(app(0, 30, tmp_path / "one" / "router", remote=str(tmp_path / "remote"))).night
    assert fall.low_metrics == ["tone"] and len(fall.metrics["tone"].reference) == 2


@pytest.mark.slow
def test_nights_follow_each_metric_through_edits_of_the_grader(app, tmp_path):
    program = {"name": "own", "type": "python", "function": "grade.py:grade"}
    nightly(app(15, 0))
    edited = nightly(path := app(0, 15, grader=[QUEUE, TONE, program]))
    night = edited.night
    assert (night.outcome, night.low_metrics, night.score.outcome) == ("regression", ["tone"], "edited")
    assert "A new history starts for the score, `own`, `own.queue`, `own.tone`" in night.summary
    assert {flip.case_id for flip in edited.flipped} == {f"t{n}" for n in range(25, 40)}
    found = {gate.name: gate.status for gate in apply_gates(path, edited, no_regression=True)}
    assert [found[f"no-regression {name}"] for name in ("queue", "tone", "own")] == ["pass", "fail", "warn"]
    assert "tone by night" in Path(edited.trend).read_text()
    assert "&lt;b&gt;It says rude." in (Path(edited.report).parent / "transcripts" / "1.html").read_text()


@pytest.mark.slow
def test_a_metric_that_a_program_stops_giving_fails_until_it_is_accepted(app):
    program = {"type": "python", "function": "grade.py:grade"}
    nightly(app(0, 0, grader=program))
    gone = nightly(path := app(0, -1, grader=program))
    assert "Nothing was compared for `tone`" in gone.night.summary
    assert [gate.status for gate in apply_gates(path, gone, no_regression=True)] == ["pass", "pass", "fail"]
    baseline(path, accept=True)
    assert statuses(path, nightly) == "score:pass queue:pass"


@pytest.mark.slow
def test_a_new_code_metric_is_held_against_the_old_answers_and_compared(app):
    first = baseline(app(0, 0, grader=[QUEUE]))
    path = app(0, 20)
    assert "Regression in `tone`: -50.0 points" in gates(path)["tone"].message
    second = regrade(path)
    gains = compare(path, first.run_id, second.run_id).metrics
    assert {name: (one.a.mean, one.gain.mean) for name, one in gains.items()} == {"queue": (1, 0), "tone": (1, -0.5)}
    assert gains["tone"].gain.high < 0 and second.metrics["tone"].mean == 0.5
    rungs = ladder(path, [MODEL], ["low"], yes=True)
    assert rungs.cells[0].metrics["tone"].mean == 0.5 and 'id="metrics"' in Path(rungs.report).read_text()


@pytest.mark.slow
def test_new_weights_beside_a_program_need_no_regrade(app):
    program = {"name": "own", "type": "python", "function": "grade.py:grade"}
    baseline(app(0, 0, grader=[QUEUE, program]))
    found = gates(app(0, 20, grader=[QUEUE | {"weight": 3}, program]))
    assert "Regression: -6.2 points" in found["score"].message and found["own.queue"].status == "pass"


@pytest.mark.slow
def test_a_verdict_gates_each_metric_against_the_ref(app, tmp_path):
    commit_as_main(app(40, 0))
    result = verdict(path := app(0, 40), "main")
    found = apply_gates(path, result, None, True, None, tmp_path / "summary.md", min_metrics={"queue": 1, "tone": 0.1})
    assert {gate.name for gate in found if gate.status == "fail"} == {"min-metric tone", "no-regression tone"}
    assert "| `tone` | 100.0% | 0.0% | **−100.0** |" in (tmp_path / "summary.md").read_text()


@pytest.mark.slow
def test_a_verdict_that_goes_by_a_metric_still_gates_the_score(app):
    settings = {"hillclimb": {"metric": "queue"}, "nightly": {"metrics": []}, "grader": [QUEUE, TONE | {"weight": 3}]}
    commit_as_main(app(40, 0, **settings))
    found = apply_gates(path := app(0, 40, **settings), verdict(path, "main"), no_regression=True)
    assert {gate.name: gate.status for gate in found} == {"no-regression": "pass", "no-regression score": "fail"}


def only_first(cases, provider, others):
    """From now on, the app with the prompt `0 1` answers as usual in its first cases, and with `others` in the rest."""
    usual = provider.behave
    provider.behave = lambda one: (
        others if system_of(one).strip() == "0 1" and int(user_of(one).split()[1]) >= cases else usual(one)
    )


@pytest.mark.slow
def test_a_verdicts_gate_fails_when_most_cases_have_lost_the_metric(app, provider):
    program = {"type": "python", "function": "grade.py:grade"}
    only_first(12, provider, '{"queue": "billing"}')
    commit_as_main(app(0, 0, grader=program))
    found = gates(app(0, 1, grader=program), verdict, against="main")
    assert found["tone"].status == "fail" and "Too little was compared" in found["tone"].message


@pytest.mark.slow
def test_mending_crashes_on_cases_that_lack_a_programs_metric_is_no_regression(app, provider):
    program, usual = {"type": "python", "function": "grade.py:grade"}, provider.behave
    only_first(10, provider, reply("{", "max_tokens"))
    baseline(app(0, 1, grader=program))
    provider.behave = lambda one: usual(one) if int(user_of(one).split()[1]) < 10 else '{"queue": "billing"}'
    assert statuses(app(0, 0, grader=program)) == "score:pass queue:pass tone:pass"
