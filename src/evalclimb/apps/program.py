"""An app that is the user's own code: a Python function or a command."""

import time
from dataclasses import replace

from evalclimb.apps.isolation.hosting import AppHost, Lease
from evalclimb.apps.isolation.proxy.endpoints import can_sign
from evalclimb.apps.isolation.sandbox import supervised
from evalclimb.apps.isolation.workers import Crashed, StartOver
from evalclimb.apps.metered import with_calls
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import as_text

_ENOUGH_CASES = 30
"""When this many cases have passed without one call to a model, the app is not using the proxy."""
_DIRECT = "The app calls a model directly, as `app.direct` says, so its cost is unknown and outside the budget."
_OUTSIDE = (
    "The app connected to a service past evalclimb's proxy, so its cost is unknown. If it pays for no model there, "
    "set `app.direct: []`. If it does, let its client take its address from the environment: an address in the code, "
    "or `load_dotenv(override=True)`, takes the place of the proxy's."
)


class ProgramApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        self._eval, self._app = eval, eval.settings.app
        self._host = AppHost(eval, variant, [self._app.python] if self._app.python else [])
        self._overrides = variant.api != ApiSettings()
        self._cases_without_calls: set[str] = set()

    async def answer(self, given: AppInput, model: Model) -> Answer:
        """An app that turns out to need its real keys is run again with them, in a clean workspace."""
        session = None
        try:
            async with self._host.lease(given.files, model, given.attachments) as lease:
                session, lease.worker.starts_over = lease.session, False
                answer = await self._run(lease, given)
                unseen = self._unseen(lease.worker.went_outside)
        except StartOver:
            assert session
            session.discard_calls()
            return await self.answer(given, model)
        except Crashed as crash:
            return Answer("", "error", str(crash), "app")
        if answer.status == "ok" and not (lease.session.calls or lease.session.outages):
            self._check_override(given)
        if unseen:
            lease.session.note(unseen)
            lease.session.spent_unknown("the app may have called a model that evalclimb does not see")
        answer = with_calls(answer, lease.session)
        return replace(answer, files=lease.files) if lease.files else answer

    async def close(self) -> None:
        await self._host.close()

    async def _run(self, lease: Lease, given: AppInput) -> Answer:
        began = time.perf_counter()
        if self._app.command:
            finished = await self._host.run(lease, self._app.command, as_text(given.input))
            self._host.pool.note_call(time.perf_counter() - began)
            output = finished.stdout.removesuffix("\r\n" if finished.stdout.endswith("\r\n") else "\n")
            if finished.failure:
                said = self._host.explain(f"The command {finished.failure}".replace(f"{lease.workspace.home}/", ""))
                return Answer("" if finished.overflowed else output, "error", said, "app")
            return Answer(output)
        try:
            output, seconds = await self._host.call(lease, self._app.python or "", given.input, "app")
        except Crashed as crash:  # Caught inside the lease, so that a warm process outlives an exception.
            return Answer("", "error", self._host.explain(str(crash)), "app")
        self._host.pool.note_call(seconds)
        return Answer(output)

    def _unseen(self, went_outside: bool) -> str | None:
        """Why a trial may have cost more than the calls that the proxy saw."""
        if self._app.direct is not None:
            return _DIRECT if self._app.direct else None
        project = self._host.pool.proxy.project
        if not (went_outside if supervised() else project.needs_keys or project.direct):
            return None
        unsigned = not can_sign() and any(name.startswith("AWS_") for name in self._host.files.env)
        return _OUTSIDE + " Signed calls to Bedrock need `pip install 'evalclimb[bedrock]'`." * unsigned

    def _check_override(self, given: AppInput) -> None:
        """Refuse an override that reaches no call, or two models would be compared and neither would have run."""
        if not self._overrides or self._host.pool.proxy.used or not self._host.files.is_baseline:
            return
        self._cases_without_calls.add(given.case_id)
        if len(self._cases_without_calls) >= min(_ENOUGH_CASES, len(self._eval.cases)):
            raise BadInput(
                "The app's model and API settings cannot be overridden, because none of its calls reached evalclimb. "
                "Let its client take its address from ANTHROPIC_BASE_URL, OPENAI_BASE_URL or its cloud's variable, or "
                "remove `app.override`."
            )
