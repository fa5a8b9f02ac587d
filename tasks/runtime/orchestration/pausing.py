"""Shows a flow run as paused while it waits for a person, with every flow run that it is part of."""

import signal
import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import cast
from uuid import UUID, uuid4

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.input import RunInput, keyset_from_base_key
from prefect.states import Paused, Running

from evalclimb.core.errors import Stopped

from ....reports.outcomes import ATTENTION
from ..server import is_temporary
from .ending import CANCELLED
from .outcomes import NEEDS_ATTENTION
from .reporter import SERVER_ERRORS, flow_run_id

POLL_SECONDS = 1.0


class Pause:
    """One wait. Prefect's own `pause_flow_run` pauses only the innermost flow, and hears nothing but Resume."""

    def __init__(self, client: SyncPrefectClient, state: State[object], form: type[RunInput] | None) -> None:
        self._client, self._state, self._form = client, state, form
        self._keys = keyset_from_base_key(f"answer-{uuid4()}")
        self._paused: set[UUID] = set()
        self._marked: dict[UUID, FlowRun] = {}
        """Each run whose name and tags say that it waits, as it was before."""
        self.runs = _runs_around(client)
        """This flow run, and then each one that called it in this process."""

    def resumed(self) -> UUID | None:
        """The run that someone has resumed since the last call. The others are paused, if they are not yet."""
        states = {run: state for run in self.runs if (state := self._client.read_flow_run(run).state)}
        if any(state.is_cancelling() or state.is_cancelled() for state in states.values()):
            raise Stopped(CANCELLED)
        for run in (run for run, state in states.items() if state.is_running()):
            if run in self._paused:
                self._paused.remove(run)
                return run
            self._pause(run)
        return None

    def reply(self, run: UUID) -> RunInput:
        """What the form held when this run was resumed."""
        assert self._form
        return cast("RunInput", self._form.load(self._keys, run))

    def end(self) -> None:
        with suppress(*SERVER_ERRORS):
            for run, before in self._marked.items():
                self._client.update_flow_run(run, name=before.name, tags=before.tags)
            for run in self._paused:
                if (state := self._client.read_flow_run(run).state) and state.is_paused():
                    self._client.set_flow_run_state(run, Running())

    def _pause(self, run: UUID) -> None:
        state = self._state.fresh_copy()
        details = {"pause_key": str(uuid4()), "run_input_keyset": self._keys if self._form else None}
        state.state_details = state.state_details.model_copy(update=details)
        # A caller may be paused already, for the question of another subflow. Its turn comes after that.
        if self._client.set_flow_run_state(run, state).status.value == "ACCEPT":
            self._paused.add(run)
            if self._form:
                self._form.save(self._keys, run)
            self._mark(run)

    def _mark(self, run: UUID) -> None:
        """A paused state has the palest badge in Prefect's list, so the name says it too."""
        if run not in self._marked:
            before = self._marked[run] = self._client.read_flow_run(run)
            name = f"{before.name}: {ATTENTION} {(self._state.name or '').lower()}"
            self._client.update_flow_run(run, name=name, tags=[*before.tags, NEEDS_ATTENTION])


def _runs_around(client: SyncPrefectClient) -> list[UUID]:
    runs, next_out = list[UUID](), flow_run_id()
    while next_out:
        runs.append((run := client.read_flow_run(next_out)).id)
        caller = None if run.deployment_id else run.parent_task_run_id  # A deployment's run has its own process.
        next_out = caller and client.read_task_run(caller).flow_run_id
    return runs


@contextmanager
def pausing(
    name: str, message: str, form: type[RunInput] | None = None, seconds: int | None = None
) -> Generator[Pause]:
    """The runs are running again after the block. If this process dies, Prefect fails them after `seconds`."""
    with get_client(sync_client=True) as client:
        pause = Pause(client, Paused(name=name, message=message, timeout_seconds=seconds), form)
        try:
            yield pause
        finally:
            pause.end()


@contextmanager
def waiting_at_terminal() -> Generator[None]:
    """Show that a command waits for its user, and let Cancel interrupt it.

    The question is neither shown nor answered in Prefect, where other people may be able to reach the run.
    """
    if is_temporary() or not flow_run_id():
        yield
        return
    answered, cancelled, asker = threading.Event(), threading.Event(), threading.current_thread()

    def watch() -> None:
        if answered.wait(POLL_SECONDS):
            return
        message = "The command that started this run has asked a question. Answer it there."
        with suppress(*SERVER_ERRORS), pausing("Waiting at terminal", message) as pause:
            try:
                while not answered.is_set():
                    pause.resumed()
                    answered.wait(POLL_SECONDS)
            except Stopped:
                cancelled.set()
                if asker is threading.main_thread() and asker.ident and not answered.is_set():
                    signal.pthread_kill(asker.ident, signal.SIGINT)  # Nothing else ends a read from the terminal.

    watcher = threading.Thread(target=copy_context().run, args=(watch,), daemon=True)
    watcher.start()
    try:
        try:
            yield
        finally:
            answered.set()
            watcher.join()
    except KeyboardInterrupt:
        if not cancelled.is_set():
            raise
    if cancelled.is_set():
        raise Stopped(CANCELLED)
