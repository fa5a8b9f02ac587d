"""`evalclimb serve` and Prefect's worker as real processes."""

import json
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
from aiohttp import web

from support.evals import COMMAND
from support.prefect_server import Api, no_server, wait_for
from support.provider import Provider


@contextmanager
def process(*command, env, cwd=None):
    def take_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    options = {"env": env, "cwd": cwd, "stdout": subprocess.PIPE, "text": True, "preexec_fn": take_interrupts}
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options) as started:
        try:
            yield started
        finally:
            family = psutil.Process(started.pid).children(recursive=True) if started.poll() is None else []
            started.kill()
            for child in psutil.wait_procs(family, timeout=5)[1]:
                child.kill()


@contextmanager
def serving(env, *evals):
    with process(COMMAND, "serve", *evals, "--port", 0, "--json", env=env) as serve:
        said = json.loads(serve.stdout.readline())
        secret = Path(said["secret_file"])
        yield (
            serve,
            Api({"PREFECT_API_URL": f"{said['ui']}/api", "PREFECT_API_AUTH_STRING": secret.read_text()}),
            secret,
        )


@contextmanager
def serving_with_provider(home, *evals, **variables):
    """Yields the API, the loopback provider and the environment of a command that attaches to this `serve`.

    The provider's `alerts` has what the block `custom-webhook/team` was sent.
    """
    provider = Provider()
    provider.alerts = []

    async def hook(request):
        provider.alerts.append((await request.json())["text"])
        return web.json_response({})

    provider.app.router.add_post("/alerts", hook)
    with provider:
        env = no_server(home) | {"ANTHROPIC_BASE_URL": provider.url} | variables
        with serving(env, *evals) as (_, api, _):
            add_webhook(api, f"{provider.url}/alerts")
            yield api, provider, env


def deployment(api, name):
    return api.get(f"/deployments/name/{name}")["id"]


def question(api, run):
    """The text above the Resume form, once the run has paused."""
    state = api.settled(run, "PAUSED")
    assert state["type"] == "PAUSED", state["message"]
    url = f"/flow_runs/{run}/input/{state['state_details']['run_input_keyset']['description']}"
    return wait_for(lambda: (reply := api.http.get(url)).is_success and reply.text)


def resume(api, run, **form):
    assert api.post(f"/flow_runs/{run}/resume", {"run_input": form})["status"] == "ACCEPT"


def cancel(api, run):
    api.post(f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})


def log_of(api, run, until):
    """The run's log as pairs of level and text, once a line holds `until`."""

    def read():
        found = api.post("/logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}})
        return any(until in one["message"] for one in found) and [(one["level"], one["message"]) for one in found]

    return wait_for(read)


def living(processes):
    return [one for one in processes if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]


def add_webhook(api, url, name="team"):
    kind = api.get("/block_types/slug/custom-webhook")["id"]
    (schema,) = api.post("/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [kind]}}})
    data = {"name": name, "url": url, "json_data": {"text": "{{body}}"}}
    block = {"name": name, "data": data, "block_type_id": kind, "block_schema_id": schema["id"]}
    api.post("/block_documents/", block)


def is_running(process, run):
    return process.status() != psutil.STATUS_ZOMBIE and process.environ().get("PREFECT__FLOW_RUN_ID") == run
