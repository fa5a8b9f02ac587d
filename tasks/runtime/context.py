"""What all the steps of a flow share: the store, the gateway with its budget, the console and one event loop."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError
from concurrent.futures import wait as wait_for_futures
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from anyio.from_thread import start_blocking_portal

from evalclimb.core.errors import BudgetSpent, CallFailed, Outage, Problem
from evalclimb.core.records import Call, Role
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder

from ...storage.journal import Journal
from ...storage.ledger import Ledger
from ...storage.store import Store
from ...storage.trials import calls_row, total_cost
from .console import Console
from .outlook import Outlook
from .reporter import Reporter
from .reuse import Reuse

T = TypeVar("T")


class RunContext:
    """It holds no eval and no results. The runs that one flow chains share it, and so share one budget."""

    def __init__(
        self, stack: ExitStack, store: Store, settings: EvalSettings, reuse: Reuse, console: Console, reporter: Reporter
    ) -> None:
        """Closing `stack` writes the last rows, closes the connections and gives back the unspent budget."""
        self.store, self.reuse, self.console, self.reporter = store, reuse, console, reporter
        self._ledger = Ledger(store, reuse.run_id)
        limit = settings.budget_usd
        self.budget = None if limit is None else Budget(limit, self._ledger.claim, settings.budget_setting)
        self.gateway = Gateway(settings, self.budget)
        self.outlook = Outlook(settings, self._tell)
        self.provider_failed = False
        """Whether a provider has failed a call since the step in progress began. Only then is the step retried."""
        self.journal = Journal(store)
        stack.callback(self.journal.close)
        self._portal = stack.enter_context(start_blocking_portal())
        self._stopped: Future[None] = Future()
        self._started: list[asyncio.Task[None]] = []
        self._declined = False
        if self.budget:
            stack.callback(self.budget.release)
        stack.callback(self.clean_up, self.gateway.close)
        stack.callback(self.clean_up, self.cancel_started)

    def _tell(self, text: str) -> None:
        self.console.say(text)
        self.reporter.log(text)

    def stop(self, why: Problem) -> None:
        """Make the work in progress, and any later work, raise `why`. Any thread may call this."""
        with suppress(InvalidStateError):
            self._stopped.set_exception(why)

    def clean_up(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` on the event loop, even after `stop`."""
        self._portal.call(work)

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` on the event loop. On Ctrl-C or a cancel from Prefect, it has been stopped when this returns."""
        if self._stopped.done():
            self._stopped.result()
        running: list[asyncio.Future[T]] = []

        async def begin() -> T:
            running.append(asyncio.ensure_future(work()))
            return await running[0]

        async def stop() -> None:
            for task in running:
                task.cancel()
                await asyncio.wait([task], timeout=10)

        future = self._portal.start_task_soon(begin)
        try:
            wait_for_futures([future, self._stopped], return_when=FIRST_COMPLETED)  # pyright: ignore[reportArgumentType]
            if not future.done():
                self._stopped.result()
            return future.result()
        finally:
            if not future.done():
                self._portal.call(stop)

    @contextmanager
    def progress(self, label: str, total: int) -> Generator[Callable[[], None]]:
        """Yields a function that moves both the console's progress bar and Prefect's."""
        with self.console.progress(label, total) as advance:
            yield self.reporter.counting(label, total, advance)

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        """Begin `work` on the event loop, without waiting. It is cancelled if it outlasts the context."""

        async def begin() -> list[asyncio.Task[None]]:
            return [asyncio.create_task(work())]

        self._started = [task for task in self._started if not task.done()] + self._portal.call(begin)
        return self._started[-1]

    async def cancel_started(self) -> None:
        for task in self._started:
            task.cancel()
        await asyncio.gather(*self._started, return_exceptions=True)

    def consult(self, run_id: str, role: Role, label: str, work: Callable[[Recorder], Awaitable[T]]) -> T:
        """`consulting`, for a step that waits for it."""
        return self.afford(lambda: self.wait(lambda: self.consulting(run_id, role, label, work)))

    async def consulting(self, run_id: str, role: Role, label: str, work: Callable[[Recorder], Awaitable[T]]) -> T:
        """Run model work that is no trial, such as a proposal, and store its calls whatever comes of it."""
        recorder = Recorder(self.gateway)
        try:
            return await work(recorder)
        except CallFailed as error:
            if error.fault != "provider" or role not in ("proposer", "triage"):
                raise
            self.provider_failed = True
            who = "The proposer" if role == "proposer" else "Triage"
            raise Outage(f"{who} got no reply: {error}. Run the same command again to resume.") from None
        finally:
            if role == "proposer":
                self.outlook.proposed(total_cost(call.cost_usd for call in recorder.calls))
            self.keep_calls(run_id, role, label, recorder)
            await asyncio.to_thread(self.journal.flush)

    def keep_calls(self, run_id: str, role: Role, label: str, recorder: Recorder) -> None:
        """Store calls that belong to no trial or grade."""
        self.keep_calls_of(run_id, role, label, recorder.calls)

    def keep_calls_of(
        self, run_id: str, role: Role, label: str, calls: Sequence[Call], trial_id: str | None = None
    ) -> None:
        """Store a role's calls apart from any trial's own. A simulated user's name the trial that they were for."""
        if calls:
            self.journal.add("calls", run_id, calls_row(run_id, calls, role=role, label=label, trial_id=trial_id))

    def spent(self) -> float:
        """The dollars that count against the limit, with those from before a resume."""
        return self._ledger.others() + (self.budget.spent if self.budget else 0.0)

    def spending(self) -> str:
        """A sentence on what has been spent, and on the limit that holds."""
        if not self.budget:
            return "This run has no limit on what it spends."
        limit = f"${self.budget.limit:g}, set by {self.budget.setting}"
        return f"This run's metered calls have used ${self.spent():,.2f} of its limit of {limit}."

    def afford(self, work: Callable[[], T]) -> T:
        """Run `work`, which must be safe to repeat. At the limit, a person at a terminal may raise it and go on."""
        while True:
            try:
                return work()
            except BudgetSpent as stop:
                if not self.budget:
                    raise
                # A run that was once let past its limit is resumed under the limit in its settings.
                spent, limit = self.spent(), self.budget.limit
                past = f" It has spent ${spent:,.2f} in all." if spent > limit else ""
                reached = f"This run has reached its limit of ${limit:g}.{past}"
                higher = math.ceil(2 * spent) if past else 2 * limit
                if self._may_go_on(f"{reached} Go on, up to ${higher:g}?", limit):
                    self.budget.raise_to(higher)
                elif past:
                    advice = f"Raise {self.budget.setting} above that and run the same command again"
                    raise BudgetSpent(f"{reached} {advice}; finished trials are kept.") from stop
                else:
                    raise

    def _may_go_on(self, question: str, limit: float) -> bool:
        if not (limit and self.console.may_raise_limit) or self._declined:
            return False
        self._declined = not self.console.confirm(question, "a higher `budget_usd`", False)
        return not self._declined
