"""A run in progress. Tasks find it by its id, so that their arguments hold no case text."""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from evalclimb.core.errors import from_os
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.functions import identity
from evalclimb.core.git.branches import Head
from evalclimb.core.results import Check
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.grader import each_grader

from ...storage.runs import PARTIAL, Run, begin_run, save_cases, save_run
from ...storage.store import Store
from ...storage.trials import generations
from ..offline.pages.index import write_index_page
from ..offline.syncing import synced
from .console import current_console, use_console
from .context import RunContext
from .executor import Executor
from .reporter import new_reporter
from .reuse import Reuse
from .runner import CLIMBS, Subject

T = TypeVar("T")

VERSION = version("evalclimb")

_context: ContextVar[RunContext | None] = ContextVar("run context", default=None)
_open: dict[str, "OpenRun"] = {}


class Ref(Generic[T]):
    """What a task hands on in place of a result that may quote a case. The result itself stays with the run."""

    def __init__(self, run_id: str, number: int, content: str) -> None:
        self._run_id, self._number, self._content = run_id, number, content

    def get(self) -> T:
        return run_by_id(self._run_id).results[self._number]

    def __repr__(self) -> str:
        return f"Ref({self._content or (self._run_id, self._number)})"


class OpenRun:
    """A run's record, its context, and the executor for the eval that it measures."""

    def __init__(self, context: RunContext, record: Run, options: object) -> None:
        self.context, self.record, self.id, self._options = context, record, record.run_id, options
        self._executor: Executor | None = None
        self.store, self.console = context.store, context.console
        self.began = time.monotonic()
        self.results: list[Any] = []
        self._logged: set[Check] = set()
        self._built: dict[object, Any] = {}

    @property
    def executor(self) -> Executor:
        assert self._executor, "the run has nothing to measure yet"
        return self._executor

    @property
    def trials_used(self) -> int:
        return len(self._executor.used) if self._executor else 0

    @property
    def eval(self) -> Eval:
        return self.executor.eval

    @property
    def subject(self) -> Subject:
        return self.executor.subject

    def measure(self, subject: Subject) -> None:
        """Go on with a new executor for this subject. Nothing that the last one measured or built is kept."""
        self.close()
        self._executor, self._built = Executor(self.context, self.id, subject), {}
        self.context.reporter.protect(subject.eval.cases)

    def rewrite(self, subject: Subject) -> None:
        """Go on under a fixed eval, and record it, so that the same command would resume this run."""
        self.measure(subject)
        kept = {name: getattr(self.record, name) for name in ("run_id", "started", "position", *Head._fields)}
        self.record = replace(_describe(self.store, subject, self._options), **kept)
        save_run(self.store, self.record)

    def tell(self, text: str, level: int = logging.INFO) -> None:
        """Say a line, and log it for Prefect too. One that may draw on a case or an answer is for `console.say`."""
        self.console.say(text)
        self.context.reporter.log(text, level)

    def warn(self, check: Check) -> None:
        self.console.say(warning(check))
        self.log_warning(check)

    def log_warning(self, check: Check) -> None:
        """Log a check that did not pass, unless this run has logged it before."""
        if check not in self._logged:
            self._logged.add(check)
            errors = " The errors may quote a case, so they are in the report." * (check.name == "plumbing")
            self.context.reporter.log(warning(check) + errors, logging.WARNING)

    def forget_unscored(self, kept: int) -> None:
        """Let the unscored trials run again, apart from those among the first `kept` that the run used."""
        used = self._executor.used if self._executor else {}
        for slot in [slot for slot, trial in list(used.items())[kept:] if trial.counted is None]:
            del used[slot]

    def ref(self, result: T, content: str = "") -> Ref[T]:
        """Keep a task's result. A cache key that has the reference goes by `content`, a fingerprint, if given."""
        self.results.append(result)
        return Ref(self.id, len(self.results) - 1, content)

    def once(self, build: Callable[["OpenRun"], T]) -> T:
        """What `build` makes of this run, worked out once for each executor."""
        if build not in self._built:
            self._built[build] = build(self)
        return self._built[build]

    def close(self) -> None:
        if self._executor:
            self.executor.close_apps()
        self.context.journal.flush()


def warning(check: Check) -> str:
    return f"Warning ({check.name}): {check.message}"


def run_by_id(run_id: str) -> OpenRun:
    return _open[run_id]


def _data_in_process(eval: Eval) -> list[str]:
    """Fingerprints of the user's functions with their data as it is now, which a resumed run must find unchanged."""
    graders = (vars(one)["function"] for one in each_grader(eval.settings.grader) if one.in_process)
    user = eval.settings.simulated_user and eval.settings.simulated_user.function
    return [identity(one, as_now=True) for one in (eval.settings.app.function, *graders, user) if one is not None]


def _describe(store: Store, subject: Subject, options: object) -> Run:
    eval, grader, variant = subject.eval, subject.grader.fingerprint, subject.baseline.id
    cases = save_cases(store, eval.cases)
    inputs = (subject.kind, eval.path.name, cases, grader, variant)
    same = fingerprint(inputs, eval.settings.repeats, eval.settings.seed, options)
    return Run(subject.kind, eval.path.name, same, cases, grader, variant)


@contextmanager
def open_run(
    eval: Eval, kind: str, options: object = None, adjust: Callable[[Subject], Subject] = lambda subject: subject
) -> Generator[OpenRun]:
    """Start a run, or resume the unfinished one of the same `kind` with the same inputs and `options` (JSON values)."""
    with ExitStack() as stack:
        stack.enter_context(_naming_os_errors())
        outer = _context.get()
        store = outer.store if outer else Store(eval.folder)
        if kind in CLIMBS and not outer:
            from .orchestration.events import triggered  # Only a flow may import Prefect, and a climb is always one.
            from .orchestration.reporter import deployed

            eval = stack.enter_context(triggered(eval)) if deployed() else eval
        store.upgrade()
        if not outer:
            stack.enter_context(synced(store, eval.path, eval.settings, at_once=kind != PARTIAL))
        options = [options, data] if (data := _data_in_process(eval)) else options
        subject = adjust(Subject.of(eval, kind, store))
        run = stack.enter_context(
            open_record(store, _describe(store, subject, options), eval.name, eval.settings, options)
        )
        run.measure(subject)
        yield run


@contextmanager
def open_record(
    store: Store, record: Run, name: str, settings: EvalSettings, options: object = None
) -> Generator[OpenRun]:
    """Start or resume the run with this record's identity, with nothing to measure yet.

    The first run of a flow makes the context, from `settings`, and gives the flow run its name.
    """
    with ExitStack() as stack:
        stack.enter_context(_naming_os_errors())
        stack.enter_context(_listing_if_stopped(store))
        record, resumed = stack.enter_context(begin_run(store, record))
        if not (context := _context.get()):
            reporter = new_reporter(name, store, settings.reports_url)
            if (console := current_console().redacted(reporter.redact)) is not current_console():
                stack.enter_context(use_console(console))
            context = RunContext(stack, store, settings, Reuse(record.run_id, generations(store)), console, reporter)
            stack.callback(_context.reset, _context.set(context))
            stack.enter_context(reporter.open(f"{name} {record.kind} {record.run_id}", context.stop))
        run = _open[record.run_id] = OpenRun(context, record, options)
        stack.callback(_open.pop, run.id)
        stack.callback(run.close)
        if resumed:
            run.tell(f"Resuming run {run.id}.")
        yield run


@contextmanager
def _listing_if_stopped(store: Store) -> Generator[None]:
    """Put a run that fails into the index of reports, as one that finishes does for itself."""
    try:
        yield
    except Exception:
        with suppress(Exception):  # Whatever broke the run may break this too, and must not be hidden by it.
            write_index_page(store)
        raise


@contextmanager
def _naming_os_errors() -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise from_os(error) from None
