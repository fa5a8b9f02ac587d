"""How a cancel or an expected failure shows in Prefect: the right state, one plain line, and no traceback.

Prefect logs every error with its traceback, and every signal as a crash. Once a flow run or task run has ended in a way
that we can explain, Prefect's further lines about it are dropped. Any other error is a bug, and keeps them.
"""

import logging
import re
import signal
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Failed
from prefect.transactions import get_transaction

from evalclimb.core.errors import Declined, Problem, Stopped

from ..server.connect import inside_run
from .reporter import SERVER_ERRORS, deployed, flow_run_id

SIGNALS = (KeyboardInterrupt, TerminationSignal)
CANCELLED = "The run was cancelled. Finished trials are kept, and the next run resumes from them."

_explained: set[str] = set()
"""The flow runs and task runs that have ended in an expected way."""
_said: dict[str, list[str]] = {}
"""For each flow run of ours, the failures that its log has."""
_put_off: ContextVar[list[BaseException] | None] = ContextVar("signals put off", default=None)


def signal_behind(error: BaseException) -> BaseException | None:
    """A signal that lands in an import or a clean-up may come out wrapped in another error."""
    return next((one for one in (error, error.__context__, error.__cause__) if isinstance(one, SIGNALS)), None)


def is_cancel(error: BaseException) -> bool:
    return isinstance(error, Stopped | Declined) or signal_behind(error) is not None


def _is_wanted(record: logging.LogRecord) -> bool:
    flow_run, task_run = (str(getattr(record, name, "")) for name in ("flow_run_id", "task_run_id"))
    if (task_run if record.name == "prefect.task_runs" else flow_run) in _explained:
        return False
    return not (flow_run in _said and isinstance(sys.exception(), SIGNALS))  # It landed between two steps' bodies.


def _filter_logs() -> None:
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_wanted)


def _log(level: int, text: str, flow_run: UUID | None, task_run: UUID | None = None) -> None:
    if flow_run:  # A logger's filters do not apply to its children.
        ids = {"flow_run_id": flow_run, "task_run_id": task_run}
        logging.getLogger("prefect.flow_runs.evalclimb").log(level, text, extra=ids)


def _log_failure(problem: Problem, flow_run: UUID | None, task_run: UUID | None = None) -> None:
    """A problem passes through every task around it, and then the flow. Each logs only what it adds."""
    text, said = _worded(problem), _said.setdefault(str(flow_run), [])
    if news := text.removesuffix(max(filter(text.endswith, said), key=len, default="")).rstrip(": "):
        _log(logging.ERROR, news if news == text else f"{news}.", flow_run, task_run)
    said.append(text)


def _worded(problem: Problem) -> str:
    """Whoever pressed the Run button has no command to repeat."""
    if not deployed():
        return str(problem)
    return re.sub(
        r"([Rr])un the (?:same )?command again",
        lambda found: f"{'S' if found[1] == 'R' else 's'}tart the run again",
        str(problem),
    )


class TaskEnding:
    """One try of the task in progress."""

    def __init__(self) -> None:
        context = TaskRunContext.get()
        assert context
        self._task_run, self._flow_run = context.task_run.id, context.task_run.flow_run_id
        _explained.discard(str(self._task_run))

    def explained(self) -> None:
        _filter_logs()
        _explained.add(str(self._task_run))

    def cancelled(self) -> State[Any]:
        """The state for the task's body to return. The flow logs the one line."""
        self.explained()
        if transaction := get_transaction():
            transaction.write_on_commit = False  # Prefect would cache the state as the task's result.
        return Cancelled(message=CANCELLED)

    def retrying(self, why: str) -> None:
        _log(logging.WARNING, why, self._flow_run, self._task_run)

    def failed(self, problem: Problem) -> None:
        _log_failure(problem, self._flow_run, self._task_run)

    def interrupted(self) -> None:
        """A signal landed outside the task's body, as between two tries, where Prefect calls it a crash."""
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            client.set_task_run_state(self._task_run, Cancelled(message=CANCELLED), force=True)


class FlowEnding:
    """The flow run in progress."""

    def __init__(self) -> None:
        self._flow_run = flow_run_id()
        _filter_logs()
        _said[str(self._flow_run)] = []
        _explained.discard(str(self._flow_run))  # The user may have given the flow retries.

    def state_after(self, error: BaseException) -> State[Any] | None:
        """The state for the flow's body to return, from which Prefect raises the problem to a caller.

        It is None when the error must be raised to Prefect.
        """
        interrupt, put_off = signal_behind(error), _put_off.get()
        if not (problem := Stopped(CANCELLED) if interrupt else error if isinstance(error, Problem) else None):
            return None
        _explained.add(str(self._flow_run))
        if not is_cancel(problem):
            _log_failure(problem, self._flow_run)
            return Failed(message=_worded(problem), data=problem)
        _log(logging.WARNING, _worded(problem), self._flow_run)
        if interrupt and put_off is not None:
            put_off.append(interrupt)
        elif isinstance(interrupt, TerminationSignal):
            return None  # The worker that sent it knows whether the run is cancelled or is to run elsewhere.
        return Cancelled(message=_worded(problem), data=problem)


@contextmanager
def signals_put_off() -> Generator[None]:
    """Around a call of a flow: Ctrl-C or SIGTERM first ends the run as cancelled, and then reaches the caller."""
    token = _put_off.set(caught := list[BaseException]())
    try:
        yield
    finally:
        _put_off.reset(token)
        if caught:
            if isinstance(caught[0], TerminationSignal) and not inside_run():
                signal.raise_signal(caught[0].signal)  # Prefect has put the caller's own handler back.
            raise caught[0] from None
