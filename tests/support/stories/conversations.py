"""Simulated users for tests, and conversations that are run as a trial runs them, with no flow and no store."""

import asyncio
import json
import re
from types import SimpleNamespace

from evalclimb.apps import freeze, open_app, read_variant
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder
from evalclimb.tasks.runtime.runner import Runner
from support.provider import system_of, user_of

USER = "claude-haiku-5-5"


def is_user(request):
    return system_of(request).startswith("You play a person")


def quoted(request, name):
    """The texts of the blocks with this name in the simulated user's request."""
    return re.findall(rf"<{name}(?:-\d+)?-(?:\w+)>\n(.*?)\n</{name}-", user_of(request), re.S)


def move(message="", status="continue"):
    return json.dumps({"remaining": "a private note", "status": status, "message": message})


def says(*lines):
    """A function that plays the user: it sends these lines, and then leaves."""
    return lambda scenario, messages: lines[len(messages) // 2] if len(messages) < 2 * len(lines) else None


def scenarios(count=1, **fields):
    return [{"id": f"s{n}", "input": {"scenario": f"SECRET-{n}", **fields}, "expected": "GOLDEN"} for n in range(count)]


def with_user(eval, user):
    from evalclimb.core.settings.simulated_user import SimulatedUserSettings

    user = SimulatedUserSettings.model_validate(user)
    return eval.changed(settings=eval.settings.model_copy(update={"simulated_user": user}))


class Trials(Runner):
    """`Runner.ask_app` for each case in turn. `kept` has the calls that a run would store for the simulated user."""

    def __init__(self, eval):
        self.eval, self.run_id, self.kept, self.seconds = freeze(eval), "run", [], []
        self._app = open_app(self.eval, read_variant(self.eval))

    def app(self, variant_id):
        return self._app

    def run(self):
        return asyncio.run(self._each())

    async def _each(self):
        gateway, answers = Gateway(self.eval.settings, None), []
        self.context = SimpleNamespace(gateway=gateway, provider_failed=False, keep_calls_of=self._keep)
        try:
            for case in self.eval.cases:
                answers.append(await self.ask_app("", case, 0, recorder := Recorder(gateway)))
                self.seconds.append(recorder.seconds)
        finally:
            await self._app.close()
            await gateway.close()
        return answers

    def _keep(self, run_id, role, label, calls, trial_id):
        self.kept += calls


def said(answer, role="assistant"):
    return [one["content"] for one in answer.conversation.messages if one["role"] == role]
