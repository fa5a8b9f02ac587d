"""The flows, as someone calls them from a script, a notebook, a thread or a Prefect flow of their own."""

import asyncio
import base64
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from prefect import flow, get_client, task
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.settings import get_current_settings

from evalclimb.core.errors import BadData, BadInput, Withheld
from evalclimb.flows import baseline
from evalclimb.tasks.runtime.orchestration.flow import redacted_flow
from support.evals import router, tickets, write_eval
from support.prefect_server import NOTING_THREADS, python_at_a_terminal, running_server

HELD_OUT = "my kettle hums in B flat"


@pytest.fixture
def path(tmp_path, provider):
    provider.behave = router
    return write_eval(tmp_path / "eval", tickets(5))


def in_sync_flow(call):
    return flow(call, name="mine", log_prints=True)()


def in_async_flow(call):
    @flow(log_prints=True)
    async def mine():
        return call()

    return asyncio.run(mine())


def in_async_task(call):
    @task(log_prints=True)
    async def step():
        return call()

    @flow
    async def mine():
        return await step()

    return asyncio.run(mine())


def in_submitted_task(call):
    return in_sync_flow(lambda: task(call, name="step").submit().result())


def in_lone_task(call):
    return task(call, name="step", log_prints=True)()


def in_event_loop(call):
    async def cell():
        return call()

    return asyncio.run(cell())


def in_thread(call):
    with ThreadPoolExecutor() as pool:
        return pool.submit(call).result()


IN_USERS_FLOW = [in_sync_flow, in_async_flow, in_async_task, in_submitted_task]


@pytest.mark.filterwarnings("ignore:.*without a flow run id")
@pytest.mark.parametrize("caller", [*IN_USERS_FLOW, in_lone_task, in_event_loop, in_thread])
@pytest.mark.slow
def test_a_baseline_runs_wherever_it_is_called(path, caller):
    assert caller(lambda: baseline(path).score.mean) == pytest.approx(0.4)


@pytest.mark.parametrize("caller", IN_USERS_FLOW)
def test_inside_the_users_flow_ours_is_a_subflow(caller):
    ours = redacted_flow(lambda eval_path: FlowRunContext.get().flow_run)
    outer, inner = caller(lambda: (FlowRunContext.get().flow_run, ours("eval.yaml")))
    with get_client(sync_client=True) as client:
        assert client.read_task_run(inner.parent_task_run_id).flow_run_id == outer.id


@redacted_flow
def unreadable(eval_path):
    print(f"A notice about {HELD_OUT}")
    raise BadData("cases.jsonl", f"line 3 is no JSON: {HELD_OUT}")


@pytest.mark.filterwarnings("ignore:.*without a flow run id")
@pytest.mark.parametrize("caller", [in_sync_flow, in_async_task, in_lone_task])
def test_the_users_flow_or_task_passes_no_case_text_to_prefect(caller):
    with pytest.raises(Withheld) as raised:
        caller(lambda: unreadable("eval.yaml"))
    assert HELD_OUT in raised.value.detail and HELD_OUT not in str(raised.value)

    APILogHandler().flush()
    with get_client(sync_client=True) as client:
        latest = {"sort": "TIMESTAMP_DESC", "limit": 200}
        logs = client.request("POST", "/logs/filter", json=latest).text
    assert "cases.jsonl cannot be read" in logs and HELD_OUT not in logs
    files = [file.read_bytes() for file in get_current_settings().results.local_storage_path.iterdir()]
    stored = b"".join(base64.b64decode(text) if text.startswith(b"gA") else text for text in files)  # gA: a pickle
    assert b"cases.jsonl cannot be read" in stored and HELD_OUT.encode() not in stored


def test_a_plain_caller_gets_the_whole_message():
    with pytest.raises(BadInput, match=HELD_OUT):
        unreadable("eval.yaml")


def prefect_lines(stderr):
    return re.findall(r"\| (?:INFO|WARNING|ERROR) .*", stderr)


NO_SERVER = """
import asyncio, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import polars  # It sets a variable for its allocator, whoever imports it first.
import psutil
from evalclimb.flows import baseline
from prefect.settings import get_current_settings

def score(path=sys.argv[1]):
    assert baseline(path).score.mean == 0.4

async def cell():
    score()

def servers():
    return [child.pid for child in psutil.Process().children()]

before = dict(os.environ), get_current_settings()
assert not servers()
score()
(first,) = servers()
asyncio.run(cell())
with ThreadPoolExecutor() as pool:
    list(pool.map(score, sys.argv[1:]))
assert servers() == [first], "later calls use the same server"
os.kill(first, signal.SIGKILL)
os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
score()
assert (dict(os.environ), get_current_settings()) == before
assert "prefect-analytics" not in started
"""


@pytest.mark.slow
def test_with_no_server_calls_share_a_temporary_one_and_leave_the_process_as_it_was(path, tmp_path):
    other = write_eval(tmp_path / "other", tickets(5))
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        env = {"http_proxy": f"http://127.0.0.1:{dead_proxy.getsockname()[1]}"}
        done = python_at_a_terminal(NOTING_THREADS + NO_SERVER, path, other, folder=tmp_path, env=env)
    assert prefect_lines(done.stderr) == [] and "Error" not in done.stderr


OWN_FLOW = """
import json, os, sys
os.environ["DO_NOT_TRACK"] = "1"
from prefect import flow, get_client, task

@flow
def mine(call=None):
    task(lambda: None, name="my-task")()
    return str(get_client(sync_client=True).api_url), call and call()

first, _ = mine()
del os.environ["DO_NOT_TRACK"]
from evalclimb.flows import baseline
from evalclimb.tasks.runtime.orchestration.flow import redacted_flow

where = redacted_flow(lambda eval_path: str(get_client(sync_client=True).api_url))
alone = where("eval.yaml")
assert "prefect-analytics" not in started
os.environ["DO_NOT_TRACK"] = "1"
later, inside = mine(lambda: baseline(sys.argv[1]) and where("eval.yaml"))
print(json.dumps({"mine": [first, later], "inside": inside, "alone": alone}))
"""


@pytest.mark.slow
def test_the_users_flows_stay_on_prefects_ephemeral_server_with_their_logs(path, tmp_path):
    env = {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180"}
    done = python_at_a_terminal(NOTING_THREADS + OWN_FLOW, path, folder=tmp_path, env=env)
    used = json.loads(done.stdout)
    assert used["mine"] == [used["inside"]] * 2 and used["alone"] != used["inside"]
    begun = re.findall(r"Beginning (\w+) run .* for flow '(.*)'", done.stderr)
    assert begun == [("flow", "mine"), ("flow", "mine"), ("subflow", "baseline"), ("subflow", "unknown-lambda")]


CHOOSING = """
import json, os, sys
from evalclimb.core.files import prefect_home
from evalclimb.tasks.runtime.orchestration.flow import redacted_flow
from evalclimb.tasks.runtime.server.address import Address, announce
from prefect import get_client

where = redacted_flow(lambda eval_path: get_client(sync_client=True).api_url.port)
port, secret = int(sys.argv[1]), sys.argv[2]
note = announce(prefect_home(), Address(port, secret))
assert where("eval.yaml") == port and "PREFECT_API_URL" not in os.environ
note.unlink()
os.environ.update(PREFECT_API_URL=f"http://127.0.0.1:{port}/api", PREFECT_API_AUTH_STRING=secret)
assert where("eval.yaml") == port
"""


@pytest.mark.slow
def test_the_server_is_chosen_at_each_call_and_logging_that_was_set_up_stays(tmp_path):
    with running_server(tmp_path / "theirs") as variables:
        port = re.search(r":(\d+)/", variables["PREFECT_API_URL"])[1]
        login, env = variables["PREFECT_API_AUTH_STRING"], {"PREFECT_LOGGING_LEVEL": "INFO"}
        done = python_at_a_terminal(CHOOSING, port, login, folder=tmp_path, env=env)
    assert sum("Beginning flow run" in line for line in prefect_lines(done.stderr)) == 2
