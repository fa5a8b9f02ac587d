"""Runs the deployments of some evals from this process, until it is told to stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prefect import Flow
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from ..core.errors import BadInput, Unfinished
from ..core.records import Eval
from ..tasks.alerts import arrange_alerts
from ..tasks.deployments import deployments, interview
from ..tasks.load import load_eval
from ..tasks.ui import SERVE_PID, slug

_POLL_SECONDS = 2


def load_evals(paths: Sequence[str | Path]) -> list[Eval]:
    """A mistake in an eval is better met now than at three in the morning."""
    evals: dict[str, Eval] = {}
    for eval in map(load_eval, paths):
        if (other := evals.setdefault(slug(eval.name), eval)).path != eval.path:
            raise BadInput(f"{other.path} and {eval.path} are both called {eval.name}. Give each its own `name`.")
    return list(evals.values())


def serve(evals: Sequence[Eval], started: Callable[[], None], alive: Callable[[], bool]) -> None:
    """Returns on SIGINT, SIGTERM or SIGHUP, having cancelled the runs in progress and paused the schedules."""
    # A run imports from the working folder first, where the user may have an `email.py` of their own.
    with TemporaryDirectory(prefix="evalclimb-serve-") as empty, chdir(empty):
        _serve(evals, started, alive)


def _serve(evals: Sequence[Eval], started: Callable[[], None], alive: Callable[[], bool]) -> None:
    runner = Runner(name="evalclimb", query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
    for eval in evals:
        for described in deployments(eval.name, str(eval.path), eval.settings):
            runner.add_deployment(_deployment(eval, described))  # pyright: ignore[reportUnusedCoroutine]
        arrange_alerts(eval)
    runner.add_deployment(_deployment(evals[0], interview(evals[0].folder)))  # pyright: ignore[reportUnusedCoroutine]
    os.environ[SERVE_PID] = str(os.getpid())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` means it
            signal.signal(number, runner.handle_sigterm)
    started()
    asyncio.run(_run(runner, alive))


async def _run(runner: Runner, alive: Callable[[], bool]) -> None:
    running = asyncio.create_task(runner.start())
    while alive():
        if (await asyncio.wait([running], timeout=1))[0]:
            return running.result()
    runner.pause_on_shutdown = False
    running.cancel()
    raise Unfinished("Prefect's server has stopped, so nothing is scheduled any more. Start `evalclimb serve` again.")


def _deployment(eval: Eval, described: dict[str, Any]) -> RunnerDeployment:
    package, _, name = described["entrypoint"].rpartition(".")
    flow: Flow[..., Any] = getattr(import_module(package), name)
    try:
        schedules = [Cron(one["cron"], one["timezone"], slug=one["slug"]) for one in described.get("schedules", ())]
    except ValueError:
        cron = eval.settings.nightly.cron
        raise BadInput(
            f'{eval.path}: nightly.cron `{cron}` is no schedule. For 03:00 daily, write "0 3 * * *".'
        ) from None
    return RunnerDeployment.from_flow(
        flow,
        name=described["name"],
        description=described["description"],
        tags=described["tags"],
        parameters=described["parameters"],
        schedules=schedules,
        concurrency_limit=ConcurrencyLimitConfig(**described["concurrency_limit"]),
        triggers=[DeploymentEventTrigger(**one) for one in described.get("triggers", ())],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
