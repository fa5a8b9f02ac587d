"""Runs a batch of trials as shards on a Dask cluster whose workers see the same store.

The store does the coordinating. A shard runs only what the store lacks, so Dask may run it again when a worker dies.
Shards claim money from the run's one ledger, and split its `concurrency` between them.
"""

import asyncio
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from evalclimb.core.errors import BadInput, BudgetSpent, Problem, Stopped, Unfinished
from evalclimb.core.eval import Eval
from evalclimb.core.settings.nightly import DaskSettings
from evalclimb.preflight import require_dask

from ...storage.runs import load_cases, save_cases
from ...storage.shards import ShardFolder, wait_for_shards
from ...storage.store import Store
from ...storage.trials import Pool, measure
from .console import Console
from .context import RunContext
from .orchestration.remote import Parcel, remote_task
from .orchestration.reporter import PrefectReporter
from .reuse import Reuse
from .runner import Runner, Slot, Subject
from .shard import Shard, pending

_TICK_SECONDS = 0.25
_WORKER_SECONDS = 60


@dataclass(frozen=True)
class Assignment:
    """All that a worker is sent. It reads the cases and the variants from the store."""

    run_id: str
    kind: str
    regrading: str | None
    eval: Eval
    """The eval without its cases."""
    fingerprints: tuple[str, str, str]
    """Those of the cases, the grader and the app."""
    reuse: Reuse
    limit: float
    """The budget, which may have been raised since the run began."""
    keep_back: float
    folder: ShardFolder
    slots: Sequence[Slot] = ()
    concurrency: int = 0
    number: int = 0


def run_on_cluster(runner: Runner, dask: DaskSettings, slots: Sequence[Slot], label: str) -> None:
    context = runner.context
    wait_for_shards(context.store, runner.run_id)  # Those of a killed run take a moment to notice.
    if not (jobs := pending(runner, slots)):
        return
    with _connect(dask.address) as client, context.progress(label, len(jobs)) as advance:
        context.outlook.begin(len(jobs))
        advance = _forecasting(runner, jobs[0].pool, advance)
        count = max(1, min(dask.shards or len(client.nthreads()), runner.eval.settings.concurrency, len(jobs)))
        try:
            _run_shards(runner, client, slots, count, label, advance)
        except BudgetSpent:
            if count == 1:
                raise
            # A shard cannot tell money spent from money that the others had only reserved. One alone can.
            _run_shards(runner, client, slots, 1, label, advance)


def _forecasting(runner: Runner, pool: Pool, advance: Callable[[], None]) -> Callable[[], None]:
    """The shards' trials are known here only through the store, which is read after ever more of them."""
    done, typical = 0, None

    def counted() -> None:
        nonlocal done, typical
        advance()
        done += 1
        if typical is None or done.bit_count() == 1:
            typical = measure(runner.context.store, [pool.name], runner.grader.fingerprint)
        if typical:
            runner.context.outlook.finished((typical.usd or 0) + (typical.grading_usd or 0) + (typical.user_usd or 0))

    return counted


@contextmanager
def _connect(address: str) -> Generator[Any]:
    require_dask()
    from prefect_dask.client import PrefectDaskClient

    try:
        client: Any = PrefectDaskClient(address, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise Unfinished(
            f"No Dask scheduler answers at {address}. Start it, or take `dask` out of the settings."
        ) from None
    with client:
        yield client


def _run_shards(
    runner: Runner, client: Any, slots: Sequence[Slot], count: int, label: str, advance: Callable[[], None]
) -> None:
    context, subject, ceiling = runner.context, runner.subject, runner.eval.settings.concurrency
    if budget := context.budget:
        budget.release()
    money = (budget.limit, budget.keep_back) if budget else (0.0, 0.0)
    keys = save_cases(context.store, runner.eval.cases), runner.grader.fingerprint, subject.baseline.id
    folder, eval = ShardFolder.new(context.store, runner.run_id), runner.eval.changed(cases=())
    common = Assignment(runner.run_id, subject.kind, subject.regrading, eval, keys, context.reuse, *money, folder)
    try:
        with folder.wanting():
            futures: list[Any] = []
            for n in range(count):
                share = replace(common, slots=slots[n::count], concurrency=len(range(n, ceiling, count)), number=n)
                futures.append(client.submit(run_shard, Parcel(share), f"{label}: shard {n + 1}", pure=False))
            context.wait(lambda: _follow(client, futures, folder, advance))
    finally:
        context.provider_failed |= folder.provider_failed
        wait_for_shards(context.store, runner.run_id)
        context.journal.touched |= {(table, slot.pool.name) for slot in slots for table in ("trials", "grades")}
    for future in futures:
        future.result()


async def _follow(client: Any, futures: Sequence[Any], folder: ShardFolder, advance: Callable[[], None]) -> None:
    """Wait until every shard has ended, or one has failed for a reason that the others share."""
    shown, idle = 0, 0.0
    while not all(future.done() for future in futures):
        await asyncio.sleep(_TICK_SECONDS / 5)
        done = folder.trials_done
        for _ in range(done - shown):
            advance()
        shown = done
        for future in futures:
            if future.status == "cancelled":
                raise Unfinished("The Dask scheduler is gone. Start it and run the same command again.")
            if future.status == "error" and not isinstance(error := future.exception(), BudgetSpent):
                raise error if isinstance(error, Problem) else _shard_failed(error)
        with suppress(OSError):
            idle = 0.0 if await asyncio.to_thread(client.nthreads) else idle + _TICK_SECONDS / 5
        if idle > _WORKER_SECONDS:
            raise Unfinished("The Dask cluster has no workers. Start some and run the same command again.")


def _shard_failed(error: BaseException) -> Unfinished:
    return Unfinished(
        f"A shard failed on the cluster ({type(error).__name__}). Check that every worker has this version of "
        "evalclimb, then run the same command again; finished trials are kept.",
        str(error),
    )


class _ShardConsole(Console):
    """Shows a shard's progress to the run that sent it."""

    def __init__(self, share: Assignment) -> None:
        self._share = share

    def say(self, text: str) -> None:
        """A shard says nothing, since its forecast would be for its share alone."""

    @contextmanager
    def progress(self, label: str, total: int) -> Generator[Callable[[], None]]:
        with self._share.folder.open_progress(self._share.number) as file:

            def advance() -> None:
                file.write(b".")

            yield advance


@remote_task
def run_shard(parcel: Parcel, name: str) -> None:
    """Run one shard, on a worker."""
    share: Assignment = parcel.work
    if not share.folder.path.is_dir():
        raise BadInput(f"A Dask worker cannot see {share.eval.folder}. Every worker needs it at that same path.")
    with ExitStack() as stack:
        # Dask may run a shard again while its first worker, which it gave up for dead, is still at it.
        stack.enter_context(share.folder.working(share.number))
        if share.folder.abandoned:
            return
        store, (cases, grader, variant) = Store(share.eval.folder), share.fingerprints
        eval, reporter = share.eval.changed(cases=tuple(load_cases(store, cases))), PrefectReporter(name, store)
        reporter.protect(eval.cases)
        stack.enter_context(reporter.redacting())
        subject = Subject.of(eval, share.kind, store)._replace(regrading=share.regrading)
        if subject.grader.fingerprint != grader or (subject.baseline.id != variant and not share.regrading):
            raise BadInput("A Dask worker sees another app or grader than this run began with. Run the command again.")
        context = RunContext(stack, store, eval.settings, share.reuse, _ShardConsole(share), reporter)
        if context.budget:
            context.budget.raise_to(share.limit)
            context.budget.keep_back = share.keep_back
        runner, ended = Runner(context, share.run_id, subject), threading.Event()
        stack.callback(runner.close_apps)
        stack.callback(ended.set)
        stack.callback(lambda: context.provider_failed and share.folder.note_provider_failure())
        threading.Thread(target=_stop_when_abandoned, args=(share.folder, context, ended), daemon=True).start()
        Shard(runner, share.slots).run(name, share.concurrency)


def _stop_when_abandoned(folder: ShardFolder, context: RunContext, ended: threading.Event) -> None:
    """Dask cannot stop a task that has started, and a killed run cannot ask it to."""
    while not ended.wait(_TICK_SECONDS):
        if folder.abandoned:
            context.stop(Stopped("The run that wanted this shard has stopped."))
            return
