"""What a run shows in the Prefect UI, and how it hears the Cancel button."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from uuid import UUID

import httpx
import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException

from evalclimb.core.errors import Problem, Stopped, Unfinished, withholding
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.privacy import QuotableCases, scrub
from evalclimb.core.records import Case
from evalclimb.core.text import printable, shorten
from evalclimb.providers import secret_values

from ....reports.formats import preview
from ....reports.outcomes import Outcome
from ....storage.runs import load_splits
from ....storage.store import Store
from ..console import current_console
from ..reporter import Reporter
from ..server import is_temporary
from ..server.links import ReportFolder, report_address

SERVE_PID = "EVALCLIMB_SERVE_PID"
SERVER_ERRORS = (httpx.HTTPError, PrefectException)
"""The store is the record. What the UI misses is never worth a run."""
_TICK_SECONDS = 1.0
_LONGEST_LINE, _LONGEST_NAME = 4000, 120
_LOGGER = "prefect.extra.evalclimb"
"""Prefect sends the lines of `prefect.extra` to its server in batches, and never to the terminal."""

_ROUTINE = (
    "Finished in state Completed(",
    "Finished in state Cached(",
    "Running hook 'show_outcome'",
    "Hook 'show_outcome' finished",
)

_ours: set[str] = set()
"""The ids of the runs of our own flows."""
conclusions: dict[UUID, tuple[str, Outcome]] = {}
"""The title and the outcome of each flow run that has one, until `show_outcome` has shown them."""


def slug(name: str) -> str:
    """Fit for a deployment's name, an artifact's key and a resource's id."""
    plain = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    return plain if name.isascii() and plain else f"{plain or 'eval'}-{fingerprint(name)[:6]}"


def flow_run_id() -> UUID | None:
    context = FlowRunContext.get()
    return context.flow_run.id if context and context.flow_run else None


def deployment_id() -> UUID | None:
    context = FlowRunContext.get()
    return context.flow_run.deployment_id if context and context.flow_run else None


def deployed() -> bool:
    """Whether a schedule, an event or the Run button started this flow, or the flow around it."""
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        return False
    return bool(context.flow_run.deployment_id or os.environ.get("PREFECT__FLOW_RUN_ID"))


def warn(text: str) -> None:
    """Say a warning that is built from settings alone, and log it if a flow is running. No run need be open."""
    current_console().say(text)
    if run := flow_run_id():
        _log(run, scrub(text, (), os.environ, secret_values()), logging.WARNING)


def _log(run: UUID, text: str, level: int) -> None:
    """The line gets a shorter name than its logger's, which would not fit the UI's column."""
    logger, line = logging.getLogger(_LOGGER), printable(shorten(text, _LONGEST_LINE))
    if logger.isEnabledFor(level):
        logger.handle(logger.makeRecord("evalclimb", level, __file__, 0, line, (), None, extra={"flow_run_id": run}))


def _mark_routine(record: logging.LogRecord) -> bool:
    """Keep Prefect's routine lines about our runs from the Logs tab, where they would bury ours. The graph has them."""
    if str(getattr(record, "flow_run_id", "")) in _ours and str(record.msg).startswith(_ROUTINE):
        vars(record)["send_to_api"] = False
    return True


def hide_routine_lines() -> None:
    if run := flow_run_id():
        _ours.add(str(run))
        for logger in ("prefect.flow_runs", "prefect.task_runs"):
            logging.getLogger(logger).addFilter(_mark_routine)


def _end_with_serve(serve: int, stop: Callable[[Problem], None]) -> None:
    """A killed `serve` takes its server along. Prefect would go on trying to reach that for minutes."""
    if os.getppid() != serve and psutil.pid_exists(serve):
        return  # Not a run of its own: the variable was only inherited.
    while os.getppid() == serve:
        time.sleep(_TICK_SECONDS / 4)
    stop(Unfinished("`evalclimb serve` was killed, so its run stops. Finished trials are kept."))
    time.sleep(10 * _TICK_SECONDS)  # The run stores its last trials and sends its alert.
    os._exit(Unfinished.exit_code)


class PrefectReporter(Reporter):
    """A flow run's page in the Prefect UI. All text for Prefect goes through `redact`."""

    def __init__(self, name: str, store: Store, reports_url: str | None = None) -> None:
        super().__init__(name, store, reports_url)
        self._run, self._title = flow_run_id(), name
        self._context = copy_context()
        """It has the flow's server, which a line from another thread must reach too."""
        self._label, self._done, self._total = "", 0, 0
        self._bar: UUID | None = None
        self._shown = ""
        self._quotable = QuotableCases(())

    def protect(self, cases: Sequence[Case]) -> None:
        self._quotable = QuotableCases(cases)

    def redact(self, text: str) -> str:
        suspects = self._quotable.suspects(text)
        splits = load_splits(self._store) if suspects else {}
        held_out = (case for case in suspects if splits.get(case.input_key) != "train")
        return scrub(text, held_out, os.environ, secret_values())

    def post(self, topic: str, description: str, markdown: str) -> None:
        """Artifacts with one key form a history in the UI, so the key has no run in it."""
        if self._run:
            key, data = slug(f"{self._name}-{topic}"), self.redact(markdown)
            artifact = ArtifactCreate(
                key=key, type="markdown", description=self.redact(description), data=data, flow_run_id=self._run
            )
            with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
                client.create_artifact(artifact)

    def log(self, text: str, level: int = logging.INFO) -> None:
        if self._run:
            self._context.copy().run(_log, self._run, self.redact(text), level)

    def conclude(self, outcome: Outcome) -> None:
        if self._run:
            line, summary = preview(self.redact(outcome.line), _LONGEST_NAME), self.redact(outcome.summary)
            conclusions[self._run] = (self._title, outcome._replace(line=line, summary=summary))

    def address(self, file: str | Path) -> str:
        return report_address(ReportFolder(self._store.reports_folder, self._reports_url), Path(file))

    def counting(self, label: str, total: int, advance: Callable[[], None]) -> Callable[[], None]:
        self._label, self._done, self._total = label, 0, total

        def both() -> None:
            self._done += 1
            advance()

        return both

    @contextmanager
    def redacting(self) -> Generator[None]:
        """Prefect records the message of whatever is raised. One that quotes a held-out case moves to `detail`."""
        try:
            with withholding():
                yield
        except Exception as error:
            told: list[str] = []
            link: BaseException | None = error
            while link:
                told.append(str(link))
                link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
            if self.redact(everything := "\n".join(told)) == everything:
                raise
            kind = type(error) if isinstance(error, Problem) else Unfinished
            raise kind(self.redact(str(error)), getattr(error, "detail", "") or str(error)) from None

    @contextmanager
    def open(self, title: str, stop: Callable[[Problem], None]) -> Generator[None]:
        """Name the flow run, keep its progress bar moving, and call `stop` if it is cancelled."""
        if not self._run:
            yield
            return
        closed, self._title = threading.Event(), re.sub("[/%&><]", " ", title)
        if serve := os.environ.get(SERVE_PID):
            threading.Thread(target=_end_with_serve, args=(int(serve), stop), daemon=True).start()
        with get_client(sync_client=True) as client:
            with suppress(*SERVER_ERRORS):
                client.set_flow_run_name(self._run, self._title)
            watch = threading.Thread(target=copy_context().run, args=(self._follow, client, closed, stop), daemon=True)
            if not is_temporary():
                watch.start()
            try:
                with self.redacting():
                    yield
            finally:
                closed.set()
                if watch.is_alive():
                    watch.join(2 * _TICK_SECONDS)

    def _follow(self, client: SyncPrefectClient, closed: threading.Event, stop: Callable[[Problem], None]) -> None:
        """Workers cancel their own runs, but nobody else would cancel a command that is attached to the server."""
        assert self._run
        while not closed.wait(_TICK_SECONDS):
            with suppress(*SERVER_ERRORS, RuntimeError):
                state = client.read_flow_run(self._run).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    stop(Stopped("Cancelled in Prefect. Run the same command again to resume."))
                self._draw(client)
        if self._bar:
            with suppress(*SERVER_ERRORS, RuntimeError):
                self._draw(client)

    def _draw(self, client: SyncPrefectClient) -> None:
        text = f"{self._label}: {self._done:,} of {self._total:,} trials"
        if not self._total or text == self._shown:
            return
        self._shown, percent = text, round(100.0 * min(self._done / self._total, 1), 1)
        if self._bar:
            client.update_artifact(self._bar, ArtifactUpdate(data=percent, description=text))
        else:
            key = slug(f"{self._name}-progress")
            bar = ArtifactCreate(key=key, type="progress", description=text, data=percent, flow_run_id=self._run)
            self._bar = client.create_artifact(bar).id
