"""An app that is the user's own code: a Python function or a command."""

import re
import time
from dataclasses import replace

from evalclimb.apps.isolation.hosting import AppHost, Lease
from evalclimb.apps.isolation.proxy.endpoints import can_sign
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.apps.isolation.workers import Crashed
from evalclimb.apps.metered import with_calls
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import as_text

_ENOUGH_CASES = 30
"""When this many cases have passed without one call to a model, the app is not using the proxy."""
_KEY_REFUSED = re.compile(
    r"\b401\b|unauthori[sz]ed|(incorrect|invalid).api.key|KeyError: 'choices'|SignatureDoesNotMatch|InvalidSignature"
    r"|InvalidToken|UnrecognizedClient|sk-evalc",
    re.IGNORECASE,
)


class ProgramApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        self._eval, self._app = eval, eval.settings.app
        self._host = AppHost(eval, variant, [self._app.python] if self._app.python else [])
        self._overrides = variant.api != ApiSettings()
        self._cases_without_calls: set[str] = set()

    async def answer(self, given: AppInput, model: Model) -> Answer:
        """An app that was refused for sending a stand-in to an address of its own is run again, with the real keys."""
        project = self._host.pool.proxy.project
        real = set(project.needs_keys)
        answer = await self._answer(given, model)
        held = project.stand_ins - real
        if held and answer.fault == "app" and _KEY_REFUSED.search(answer.error or ""):
            if self._host.files.is_baseline:
                project.needs_keys |= held
                project.calls_elsewhere = True
            if held <= project.needs_keys:
                return await self._answer(given, model)
        return answer

    async def _answer(self, given: AppInput, model: Model) -> Answer:
        try:
            async with self._host.lease(given.files, model, given.attachments) as lease:
                answer = await self._run(lease, given)
        except Crashed as crash:
            return Answer("", "error", str(crash), "app")
        if answer.status == "ok" and not (lease.session.calls or lease.session.outages):
            self._check_override(given)
        self._note_unseen(lease.session)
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

    def _note_unseen(self, session: ProxySession) -> None:
        """Where the app can call a model past the proxy, a trial with no call is not taken to have been free."""
        proxy = self._host.pool.proxy
        if proxy.project.on_bedrock and not (can_sign() or proxy.used):
            session.note("To capture the app's signed calls to Bedrock, run `pip install 'evalclimb[bedrock]'`.")
        if proxy.project.calls_elsewhere:
            session.note("The app's code can call a model that evalclimb does not see. Costs leave such calls out.")
            if not session.calls:
                session.spent_unknown("the app may have called a model that evalclimb does not see")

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
