"""An app that is the user's own code: a Python function or a command."""

import time
from dataclasses import replace

from evalclimb.apps.conversation.dialogue import Dialogue, program_input
from evalclimb.apps.conversation.replies import turn_of_code
from evalclimb.apps.entry import functions
from evalclimb.apps.isolation.hosting import AppHost, Lease
from evalclimb.apps.isolation.proxy.endpoints import can_sign
from evalclimb.apps.isolation.sandbox import supervised
from evalclimb.apps.isolation.workers import Crashed, StartOver
from evalclimb.apps.metered import with_calls
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Input, Json, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import as_text

_ENOUGH_CASES = 30
"""When this many cases have passed without one call to a model, the app is not using the proxy."""
_DIRECT = "The app calls a model directly, as `app.direct` says, so its cost is unknown and outside the budget."
_OUTSIDE = (
    "The app connected to a service past evalclimb's proxy, so its cost is unknown. If it pays for no model there, "
    "set `app.direct: []`. If it does, let its client take its address from the environment, and not from the code."
)


class ProgramApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        self._eval, self._app = eval, eval.settings.app
        self._host = AppHost(eval, variant, functions(eval))
        self._overrides = variant.api != ApiSettings()
        self._cases_without_calls: set[str] = set()

    async def answer(self, given: AppInput, model: Model) -> Answer:
        return await self.converse(given, model, None)

    async def converse(self, given: AppInput, model: Model, dialogue: Dialogue | None) -> Answer:
        """An app that turns out to need its real keys is run again with them, in a clean workspace."""
        session = None
        try:
            async with self._host.lease(given.files, model, given.attachments) as lease:
                session, lease.worker.starts_over = lease.session, False
                if dialogue:
                    answer, went_outside = await self._run_dialogue(lease, given.input, dialogue)
                else:  # A quick turn says nothing of how long a conversation holds its worker, so only these count.
                    answer, seconds = await self._run(lease, given.input)
                    went_outside = lease.worker.went_outside
                    if seconds is not None:
                        self._host.pool.note_call(seconds)
                unseen = self._unseen(went_outside)
        except StartOver:
            assert session
            session.discard_calls()
            return await self.converse(given, model, dialogue)
        except Crashed as crash:
            return Answer("", "error", str(crash), "app")
        if answer.status == "ok" and not (lease.session.calls or lease.session.outages):
            self._check_override(given)
        if unseen:
            lease.session.note(unseen)
            lease.session.spent_unknown("the app may have called a model that evalclimb does not see")
        answer = answer if dialogue else with_calls(answer, lease.session)
        return replace(answer, files={**lease.files, **answer.files}) if lease.files else answer

    async def close(self) -> None:
        await self._host.close()

    async def _run_dialogue(self, lease: Lease, fields: Input, dialogue: Dialogue) -> tuple[Answer, bool]:
        """The answer, and whether any turn went past the proxy. All have one workspace, and a function one process."""
        outside: list[bool] = []

        async def turn(said: list[Json]) -> Answer:
            since = len(lease.session.calls)
            answer, _ = await self._run(lease, program_input(fields, said))
            outside.append(lease.worker.went_outside)
            return turn_of_code(answer, lease.session, since)

        async def leased() -> Lease:
            return lease

        return await self._host.with_end_state(await dialogue.run(turn), leased), any(outside)

    async def _run(self, lease: Lease, given: Input) -> tuple[Answer, float | None]:
        """The program's answer, and the seconds that it took, if they are known."""
        began = time.perf_counter()
        if self._app.command:
            finished = await self._host.run(lease, self._app.command, as_text(given))
            seconds = time.perf_counter() - began
            output = finished.stdout.removesuffix("\r\n" if finished.stdout.endswith("\r\n") else "\n")
            if finished.failure:
                said = self._host.explain(f"The command {finished.failure}".replace(f"{lease.workspace.home}/", ""))
                return Answer("" if finished.overflowed else output, "error", said, "app"), seconds
            return Answer(output), seconds
        try:
            output, seconds = await self._host.call(lease, self._app.python or "", given, "app")
        except Crashed as crash:  # Caught inside the lease, so that a warm process outlives an exception.
            return Answer("", "error", self._host.explain(str(crash)), "app"), None
        return Answer(output), seconds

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
