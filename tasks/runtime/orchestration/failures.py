"""Makes sure that somebody hears of every night and triggered climb that fails, dies, is cancelled or never starts.

A run whose process is alive reports its own failure. One whose process died is found by its marker in the store.
"""

import os
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.blocks.abstract import NotificationBlock
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Crashed

from evalclimb.core.errors import Declined, Outage, Problem, Stopped
from evalclimb.core.privacy import scrub
from evalclimb.core.records import Case
from evalclimb.loading import EvalSource, load_eval, locate
from evalclimb.providers import secret_values

from ....storage.markers import Markers
from ....storage.runs import list_runs
from ....storage.store import Store, has_store
from ..runner import CLIMBS
from .alerts import arrange_alerts, last_known, linked, load_blocks, send
from .ending import signal_behind
from .events import emit
from .reporter import SERVER_ERRORS, deployed, deployment_id, flow_run_id

UNFINISHED = ("PENDING", "RUNNING", "PAUSED", "CANCELLING")
_ALERTED = "alerted"
"""The tag of a flow run that never started, once that has been reported."""


@contextmanager
def reporting_failure(kind: str, source: EvalSource) -> Generator[None]:
    """Alert if this night, or this climb that Prefect started, does not finish. Other runs have someone watching."""
    if not (kind == "nightly" or deployed()):
        yield
        return
    eval = last_known(source)
    arrange_alerts(eval)
    blocks = load_blocks(eval)  # Now, since the server that keeps them may be gone when they are needed.
    look_back(source, kind, deployment_id())
    with ExitStack() as stack:
        markers, marker, unreported = Markers(eval.path), None, False
        try:
            if eval.path.is_file() or not eval.has_file:
                Store(eval.folder)  # It makes the folder private, and keeps it out of git.
                marker = stack.enter_context(markers.running(kind, str(flow_run_id())))
                # Runs that pile up after a laptop's sleep would each pay. Prefect's own concurrency limit will not
                # do: a run that dies with its server keeps the slot for good.
                if deployment_id() and not stack.enter_context(markers.lock(f"deployed-{kind}", wait=False)):
                    raise Stopped("An earlier run is still in progress, so this one does not start.")
            yield
        except BaseException as error:
            if what := _what_happened(kind, error):
                unreported = True  # Until the alert is out, the marker must stay, so that it is tried once more.
                unreported = not report(source, kind, what, flow_run_id(), blocks)
            raise
        finally:
            if marker and not unreported:
                marker.unlink(missing_ok=True)


def _what_happened(kind: str, error: BaseException) -> str | None:
    """The end of a sentence about the run, or None when its end is no news. A night's outage has its own alert."""
    if isinstance(error, Declined) or (kind == "nightly" and isinstance(error, Outage)):
        return None
    if isinstance(error, KeyboardInterrupt) and not deployed() and sys.stdin and sys.stdin.isatty():
        return None  # Whoever pressed Ctrl-C knows.
    if isinstance(error, Stopped):
        return f"was cancelled: {error}"
    if not isinstance(error, Exception) or signal_behind(error):
        return "was cancelled: Prefect or the system told it to stop. Finished trials are kept."
    # Another kind of error is a fault of ours, and its message may hold anything.
    return f"failed: {error}" if isinstance(error, Problem) else f"failed: it crashed with {type(error).__name__}."


def report(
    source: EvalSource,
    kind: str,
    what: str,
    flow_run: UUID | str | None = None,
    blocks: Mapping[str, NotificationBlock] | None = None,
) -> bool:
    """Say that a run did not finish, and return whether the alert went out. `what` completes "The nightly run ..."."""
    eval, run_id = last_known(source), None
    cases: Sequence[Case] = ()
    with suppress(Exception):  # There may be no run yet, and whatever broke this one may break these too.
        cases = load_eval(source).cases
        last = list_runs(Store(eval.folder), eval.path.name, kind)[-1]
        run_id = None if last.result else last.run_id
    name, event = ("triggered climb", "climb_failed") if kind in CLIMBS else ("nightly run", "nightly_failed")
    told = linked(scrub(f"The {name} {what}", cases, os.environ, secret_values()), flow_run)
    sent = send(eval, told["message"], blocks)
    emit(eval, event, told | {"run_id": run_id})
    return sent


def look_back(source: EvalSource, kind: str, deployment: UUID | None) -> None:
    """Report this eval's runs that died or never started. Each is reported once, by whichever process looks first."""
    path, died = locate(source), "failed: its process died, or could not send an alert. Finished trials are kept."
    with suppress(OSError, *SERVER_ERRORS):
        if not has_store(path.parent):
            return
        with (markers := Markers(path)).lock("looking-back"):
            for lost_kind, flow_run in markers.lost():
                report(source, lost_kind, died, flow_run)
                with suppress(ValueError, *SERVER_ERRORS), get_client(sync_client=True) as client:
                    end_dead_runs([client.read_flow_run(UUID(flow_run))])
            if deployment:
                _report_unstarted(path, kind, deployment)


def _report_unstarted(path: Path, kind: str, deployment: UUID) -> None:
    unstarted = (run for run in flow_runs([deployment], ("CANCELLED", "CRASHED", "FAILED")) if not run.run_count)
    new = [run for run in unstarted if _ALERTED not in run.tags and locate(run.parameters.get("eval_path", "")) == path]
    if new and (state := new[0].state):
        times = f", {len(new)} times" if new[1:] else ""
        what = f"did not start{times}. Prefect has it as {state.name}. {state.message or ''}".strip()
        report(path, kind, what, new[0].id)
        with get_client(sync_client=True) as client:
            for run in new:
                client.update_flow_run(run.id, tags=[*run.tags, _ALERTED])


def flow_runs(deployments: Sequence[UUID], states: Sequence[str], **more: object) -> list[FlowRun]:
    """The runs of these deployments that are in one of these states, latest first."""
    wanted = {"deployment_id": {"any_": deployments}, "state": {"type": {"any_": states}}, **more}
    with get_client(sync_client=True) as client:
        latest_first = FlowRunSort.EXPECTED_START_TIME_DESC
        return client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted), sort=latest_first)


def end_dead_runs(runs: Sequence[FlowRun]) -> None:
    """Tell Prefect that these runs' processes are gone, if it still takes them to be in progress."""
    with get_client(sync_client=True) as client:
        for run in runs:
            if run.state_type and run.state_type.value in UNFINISHED:
                client.set_flow_run_state(run.id, Crashed(message="Its process died."), force=True)


def after_crash(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
    """Prefect calls this from `serve` or the worker when a run's process dies."""
    if flow_run.deployment_id:
        look_back(locate(flow_run.parameters["eval_path"]), flow.fn.__name__, flow_run.deployment_id)
