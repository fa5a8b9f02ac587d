"""What the Prefect UI says of a run that is cancelled or fails."""

import asyncio
import os
import signal
from types import SimpleNamespace

import pytest
from prefect.runtime import flow_run

from evalclimb.storage.store import Store
from evalclimb.tasks.runtime.orchestration.flow import redacted_flow
from evalclimb.tasks.runtime.orchestration.step import step
from support.evals import COMMAND, router, tickets, write_eval
from support.prefect_server import Api, wait_for
from support.provider import Error
from support.serving import cancel, deployment, log_of, process, serving_with_provider

pytestmark = pytest.mark.slow

RETRIES = {"PREFECT_TASKS_DEFAULT_RETRIES": "2", "PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS": "1"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("endings")
    path = write_eval(root / "desk", tickets(60), triggered_climb={"budget_usd": 0.001})
    with serving_with_provider(root / "home", path, **RETRIES) as (api, provider, env):
        yield SimpleNamespace(api=api, provider=provider, env=env, path=path)


async def hanging(request):
    await asyncio.sleep(600)


def hang(provider):
    provider.behave, provider.requests[:] = hanging, []


def tasks_of(api, run):
    """The states of the run's tasks that did not complete, once there are some and they have all ended."""

    def read():
        found = {one["state_type"] for one in api.post("/task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})}
        return found.isdisjoint(("PENDING", "RUNNING", "SCHEDULED")) and found - {"COMPLETED"}

    return wait_for(read)


def complaints(api, run, until):
    """The warnings and errors in the log, none of whose lines may be Prefect's account of an error."""
    log = log_of(api, run, until)
    assert not [text for _, text in log if any(word in text for word in ("Traceback", "Crash", "exception", "hook '_"))]
    return [text for level, text in log if level >= 30]


def assert_cancelled(api, run):
    assert api.settled(run)["type"] == "CANCELLED"
    (line,) = complaints(api, run, "ancelled")
    assert "ancelled" in line and "resume" in line
    assert tasks_of(api, run) == {"CANCELLED"}
    assert "CRASHED" not in [one["type"] for one in api.get(f"/flow_run_states/?flow_run_id={run}")]


def test_a_deployed_run_is_cancelled_in_one_line(served):
    hang(served.provider)
    run = served.api.start(deployment(served.api, "nightly/desk"))
    wait_for(lambda: served.provider.requests)
    cancel(served.api, run)
    assert_cancelled(served.api, run)


@pytest.mark.parametrize("how", ["button", signal.SIGINT, signal.SIGTERM])
def test_an_attached_command_is_cancelled_in_one_line(served, tmp_path, how):
    hang(served.provider)
    with process(COMMAND, "pipeline", write_eval(tmp_path / "own", tickets(60)), env=served.env) as command:
        wait_for(lambda: served.provider.requests)
        (run,) = served.api.post("/flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}})
        cancel(served.api, run["id"]) if how == "button" else command.send_signal(how)
        assert command.wait(120) == 130
    assert_cancelled(served.api, run["id"])
    served.provider.behave = router
    with process(COMMAND, "baseline", tmp_path / "own", env=served.env) as again:
        assert again.wait(300) == 0


def test_an_outage_logs_each_retry_and_one_cause(served):
    served.provider.behave = lambda request: Error(503)
    run = served.api.start(deployment(served.api, "nightly/desk"))
    state = served.api.settled(run)
    assert (state["type"], state["name"]) == ("FAILED", "Failed")
    assert state["message"].startswith("Outage, not a regression: ") and "start the run again" in state["message"]
    *retries, cause, finding = complaints(served.api, run, "not a regression")
    assert retries == ["The provider is failing. Trying again in 1 s."] * 2
    assert cause.startswith("The score is void") and finding == "Outage, not a regression."


def failure(served, name, **parameters):
    """The message of a failed run, which must be the only error in its log."""
    run = served.api.start(deployment(served.api, name), **parameters)
    state = served.api.settled(run)
    assert state["type"] == "FAILED"
    assert complaints(served.api, run, state["message"]) == [state["message"]]
    return run, state["message"]


def test_a_spent_budget_names_the_cap_that_binds(served):
    served.provider.behave = router
    run, message = failure(served, "pipeline/desk")
    assert "budget of $0.001" in message and "Raise `triggered_climb.budget_usd` and start the run again" in message
    summary = served.api.artifacts(run)["desk-pipeline"]
    assert "`desk`: Failed" in summary and "limit of $0.001" in summary
    assert "$20" not in summary + str(log_of(served.api, run, message))
    assert "$0.001" in served.api.get("/deployments/name/pipeline/desk")["description"]


def test_bad_input_and_a_lock_log_one_sentence(served, tmp_path):
    assert "missing.yaml" in failure(served, "nightly/desk", eval_path=str(tmp_path / "missing.yaml"))[1]
    with Store(served.path.parent).lock("triggered-eval.yaml"):
        assert "already running" in failure(served, "hillclimb/desk")[1]


@step("dividing", retries=False)
def divide(by):
    return 1 / by


def test_a_bug_keeps_its_traceback():
    runs = []

    @redacted_flow
    def faulty():
        runs.append(flow_run.id)
        divide(0)

    with pytest.raises(ZeroDivisionError):
        faulty()
    log = log_of(Api(os.environ), runs[0], "Encountered exception")
    assert len([text for _, text in log if "Traceback" in text and "1 / by" in text]) == 2
