import asyncio
import json
import signal
import subprocess
import time

import pytest

from evalclimb.cli.main import execute
from evalclimb.cli.output import show_climb
from evalclimb.cli.unattended import _show_serving
from evalclimb.flows import hillclimb
from evalclimb.loading import load_eval
from support.evals import COMMAND, cli, cli_json, router, rows, tickets, write_eval
from support.proposers import append, scripted


@pytest.mark.slow
def test_json_output_has_the_documented_shape(tmp_path, provider):
    provider.behave = scripted(append("parcel -> shipping\ncrash -> bugs\n"))
    path = write_eval(tmp_path, tickets(100))
    scored = cli_json("baseline", path)
    assert {"run_id", "score", "trials", "cost_usd", "checks", "noise", "report"} <= scored.keys()
    assert scored["score"].keys() == {"mean", "low", "high", "cases"}
    climbed = cli_json("hillclimb", path)
    assert {"run_id", "verdict", "gain", "rounds", "cost_usd", "patch", "report"} <= climbed.keys()
    assert (climbed["verdict"], climbed["rounds"][0]["decision"]) == ("merge", "kept")
    assert cli_json("sql", path, "SELECT kind FROM runs ORDER BY started") == [
        {"kind": "baseline"},
        {"kind": "hillclimb"},
    ]
    assert cli_json("undo", path) == {"restored": ["prompt.md"]}


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"repeets": 2}, "unknown key `repeets`. Did you mean `repeats`?"),
        ({"hillclimb": {"round": 2}}, "`hillclimb`: unknown key `round`. Did you mean `rounds`?"),
        ({"repeats": 0}, "`repeats`: should be greater than 0"),
        ({"cases": "nowhere.csv"}, "nowhere.csv"),
        ({"app": {"model": "claude-sonnet-5", "system_prompt": "gone.md"}}, "gone.md"),
        ({"app": {"model": "claude-haiku-4-5", "effort": "low"}}, "remove `effort`"),
        ({"app": "claude-sonnet-5"}, "`app`: should be a section"),
    ],
)
def test_bad_settings_get_one_clear_message(tmp_path, capsys, change, says):
    path = write_eval(tmp_path, tickets(5))
    path.write_text(json.dumps({"cases": "cases.jsonl", "app": {"model": "m"}, "grader": {"type": "exact"}} | change))
    assert execute(["check", str(path)]) == 2
    out, err = capsys.readouterr()
    assert not out and says in err and err.count("\n") == 1


@pytest.mark.parametrize("query", ["DELETE FROM trials", "COPY (SELECT 1) TO 'x.csv'", "SELEC 1", "SELECT 1; SELECT 2"])
def test_sql_only_reads(tmp_path, capsys, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    assert execute(["sql", str(write_eval(tmp_path, tickets(5))), query]) == 2
    assert not (tmp_path / "x.csv").exists() and not capsys.readouterr().out


def test_check_prints_the_cases_and_the_size(tmp_path, capsys):
    path = write_eval(tmp_path, tickets(40), repeats=3)
    assert execute(["check", str(path), "--cases"]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == tickets(40)
    assert execute(["check", str(path)]) == 0
    assert "40 cases × 3 repeats × claude-sonnet-5 = 120 trials" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "code", "says"),
    [
        ({"ANTHROPIC_API_KEY": "sk-ant-wrong-key"}, 2, "ANTHROPIC_API_KEY"),
        ({"ANTHROPIC_API_KEY": ""}, 2, "ANTHROPIC_API_KEY"),
        (None, 3, "cannot connect to 127.0.0.1"),
    ],
    ids=["bad key", "no key", "dead provider"],
)
def test_provider_trouble_names_its_cause_and_loses_nothing(tmp_path, provider, monkeypatch, env, code, says):
    path = write_eval(tmp_path, tickets(30))
    cli_json("baseline", path)
    if env is None:
        monkeypatch.undo()
    done = cli("baseline", path, "--fresh", "--json", env=env)
    assert (done.returncode, done.stdout) == (code, "")
    assert says in done.stderr and "Traceback" not in done.stderr and "wrong-key" not in done.stderr
    assert rows(path, "SELECT count(*) FROM trials WHERE status = 'ok'") == [(30,)]


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_killed_run_resumes_and_pays_for_no_trial_twice(tmp_path, provider, how):
    async def six_then_hang(request):
        await asyncio.sleep(600 if len(provider.replies) >= 6 else 0)
        return router(request)

    provider.behave = six_then_hang
    path = write_eval(tmp_path, tickets(3), repeats=3, concurrency=1)
    for requests, linger in ((7, 1.0), (8, 0)):
        process = subprocess.Popen([COMMAND, "baseline", path, "--fresh"], stderr=subprocess.PIPE, text=True)
        while len(provider.requests) < requests and process.poll() is None:
            time.sleep(0.02)
        time.sleep(linger)
        process.send_signal(how)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == (130 if how == signal.SIGINT else -how)
    provider.behave = router
    assert cli_json("baseline", path, "--fresh")["trials"]["ok"] == 9
    assert len(provider.replies) == 9
    assert rows(path, "SELECT count(*), count(DISTINCT (case_id, repeat)), count(DISTINCT run_id) FROM attempts") == [
        (9, 9, 1)
    ]


@pytest.mark.slow
def test_a_climb_prints_its_gain_once(tmp_path, provider, capsys):
    provider.behave = scripted(append("parcel -> shipping\ncrash -> bugs\n"))
    result = hillclimb(write_eval(tmp_path, tickets(100), hillclimb={"rounds": 1}))
    capsys.readouterr()
    show_climb(result)
    said, verdict = capsys.readouterr().out, result.details
    assert said.count(f"{100 * result.gain.mean:.1f} points") == 1
    assert f"Held-out score: {verdict.baseline.mean:.1%} before, {verdict.final.mean:.1%} after." in said


def test_serve_announces_the_lower_of_the_two_limits(tmp_path, capsys):
    eval = load_eval(write_eval(tmp_path, tickets(5), budget_usd=3, triggered_climb={"budget_usd": 5}))
    _show_serving([eval], {eval.name: None}, None, None)
    assert "with $3 each" in " ".join(capsys.readouterr().out.split())
