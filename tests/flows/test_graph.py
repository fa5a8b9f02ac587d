"""What Prefect does for the flows, on a real server: the graph, the cache and the retries."""

import json
import os
import pickle
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from prefect.settings import (
    PREFECT_TASKS_DEFAULT_RETRIES,
    PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS,
    temporary_settings,
)

from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import Outage
from evalclimb.flows import baseline, hillclimb, pipeline
from evalclimb.storage.store import Store
from evalclimb.tasks.runtime.console import Console, use_console
from evalclimb.tasks.runtime.orchestration.step import Step
from support.evals import cli_json, router, tickets, write_eval
from support.prefect_server import Api, running_server, wait_for
from support.proposers import append, is_proposal, scripted
from support.provider import Error, system_of

PATCHES = append("Be brief.\n"), append("parcel -> shipping\ncrash -> bugs\nrefund -> returns\n")


def task_runs(api, run_id, last):
    """The tasks of the flow run that is named for this run, by name, once the `last` of them is recorded."""
    (flow_run,) = api.post("/flow_runs/filter", {"flow_runs": {"name": {"like_": run_id}}})

    def recorded():
        found = api.post("/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run["id"]]}}})
        return {task["name"]: task for task in found if task["state_type"] == "COMPLETED"}

    return wait_for(lambda: last in (tasks := recorded()) and tasks, 60)


def last_pipeline(path):
    return next(run["run_id"] for run in cli_json("runs", path) if run["kind"] == "pipeline")


@pytest.mark.slow
def test_one_graph_shows_the_pipeline_and_a_second_run_comes_from_the_cache(tmp_path, provider):
    provider.behave = scripted(*PATCHES)
    path = write_eval(tmp_path / "desk", cases := tickets(60), hillclimb={"rounds": 2})
    with running_server(tmp_path / "prefect", standing=True) as env:
        api = Api(env)
        assert cli_json("pipeline", path, "--yes", env=env)["verdict"] == "merge"
        tasks = task_runs(api, last_pipeline(path), "hillclimb")
        paid = len(provider.requests)
        assert cli_json("pipeline", path, "--yes", env=env)["cached"] == ["validation", "baseline", "hillclimb"]
        again = task_runs(api, last_pipeline(path), "hillclimb")
        assert len(api.post("/flow_runs/filter")) == 2
    assert len(provider.requests) == paid + 1
    assert again.pop("live check")["state_name"] == "Completed"
    assert {name: task["state_name"] for name, task in again.items()} == dict.fromkeys(
        ["sampling", "grader validation", "baseline", "hillclimb"], "Cached"
    )

    names = {task["id"]: name for name, task in tasks.items()}
    edges = {
        name: {names[one["id"]] for given in task["task_inputs"].values() for one in given}
        for name, task in tasks.items()
    }
    TopologicalSorter(edges).prepare()
    assert edges == {
        "sampling": set(),
        "live check": {"sampling"},
        "grader validation": {"sampling"},
        "probes and labels": {"sampling"},
        "consistency": {"probes and labels"},
        "order bias": {"probes and labels"},
        "validation report": {"probes and labels", "consistency", "order bias"},
        "baseline": {"grader validation"},
        "baseline trials": {"grader validation"},
        "health checks": {"baseline trials"},
        "noise estimate": {"baseline trials"},
        "baseline report": {"baseline trials", "health checks", "noise estimate"},
        "accepted level": {"baseline report"},
        "hillclimb": {"baseline"},
        "split": {"baseline"},
        "baseline on train and test": {"split"},
        "noise of the verdict": {"baseline on train and test"},
        "open more cases": {"noise of the verdict"},
        "audit: triage": {"open more cases"},
        "audit: read failures": {"open more cases"},
        "round 1": {"audit: triage"},
        "round 2": {"round 1"},
        "verdict": {"round 2"},
        "climb report": {"round 2", "verdict"},
    }
    kept_by_prefect = b"".join(file.read_bytes() for file in (tmp_path / "prefect").rglob("*") if file.is_file())
    assert b"round 2" in kept_by_prefect
    assert not [case for case in cases if case["input"].encode() in kept_by_prefect]


def test_no_argument_of_a_task_holds_case_text_and_each_state_can_be_saved(tmp_path, provider, monkeypatch):
    arguments, states, call = [], [], Step._invoke

    def noting(step, store, args, kwargs, refresh=None):
        arguments.append(pickle.dumps((args, kwargs)))
        states.extend(one.get() for one in args if hasattr(one, "get") and isinstance(one.get(), ClimbState))
        return call(step, store, args, kwargs, refresh)

    monkeypatch.setattr(Step, "_invoke", noting)
    cases = tickets(60)
    provider.behave = scripted(append("\n".join(case["input"] for case in cases)), PATCHES[1])
    result = pipeline(write_eval(tmp_path, cases, hillclimb={"rounds": 2}), yes=True)
    assert [one.decision for one in result.rounds] == ["rejected", "kept"]
    assert len(arguments) > 15 and not [case for case in cases if case["input"].encode() in b"".join(arguments)]
    assert len(states) > 3
    for state in states:
        assert ClimbState.model_validate_json(state.model_dump_json()) == state


def test_a_second_baseline_takes_its_noise_estimate_from_the_cache(tmp_path, provider):
    provider.behave = router
    path, api = write_eval(tmp_path, tickets(10)), Api(os.environ)
    first, second = baseline(path), baseline(path)
    states = [task_runs(api, one.run_id, "accepted level")["noise estimate"]["state_name"] for one in (first, second)]
    assert states == ["Completed", "Cached"] and first.noise == second.noise
    (cached,) = Path(tmp_path, ".evalclimb", "cache").glob("estimate-noise-*")
    assert json.loads(cached.read_text())["metadata"]["serializer"]["type"] == "json"


class Outages(Console):
    """The provider comes back when the run says that it will try again."""

    def __init__(self, provider, behave, *fails):
        self.fails, self.retries = list(fails), 0
        provider.behave = lambda request: Error(503) if self.fails and self.fails[0](request) else behave(request)

    def say(self, text):
        if text.startswith("The provider is failing. Trying again"):
            self.retries += 1
            del self.fails[:1]


@pytest.fixture
def retrying():
    with temporary_settings({PREFECT_TASKS_DEFAULT_RETRIES: 2, PREFECT_TASKS_DEFAULT_RETRY_DELAY_SECONDS: 0.01}):
        yield


def test_a_task_is_retried_after_an_outage_and_pays_for_no_trial_twice(tmp_path, provider, retrying):
    with use_console(outages := Outages(provider, router, lambda _: len(provider.replies) >= 10)):
        result = baseline(write_eval(tmp_path, tickets(40), concurrency=1))
    assert (outages.retries, result.score.mean, result.trials["ok"], len(provider.replies)) == (1, 0.4, 40, 40)
    api = Api(os.environ)
    task = task_runs(api, result.run_id, "accepted level")["baseline trials"]
    states = [state["name"] for state in api.get(f"/task_run_states/?task_run_id={task['id']}")]
    assert task["run_count"] == 2 and {"AwaitingRetry", "Retrying", "Completed"} <= set(states)


@pytest.mark.slow
def test_outages_in_every_step_of_a_climb_change_none_of_its_decisions(tmp_path, provider, retrying):
    def outcome(result):
        return result.verdict, result.gain, result.details.attempt, [(r.decision, r.trials) for r in result.rounds]

    provider.behave = behave = scripted(*PATCHES)
    calm = pipeline(write_eval(tmp_path / "calm", tickets(60), hillclimb={"rounds": 2}), yes=True)
    proposals = sum(map(is_proposal, provider.requests))
    path = write_eval(tmp_path / "rough", tickets(60), hillclimb={"rounds": 2})

    store = Store(tmp_path / "rough")

    def in_the_race(request):
        return "parcel ->" in system_of(request)

    def in_the_verdict(request):
        return bool(store.facts.values("use"))

    provider.requests.clear()
    with use_console(outages := Outages(provider, behave, lambda _: True, is_proposal, in_the_race, in_the_verdict)):
        rough = pipeline(path, yes=True)
    assert outages.retries == 4 and outcome(rough) == outcome(calm) and calm.verdict == "merge"
    assert sum(map(is_proposal, provider.requests)) == proposals + 6  # The gateway's own tries at the one that failed.
    assert pipeline(path, yes=True).cached == ["validation", "baseline", "hillclimb"]


def test_an_outage_that_lasts_ends_the_run_and_a_broken_grader_is_not_retried(tmp_path, provider, retrying):
    with use_console(outages := Outages(provider, router, *[lambda _: True] * 5)), pytest.raises(Outage):
        hillclimb(write_eval(tmp_path / "down", tickets(60)))
    assert outages.retries == 2

    path = write_eval(tmp_path / "broken", tickets(20), grader={"type": "python", "function": "grade.py:grade"})
    path.with_name("grade.py").write_text("def grade(output): raise KeyError(1)")
    with use_console(outages := Outages(provider, router)), pytest.raises(Outage):
        baseline(path)
    assert outages.retries == 0
