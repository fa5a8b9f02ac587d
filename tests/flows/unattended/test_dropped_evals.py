"""An eval that `serve` no longer has loses its deployments, and nothing else on the server does."""

import os
from contextlib import contextmanager

import pytest

from support.evals import COMMAND, cli, tickets, write_eval
from support.prefect_server import Api, no_server, running_server, wait_for
from support.serving import add_webhook, deployment, process, serving

pytestmark = pytest.mark.slow

NOTIFY = {"nightly": {"notify": "custom-webhook/team"}}


def deployed(api):
    return {one["name"] for one in api.post("/deployments/filter")}


def automated(api):
    return {one["name"].split(":")[0].split()[-1] for one in api.post("/automations/filter")}


def add_deployment(api, flow, name, **more):
    made = {"name": name, "flow_id": api.post("/flows/", {"name": flow})["id"], "tags": ["evalclimb", name]}
    api.post("/deployments/", made | more)


def test_a_dropped_or_renamed_eval_keeps_only_its_past_runs(tmp_path, provider):
    desk, gone = (write_eval(tmp_path / name, tickets(5), **NOTIFY) for name in ("desk", "gone"))
    env = no_server(tmp_path / "home")
    with serving(env, desk, gone) as (serve, api, _):
        add_webhook(api, f"{provider.url}/alerts")
        add_deployment(api, "nightly", "theirs", parameters={"eval_path": str(gone)})
        night = deployment(api, "nightly/gone")
        assert api.settled(past := api.start(night))["type"] == "COMPLETED"
        assert wait_for(lambda: api.runs(night, "SCHEDULED"))
        assert "evalclimb alerts for gone" in [one["name"] for one in api.post("/automations/filter")]
        serve.terminate(), serve.wait(120)

    write_eval(tmp_path / "desk", tickets(5), name="help")
    with serving(env, desk) as (_, api, _):
        assert deployed(api) == {"help", "interview", "theirs"} and automated(api) == {"help"}
        left = [run for run in api.post("/flow_runs/filter") if "gone" in run["tags"]]
        assert [(run["id"], run["state_type"]) for run in left] == [(past, "COMPLETED")]
        assert api.artifacts(past)


def test_on_a_shared_server_only_its_own_deployments_go(tmp_path):
    a, b, c, d, e = (write_eval(tmp_path / name, tickets(5)) for name in "abcde")

    @contextmanager
    def serve(*evals, **more):
        with process(COMMAND, "serve", *evals, "--json", env=env | more) as started:
            assert started.stdout.readline()
            yield
            started.terminate(), started.wait(120)

    with running_server(tmp_path / "home", standing=True) as variables:
        env, api = os.environ | variables, Api(variables)
        with serve(c):
            pass
        with serve(d, PREFECT_HOME=str(tmp_path / "another machine")):
            pass
        others = {"c", "interview-c", "d", "interview-d"}
        with serve(a, b):
            with serve(a):
                assert deployed(api) == others | {"a", "b", "interview-a"}, "the serve that has b is running"
            twin = write_eval(tmp_path / "twin", tickets(5), name="b")
            assert "Another `evalclimb serve` has" in cli("serve", twin, env=env).stderr
        with serve(b, a):
            pass
        with serve(a):
            assert deployed(api) == others | {"a", "interview-a"} and automated(api) == {"a", "c", "d"}

        api.post("/work_pools/", {"name": "theirs", "type": "process"})
        add_deployment(api, "nightly", "e", work_pool_name="theirs")
        refused = cli("serve", e, env=env)
        assert refused.returncode == 2 and "work pool theirs" in refused.stderr
        assert api.get("/deployments/name/nightly/e")["work_pool_name"] == "theirs"
