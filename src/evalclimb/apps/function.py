"""An app that is the user's function or object, and runs in our own process."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalclimb.apps.conversation.cases import played_scenario
from evalclimb.apps.conversation.dialogue import Dialogue, program_input
from evalclimb.apps.conversation.replies import state_file, turn_of_code
from evalclimb.apps.files import listed_files
from evalclimb.apps.isolation.file_kinds import is_code
from evalclimb.apps.isolation.proxy.server import Proxy, ProxySession, new_token
from evalclimb.apps.isolation.scripts import worker
from evalclimb.apps.metered import with_calls
from evalclimb.core.errors import BadInput, CallFailed, Problem
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.functions import call, crash_text, name_of
from evalclimb.core.json_values import parse_json
from evalclimb.core.messages.scenarios import app_fields
from evalclimb.core.protocols import Model, SharedModel
from evalclimb.core.records import Answer, AppInput, Call, Input, Json, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import as_text, clean

_ENOUGH_CASES = 30
"""When this many cases have passed without a use of `files` or of the model, the app does not use them."""
_GETS_INPUT = "the input, and may also take"
_open = Counter[int]()
"""For each of the user's objects, how many variants are running on it."""


class AppFunction:
    """The user's function, or the `answer` method of their object, and what it asks for by its parameters' names."""

    def __init__(self, eval: Eval) -> None:
        target = eval.settings.app.function
        self.is_object = hasattr(target, "answer")
        self.function, self.name = target.answer if self.is_object else target, name_of(target)
        try:
            self._signature = inspect.signature(self.function)
        except ValueError:  # A built-in such as `str`.
            self._signature = inspect.signature(lambda given: None)  # pyright: ignore
        offered = ("files",) if self.is_object else ("files", "client", "attachments", "case_files")
        if eval.settings.simulated_user and not any("state" in app_fields(case.input) for case in eval.cases):
            offered += ("state",)
        later = list(self._signature.parameters.values())[1:]
        self.wants = [x.name for x in later if x.name in offered and (x.default is None or x.default is x.empty)]
        self.calls_models = self.is_object or "client" in self.wants
        self._takes_one = self._takes([None] * (2 if self.is_object else 1), {})

    def arguments(self, given: Input) -> tuple[list[Any], Json]:
        """An input that is an object fills several parameters, if the function needs several."""
        return ([], given) if isinstance(given, dict) and not self._takes_one else ([given], {})

    def _takes(self, args: list[Any], kwargs: Json) -> bool:
        try:
            self._signature.bind(*args, **kwargs, **dict.fromkeys(self.wants))
        except TypeError:
            return False
        return True

    def check(self, eval: Eval) -> None:
        """Refuse, before anything is spent, a function that cannot be given the cases or the overrides."""
        if self.is_object and not self._takes_one:
            raise BadInput(f"`{self.name}.answer` must take `given` and `model`, and may take `files`.")
        for case in () if self.is_object else eval.cases:
            is_played = played_scenario(eval, case) is not None
            given = program_input(app_fields(case.input), []) if is_played else case.input
            if not (self._takes_one or self._takes(*self.arguments(given))):
                gets = "`messages` and never the scenario, and may also take `state`," if is_played else _GETS_INPUT
                raise BadInput(
                    f"The app `{self.name}({', '.join(self._signature.parameters)})` cannot be called with case "
                    f"`{case.id}`. It gets {gets} `files`, `client`, `attachments` and "
                    "`case_files`. It never gets `expected`."
                )
            for name, has in (("attachments", case.attachments), ("case_files", case.files)):
                if has and name not in self.wants:
                    raise BadInput(f"Case `{case.id}` comes with files. Give `{self.name}` a parameter `{name}`.")
        if eval.settings.app.api != ApiSettings():
            self._require_client("`app.override`")

    def check_climb(self, eval: Eval) -> None:
        """Refuse a climb whose patches could not reach the function, as each would be measured as no gain."""
        names = listed_files(eval)
        if code := next(filter(is_code, names), None):
            raise BadInput(
                f"A patch to {code} cannot change code that this process has loaded. To climb code, write "
                '`app={"python": "file.py:function"}`, which runs each variant in a sandbox.'
            )
        if names and "files" not in self.wants:
            raise BadInput(
                f"The app `{self.name}` would not see a patch. Give it a parameter `files`, and read "
                f"`files[{names[0]!r}]` in place of the file on disk."
            )
        if eval.settings.hillclimb.editable_settings:
            self._require_client("A change of API settings")

    def _require_client(self, what: str) -> None:
        if not self.calls_models:
            raise BadInput(f"{what} cannot reach `{self.name}`. Give it a parameter `client`, and call Claude with it.")


class FunctionApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        self._entry, self._target = AppFunction(eval), eval.settings.app.function
        self._files, self._proxy = _Files(variant.files), Proxy(variant.api)
        self._overrides = variant.api != ApiSettings() or bool(eval.settings.hillclimb.editable_settings)
        count = len(eval.cases)
        self._enough = min(_ENOUGH_CASES, count, max(10, count // 2))  # A climb leaves the sealed cases for last.
        self._answered: set[str] = set()
        self._called = False
        self._client: Any = None
        _open[id(self._target)] += 1

    async def answer(self, given: AppInput, model: Model) -> Answer:
        return await self.converse(given, model, None)

    async def converse(self, given: AppInput, model: Model, dialogue: Dialogue | None) -> Answer:
        """The function gets copies, so that it cannot change a case. Every turn of a trial gets the same ones."""
        token, copy = new_token(), replace(given, input=deepcopy(given.input), files=dict(given.files), case_id="")
        async with self._proxy.open(token, model, lambda: None) as session:
            own = _TrialModel(session)
            offered = await self._offered(copy, token)

            async def turn(said: list[Json]) -> Answer:
                since = len(session.calls)
                answer = await self._call(replace(copy, input=program_input(copy.input, said)), own, offered)
                if session.problem:
                    raise session.problem
                return turn_of_code(answer, session, since)

            try:
                answer = await (dialogue.run(turn) if dialogue else self._call(copy, own, offered))
            finally:
                own.over = True
        self._called |= bool(session.calls or session.outages)
        if answer.status == "ok":
            self._check_use(given)
        return _with_state(answer, copy.files, offered.get("state")) if dialogue else with_calls(answer, session)

    async def close(self) -> None:
        await self._proxy.close()
        if self._client:
            await call(self._client.close)
        _open[id(self._target)] -= 1
        if self._entry.is_object and not _open[id(self._target)] and hasattr(self._target, "close"):
            await call(self._target.close)

    async def _call(self, given: AppInput, model: Model, offered: Json) -> Answer:
        entry = self._entry
        args, kwargs = ([given, SharedModel(model)], {}) if entry.is_object else entry.arguments(given.input)
        try:
            return await _as_answer(await call(entry.function, *args, **kwargs | offered))
        except Exception as error:
            return Answer("", "error", crash_text(error), "app")

    async def _offered(self, given: AppInput, token: str) -> Json:
        """The arguments that the function takes beside its input."""
        entry = self._entry
        offered: Json = {
            "files": self._files,
            "client": await self._client_for(token) if "client" in entry.wants else None,
            "attachments": [Path(one.path) for one in given.attachments],
            "case_files": given.files,
            "state": {},
        }
        return {name: offered[name] for name in entry.wants}

    async def _client_for(self, token: str) -> Any:
        """An Anthropic client whose calls reach this trial's model. All of a variant's clients share one pool."""
        env = await self._proxy.environment(token, {})
        address = {"base_url": env["ANTHROPIC_BASE_URL"], "api_key": env["ANTHROPIC_API_KEY"]}
        if self._client is None:
            import anthropic

            is_async = _is_async(self._entry.function)
            kind: Any = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
            pool = anthropic.DefaultAsyncHttpxClient if is_async else anthropic.DefaultHttpxClient
            self._client = kind(**address, http_client=pool(trust_env=False))  # No HTTP_PROXY for the loopback.
        return self._client.with_options(**address)

    def _check_use(self, given: AppInput) -> None:
        """Otherwise two variants would be compared, and neither would have run."""
        self._answered.add(given.case_id)
        if len(self._answered) < self._enough:
            return
        if "files" in self._entry.wants and self._files and not self._files.was_read:
            raise BadInput(
                f"The app `{self._entry.name}` takes `files` but has not read them in {self._enough} cases, so it "
                "would not see a patch. Read each editable file from `files`, and not from disk."
            )
        if self._overrides and not self._called:
            raise BadInput(
                f"The model and API settings of `{self._entry.name}` cannot be overridden, because none of its calls "
                "reached evalclimb. Make them with the `client` or `model` that it is given, or remove `app.override`."
            )


def _with_state(answer: Answer, case_files: Mapping[str, str], state: Json | None) -> Answer:
    """A conversation's answer, with the case's files as the function left them, and what it keeps in `state`."""
    public = {name: value for name, value in dict(state or {}).items() if not str(name).startswith("_")}
    try:
        reported = {} if state is None else state_file(public)
    except (ValueError, RecursionError) as error:
        why = f"`state` cannot be written as JSON ({error}). Start the names of such parts with `_`."
        return replace(answer, status="error", error=why, fault=answer.fault or "app")
    files = {name: clean(as_text(text)) for name, text in case_files.items()}
    return replace(answer, files={**files, **reported, **answer.files})


def _is_async(function: Any) -> bool:
    """Also true of an object with an async `__call__`, and of a decorator around an async function."""
    forms = function, function.__call__, inspect.unwrap(function)
    return any(inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one) for one in forms)


async def _as_answer(value: Any) -> Answer:
    """A stream of text is joined, and any other value is written as a `python` app's is."""
    answer = value if isinstance(value, Answer) else Answer(value)
    output: Any = await call(worker.settle, value) if inspect.isasyncgen(value) else answer.output
    if inspect.isgenerator(output):
        output = await call(worker.as_text, output)
    text = worker.as_text(output)
    is_json = not isinstance(output, str) and parse_json(text) is not None
    fault = None if answer.status in ("ok", "refused") else "app"  # An app may not leave a trial out of its score.
    status = "error" if answer.status == "grader_error" else answer.status
    return replace(answer, output=clean(text), status=status, fault=fault, is_json=is_json)


class _Files(Mapping[str, str]):
    """A variant's editable files, which know whether the app has read any."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts, self.was_read = texts, False

    def __getitem__(self, name: str) -> str:
        if name not in self._texts:
            raise KeyError(f"{name} is not in `files`, which holds only what `hillclimb.editable` lists")
        self.was_read = True
        return self._texts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


class _TrialModel:
    """The `Model` of an object's trial. Its calls are overridden and noted as those through the proxy are."""

    def __init__(self, session: ProxySession) -> None:
        self._session, self.over = session, False

    async def send(self, request: Json) -> Call:
        session, asked, task = self._session, fingerprint(request).encode(), asyncio.current_task()
        if self.over:
            raise CallFailed("The trial is over.", "app")
        sending: set[Any] = session.sending  # The end of the trial cancels these.
        sending.add(task)
        try:
            reply = await session.model.send(session.overrides.apply(request, {}))
        except CallFailed as failure:
            if failure.fault == "provider":
                session.outages[asked] = failure
            raise
        except Problem as problem:  # Whatever the app would make of this error, it must stop the run.
            session.problem = problem
            raise
        finally:
            sending.discard(task)
        session.outages.pop(asked, None)
        session.calls.append(reply)
        return reply
