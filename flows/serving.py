"""Runs the deployments of some evals from this process, until it is told to stop."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast
from uuid import UUID

from prefect import Flow
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.eval import Eval
from evalclimb.loading import load_eval

from ..tasks.runtime.console import current_console
from ..tasks.runtime.orchestration.alerts import arrange_alerts
from ..tasks.runtime.orchestration.deployments import deployments, flow_of, interview, require_schedule
from ..tasks.runtime.orchestration.failures import UNFINISHED, end_dead_runs, flow_runs
from ..tasks.runtime.orchestration.reporter import SERVE_PID, slug
from ..tasks.runtime.orchestration.retiring import retire, this_serve
from ..tasks.runtime.orchestration.schedule import Overseer
from ..tasks.runtime.server.launch import Server
from . import deployed

_POLL_SECONDS = 2
_LOOK_SECONDS = 10


def load_evals(paths: Sequence[str | Path]) -> list[Eval]:
    """Load every eval at the start, so that a mistake shows now and not at night. Their names must differ."""
    evals: dict[str, Eval] = {}
    for eval in map(load_eval, paths):
        require_schedule(eval)
        if (other := evals.setdefault(slug(eval.name), eval)).path != eval.path:
            raise BadInput(f"{other.path} and {eval.path} are both called {eval.name}. Give each its own `name`.")
    return list(evals.values())


def serve(evals: Sequence[Eval], started: Callable[[], None], own_server: Server | None) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP, which cancel the runs in progress and pause the schedules."""
    # A run imports from the working folder first, where the user may have an `email.py` of their own.
    with TemporaryDirectory(prefix="evalclimb-serve-") as empty, chdir(empty):
        _serve(evals, started, own_server)


class _Runner(Runner):
    """Keeps a signal that comes while it starts. Prefect would raise `SystemExit`, which a callback may swallow."""

    stop_wanted = False

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        if self.started or self.stopping or self.stop_wanted:
            super().handle_sigterm()
        else:
            self.stop_wanted = True


def _serve(evals: Sequence[Eval], started: Callable[[], None], own_server: Server | None) -> None:
    runner = _Runner(name="evalclimb", query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
    maker = this_serve(own_server is not None)

    def add(described: dict[str, Any]) -> UUID:
        added = cast("UUID", runner.add_deployment(_deployment(described, maker.version)))
        if own_server:  # It has only just started, and no run outlives the `serve` that started it.
            end_dead_runs(flow_runs([added], UNFINISHED))
        return added

    of_evals = [deployments(eval.name, str(eval.path), eval.settings) for eval in evals]
    building = interview(evals[0].folder, "interview" if own_server else f"interview-{slug(evals[0].name)}")
    for name in retire(maker, [*chain(*of_evals), building]):
        current_console().say(f"{name} is no longer served, so its deployments are removed. Its past runs stay.")
    overseers: list[Overseer] = []
    for eval, described in zip(evals, of_evals, strict=True):
        overseers.append(Overseer(eval, {flow_of(one): add(one) for one in described}))
        arrange_alerts(eval)
        overseers[-1].report_missed_night()
    add(building)
    threading.Thread(target=_oversee, args=(overseers,), name="evalclimb-overseer", daemon=True).start()
    os.environ[SERVE_PID] = str(os.getpid())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # Respect `nohup`.
            signal.signal(number, runner.handle_sigterm)
    started()
    asyncio.run(_run(runner, own_server))


def _oversee(overseers: Sequence[Overseer]) -> None:
    while True:
        for overseer in overseers:
            overseer.look()
        time.sleep(_LOOK_SECONDS)


async def _run(runner: _Runner, own_server: Server | None) -> None:
    running = asyncio.create_task(runner.start())
    while not own_server or own_server.running:
        if (await asyncio.wait([running], timeout=1))[0]:
            return running.result()
        if runner.stop_wanted and runner.started and not runner.stopping:
            runner.handle_sigterm()
    runner.pause_on_shutdown = False
    running.cancel()
    raise Unfinished("Prefect's server has stopped, so nothing is scheduled any more. Start `evalclimb serve` again.")


def _deployment(described: dict[str, Any], version: str) -> RunnerDeployment:
    flow: Flow[..., Any] = getattr(deployed, flow_of(described))
    schedules = [Cron(one["cron"], one["timezone"], slug=one["slug"]) for one in described.get("schedules", ())]
    return RunnerDeployment.from_flow(
        flow,
        **{key: described[key] for key in ("name", "description", "tags", "parameters")},
        version=version,
        schedules=schedules,
        concurrency_limit=ConcurrencyLimitConfig(**limit) if (limit := described.get("concurrency_limit")) else None,
        triggers=[DeploymentEventTrigger(**one) for one in described.get("triggers", ())],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
