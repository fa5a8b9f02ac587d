"""Runs that Prefect starts: on a real server, through a real worker and through `evalclimb serve`."""

import asyncio
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest
from aiohttp import web

from evalclimb.flows import deployed as deployed_flows
from support.evals import COMMAND, PROMPT, TOPICS, cli_json, router, rows, tickets, write_eval
from support.prefect_server import Api, no_server, running_server, wait_for
from support.proposers import append, failures, is_proposal, scripted
from support.provider import KEY, Provider, user_of
from support.serving import add_webhook, living, process, question, resume, serving

pytestmark = pytest.mark.slow

PREFECT = str(Path(sys.executable).with_name("prefect"))
FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"
ALLOWED = {"triggered_climb": {"budget_usd": 50}, "hillclimb": {"rounds": 3}}


def answer_all(api, run, answer):
    """Resume the run at each question until it completes, and return the questions."""
    asked = []
    while (state := api.settled(run, "PAUSED"))["type"] == "PAUSED":
        asked.append(question(api, run))
        resume(api, run, **answer(asked[-1]))
    assert state["type"] == "COMPLETED", state["message"]
    return asked


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".evalclimb" not in path.parts}


def everything_in(home):
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        return "\n".join(database.iterdump())


def oracle(request):
    return next(TOPICS[word] for word in user_of(request).split() if word in TOPICS)


def test_deploy_schedule_regression_event_climb_patch(tmp_path, monkeypatch):
    provider, alerts, home = Provider(), [], tmp_path / "home"

    async def hook(request):
        alerts.append(await request.json())
        return web.json_response({})

    provider.app.router.add_post("/alerts", hook)
    cases = tickets(100)
    path = write_eval(tmp_path / "desk", cases, nightly={"notify": "custom-webhook/team"}, **ALLOWED)
    shutil.copy(Path(__file__).parents[3] / "prefect.yaml", tmp_path)
    with provider, running_server(home, standing=True) as variables:
        env = os.environ | variables | {"ANTHROPIC_BASE_URL": provider.url, "EVALCLIMB_EVAL": str(path)}
        env |= {"PREFECT_WORKER_QUERY_SECONDS": "1", "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR"}
        api, pool = Api(variables), ["--pool", "evalclimb", "--type", "process", "--install-policy", "never"]
        with process(PREFECT, "worker", "start", *pool, env=env):
            add_webhook(api, f"{provider.url}/alerts")
            wait_for(lambda: api.post("/work_pools/filter"))
            subprocess.run(
                [PREFECT, "deploy", "--all", "--no-prompt"],
                env=env,
                cwd=tmp_path,
                check=True,
                stdout=subprocess.DEVNULL,
            )
            deployed = {one["name"]: one["id"] for one in api.post("/deployments/filter")}
            assert deployed.keys() == {"nightly", "hillclimb", "pipeline"}
            for name, one in deployed.items():
                form = api.get(f"/deployments/{one}")["parameter_openapi_schema"]["properties"]
                assert form == getattr(deployed_flows, name).parameters.properties

            provider.behave = oracle
            soon = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + 12))
            once = {"rrule": f"DTSTART:{soon}\nRRULE:FREQ=DAILY;COUNT=1", "timezone": "UTC"}
            api.post(f"/deployments/{deployed['nightly']}/schedules", [{"schedule": once, "active": True}])
            api.http.patch(f"/deployments/{deployed['nightly']}", json={"version": "2"}).raise_for_status()
            (first,) = wait_for(lambda: api.runs(deployed["nightly"], "COMPLETED", "FAILED", "CRASHED"))
            assert first["auto_scheduled"] and first["state_type"] == "COMPLETED"
            assert first["name"].startswith("desk nightly 2") and not api.runs(deployed["hillclimb"])

            before, held_out = tree(path.parent), append(f"For example: {' '.join(c['input'] for c in cases)}")
            provider.behave = scripted(held_out, append(FIX))
            assert api.settled(api.start(deployed["nightly"]))["type"] == "COMPLETED"
            (climb,) = wait_for(lambda: api.runs(deployed["hillclimb"]))
            assert api.settled(climb["id"])["type"] == "COMPLETED"
            wait_for(lambda: len(alerts) == 2)
            shown, stored = api.artifacts(climb["id"]), everything_in(home)

    assert alerts[0]["text"].startswith("Regression: 60.0 points below") and "The score is " in alerts[0]["text"]
    ((result,),) = rows(path, "SELECT result FROM runs WHERE kind = 'hillclimb'")
    patch = Path(json.loads(result)["patch"])
    assert "+crash -> bugs" in patch.read_text() and "## Merge" in patch.with_suffix(".md").read_text()
    assert tree(path.parent) == before
    assert "rejected" in shown["desk-round-01"] and "+crash -> bugs" in shown["desk-round-02"]
    assert "## Merge" in shown["desk-verdict"] and "Health check" in shown["desk-health"]
    assert "+crash -> bugs" in stored and KEY not in stored and variables["PREFECT_API_AUTH_STRING"] not in stored
    assert not [case["id"] for case in cases if case["input"].split()[0] in stored]


def test_serve_asks_in_the_ui_cancels_and_leaves_nothing(tmp_path, provider):
    cases = tickets(60)
    cases = [case | {"expected": "wrong"} if case["id"] == "t0" else case for case in cases]
    cases[0]["split"] = "train"
    path = write_eval(tmp_path / "desk", cases, **ALLOWED)
    closed = write_eval(tmp_path / "closed", tickets(300), concurrency=2)
    env = no_server(tmp_path / "home")
    with serving(env, path, closed) as (serve, api, secret):
        assert secret.stat().st_mode & 0o077 == 0
        assert httpx.post(api.http.base_url.join("flow_runs/filter"), trust_env=False).status_code == 401
        climb, refused = (api.get(f"/deployments/name/hillclimb/{name}")["id"] for name in ("desk", "closed"))

        async def slowly(request):
            await asyncio.sleep(0.3)
            return router(request)

        provider.behave = slowly
        with process(COMMAND, "baseline", closed, env=env) as attached:
            wait_for(lambda: len(provider.requests) > 20)
            assert not psutil.Process(attached.pid).children(), "it starts no server of its own"
            (run,) = api.post("/flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}})
            assert 0 < api.artifacts(run["id"])["closed-progress"] < 100
            api.post(f"/flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})
            sent = len(provider.requests)
            assert attached.wait(60) == 130 and api.settled(run["id"])["type"] == "CANCELLED"
        assert len(provider.requests) < sent + 30
        assert rows(closed, "SELECT count(*) FROM trials")[0][0] >= len(provider.replies) - 2

        finding = {"case_id": "t0", "cause": "ambiguous_case", "reason": "Mislabelled.", "fix": "It is billing."}
        fixes = {"new_expected": "billing"}

        def triage(request):
            return [finding | fixes] if any(case["id"] == "t0" for case in failures(request)) else []

        provider.behave = scripted(append(FIX), triage=triage)
        not_allowed, run = api.start(refused), api.start(climb)
        assert any("Mislabelled" in one for one in answer_all(api, run, lambda _: {"answer": "yes"}))
        assert rows(path, "SELECT expected FROM cases WHERE id = 't0'") == [("billing",)]
        assert (path.parent / "prompt.md").read_text() == PROMPT
        assert "triggered_climb" in api.settled(not_allowed)["message"]

        async def hanging(request):
            await asyncio.sleep(600 if is_proposal(request) else 0)
            return scripted()(request)

        provider.behave, provider.requests[:] = hanging, []
        request = {"event": "evalclimb.climb-requested", "resource": {"prefect.resource.id": "evalclimb.eval.desk"}}
        stamp = {"id": "8c9f5a0e-1d2b-4c3d-9e4f-5a6b7c8d9e0f", "occurred": time.strftime("%FT%TZ", time.gmtime())}
        api.post("/events", [request | stamp])
        wait_for(lambda: any(map(is_proposal, provider.requests)))
        assert api.settled(api.start(climb))["type"] == "CANCELLED", "never two at once"

        family = psutil.Process(serve.pid).children(recursive=True)
        serve.send_signal(signal.SIGINT)
        assert serve.wait(60) == 0 and len(family) >= 2
        assert not living(family)
        assert not secret.exists() and not provider.in_flight


def test_the_interview_is_answered_through_prefect_and_a_killed_serve_stops_spending(tmp_path, provider):
    async def slowly(request):
        await asyncio.sleep(0.3)
        return router(request)

    provider.behave, cases, home = slowly, tickets(20, seed=1), tmp_path / "home"
    path = write_eval(tmp_path / "desk", tickets(500), concurrency=2)
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "prompt.md").write_text(PROMPT)
    (tmp_path / "new" / "tickets.csv").write_text(
        "text,label\n" + "".join(f"{c['input']},{c['expected']}\n" for c in cases)
    )
    with serving(no_server(home), path) as (serve, api, _):
        run = api.start(api.get("/deployments/name/build-eval/interview")["id"], folder=str(tmp_path / "new"))
        asked = answer_all(api, run, lambda _: {})
        assert any("Approve these cases" in one and "review.html" in one for one in asked)
        assert "1. tickets.csv" in asked[0] and any("Proposed grader" in one for one in asked)
        assert any("20 cases: 20 with an expected answer" in one and "drop " in one for one in asked)
        assert "60 trials" in asked[-1] and "The limit is $20" in asked[-1]
        assert not [one for one in asked if "output of" in one]
        assert (tmp_path / "new" / "eval.yaml").exists()
        assert not rows(tmp_path / "new", "SELECT * FROM runs WHERE kind = 'baseline'"), "spending is no default"
        stored = everything_in(home)
        assert "Approve these cases" in stored and not [c["id"] for c in cases if c["input"].split()[0] in stored]

        provider.requests.clear()
        api.start(api.get("/deployments/name/nightly/desk")["id"])
        wait_for(lambda: len(provider.requests) > 10)
        family = psutil.Process(serve.pid).children(recursive=True)
        serve.kill()
        wait_for(lambda: not living(family))
        assert len(provider.requests) < 60 and rows(path, "SELECT count(*) FROM trials")[0][0] >= 9


def test_the_prefect_yaml_for_a_users_repository_deploys(tmp_path):
    path = write_eval(tmp_path / "evals" / "desk", tickets(5), name="Help desk", nightly={"cron": "30 1 * * *"})
    cli_json("build-eval", path.parent, "--prefect-yaml")
    api = Api(os.environ)
    api.http.post("/work_pools/", json={"name": "evalclimb", "type": "process"})
    subprocess.run([PREFECT, "deploy", "--all", "--no-prompt"], cwd=path.parent, check=True)

    night = api.get("/deployments/name/nightly/help-desk")
    form = api.get("/deployments/name/hillclimb/help-desk")["parameter_openapi_schema"]["properties"]
    assert form == deployed_flows.hillclimb.parameters.properties
    assert night["parameters"] == {"eval_path": "eval.yaml"}
    assert night["schedules"][0]["schedule"]["cron"] == "30 1 * * *"
    assert night["pull_steps"] == [{"prefect.deployments.steps.set_working_directory": {"directory": str(path.parent)}}]
