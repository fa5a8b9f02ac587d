"""Several processes on one store: a Dask cluster, and runs side by side."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import cloudpickle
import pytest
from prefect import Flow

from evalclimb import flows
from evalclimb.core.errors import BudgetSpent
from evalclimb.flows import baseline, hillclimb, regrade
from support.evals import COMMAND, MODEL, cli_json, router, rows, tickets, write_eval
from support.prefect_server import wait_for
from support.proposers import append, scripted
from support.stories.conversations import is_user, move, scenarios

pytestmark = pytest.mark.slow

ONCE_EACH = "SELECT count(*), count(DISTINCT (case_id, repeat)), count(score) FROM trials"


async def slowly(request):
    await asyncio.sleep(0.05)
    return router(request)


def started(stack, *command):
    process = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    return process


@pytest.fixture
def cluster(provider, tmp_path):
    """A scheduler's address, and its two worker processes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        started(stack, *dask, "scheduler", "--port", port, *local)
        own = ["--no-nanny", "--nthreads", 2, "--local-directory", tmp_path / "dask"]
        workers = [started(stack, *dask, "worker", address, *own, *local) for _ in range(2)]
        from distributed import Client

        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, workers


def test_a_cluster_holds_conversations_and_stores_the_users_calls(tmp_path, provider, cluster):
    provider.behave = lambda request: move("Hi") if is_user(request) else "GOLDEN"
    path = write_eval(tmp_path / "eval", scenarios(4), simulated_user={"max_turns": 2}, dask={"address": cluster[0]})
    assert baseline(path).score.mean == 1
    assert rows(path, "SELECT role, count(trial_id) FROM calls GROUP BY 1 ORDER BY 1") == [
        ("app", 8),
        ("simulated_user", 8),
    ]


def test_every_flow_can_be_sent_to_a_cluster():
    """Prefect sends the running flow along with each shard."""
    every = [one for name in flows.__all__ if isinstance(one := getattr(flows, name), Flow)]
    assert len(every) > 8 and [cloudpickle.loads(cloudpickle.dumps(one)).name for one in every] == [
        x.name for x in every
    ]


def test_a_clusters_shards_reuse_the_grades_of_unchanged_graders(tmp_path, provider, cluster):
    verdict = json.dumps({"claim_1": {"reason": "so I find", "holds": True}})
    provider.behave = lambda request: router(request) if request["model"] == MODEL else verdict
    judge, dask = {"name": "kind", "type": "rubric", "claims": "It is kind."}, {"address": cluster[0]}
    assert baseline(write_eval(tmp_path, tickets(10), grader=judge, dask=dask)).metrics["kind"].mean == 1
    provider.requests.clear()
    result = regrade(write_eval(tmp_path, tickets(10), grader=[judge, {"type": "exact", "weight": 3}], dask=dask))
    assert (result.score.mean, result.metrics["exact"].mean) == pytest.approx((0.55, 0.4)) and not provider.requests


def test_a_cluster_keeps_one_budget_stops_with_its_run_and_outlives_a_worker(tmp_path, provider, cluster):
    address, workers = cluster
    provider.behave = slowly
    settings = {"dask": {"address": address}, "concurrency": 6}

    prices = {MODEL: {"input": 1000, "output": 1000}}
    poor = write_eval(tmp_path / "poor", tickets(200), budget_usd=3, prices=prices, **settings)
    with pytest.raises(BudgetSpent):
        baseline(poor)
    assert 2 < sum(sum(reply["usage"].values()) for reply in provider.replies) / 1000 <= 3

    provider.behave = scripted(append("parcel -> shipping\ncrash -> bugs\n"), app=slowly)
    climb = hillclimb(write_eval(tmp_path / "climb", tickets(60), hillclimb={"rounds": 1}, **settings), apply=False)
    assert climb.verdict == "merge"

    path = write_eval(tmp_path / "eval", tickets(200), repeats=3, **settings)
    provider.requests.clear()
    with ExitStack() as stack:
        run = started(stack, COMMAND, "baseline", path, "--json")
        wait_for(lambda: len(provider.requests) > 60)
        run.kill()
        wait_for(lambda: not provider.in_flight, 10)

        before = len(provider.requests)
        run = started(stack, COMMAND, "baseline", path, "--json")
        wait_for(lambda: len(provider.requests) > before + 150)
        assert before < 200 and len(provider.requests) < 500
        workers[0].kill()
        result = json.loads(run.communicate(timeout=120)[0])

    assert result["trials"]["ok"] == 600 and result["score"]["mean"] == pytest.approx(0.4)
    assert rows(path, ONCE_EACH) == [(600, 600, 600)] and rows(path, "SELECT count(*) FROM attempts") == [(600,)]
    assert len(provider.requests) < 700 and provider.most_in_flight == 6


def test_two_runs_and_a_reader_on_one_store_lose_nothing(tmp_path, provider):
    provider.behave = slowly
    path = write_eval(tmp_path, tickets(150), repeats=4, concurrency=8)
    counts = []
    with ExitStack() as stack:
        runs = [started(stack, COMMAND, name, path, "--json") for name in ("baseline", "nightly")]
        wait_for(lambda: provider.requests)
        tidied = cli_json("tidy", path)
        while any(run.poll() is None for run in runs):
            counts += [count for (count,) in rows(path, "SELECT count(*) FROM trials")]
        results = [json.loads(run.stdout.read()) for run in runs]

    assert [result["trials"]["ok"] for result in results] == [600, 600] and not tidied["pruned_trials"]
    assert counts == sorted(counts) and any(0 < count < 1200 for count in counts)
    assert rows(path, f"{ONCE_EACH} GROUP BY run_id") == [(600, 600, 600)] * 2 and len(provider.requests) == 1200
