"""An app that is a prompt and a model, perhaps with tools, skills and several turns."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from evalclimb.apps.answers import answer_of, tool_calls_of
from evalclimb.apps.attachments import attachment_blocks, why_unsendable
from evalclimb.apps.conversation.cases import missing_user, played, refuse_scenario_placeholder, unplayed
from evalclimb.apps.conversation.dialogue import Dialogue
from evalclimb.apps.files import name_in, on_disk, select
from evalclimb.apps.skills import SKILL_TOOL, listing, load_skill, parse_skills
from evalclimb.apps.templates import Prompt
from evalclimb.apps.tools import Tool, check_results_kept, parse_tools
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.messages.scenarios import SCENARIO, app_fields
from evalclimb.core.messages.transcript import with_attached
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Case, Json, Variant
from evalclimb.providers.capabilities import capabilities
from evalclimb.providers.requests import apply, cached

if TYPE_CHECKING:
    from evalclimb.apps.isolation.hosting import AppHost, Lease

_DONE = "Done."
"""The result of a tool that has none, where the conversation goes on after it."""


class PromptFiles:
    """A variant's prompt, tools, skills and instructions, parsed. Raises `BadInput` for a file that is malformed."""

    def __init__(self, eval: Eval, files: Mapping[str, str]) -> None:
        app = eval.settings.app
        system, user, tools = (
            files.get(name_in(eval, name), "").removeprefix("\ufeff") if name else None
            for name in (app.system_prompt, app.user_prompt, app.tools)
        )
        self.prompt = Prompt(system or "", user)
        self.tools = parse_tools(app.tools, tools or "") if app.tools else {}
        self.skills = parse_skills(select(eval, app.skills, files))
        if self.skills and SKILL_TOOL["name"] in self.tools:
            raise BadInput(f"{app.tools} has a tool named `skill`, which is how skills are loaded. Rename it.")
        self.appendix = [
            f'<instructions file="{name}">\n{text.removeprefix(chr(0xFEFF)).strip()}\n</instructions>'
            for name, text in select(eval, app.instructions, files).items()
        ] + ([listing(self.skills)] if self.skills else [])
        self.functions: list[str] = [x.behaviour["python"] for x in self.tools.values() if "python" in x.behaviour]


def check_cases(eval: Eval, prompt: Prompt) -> None:
    """Refuse a case that would reach the model with a gap in its prompt, or that the model would turn down."""
    app = eval.settings.app
    known = capabilities(app.model)
    fields = {name for case in eval.cases if isinstance(case.input, dict) for name in case.input} & prompt.system.names
    for case in eval.cases:
        if why := why_unsendable(case, app.model or ""):
            fix = "Convert, shrink or remove the file."
            raise BadInput(f"Case `{case.id}` cannot be sent to {app.model}: {why}. {fix}")
    _check_played(eval, prompt, fields)
    for case in unplayed(eval):
        absent = fields - prompt.values(case.input).keys() if fields else fields
        _refuse_gap(case, prompt.gap(case.input) or min(absent, default=None))
        if isinstance(case.input, list) and known and not known.prefill and case.input[-1]["role"] == "assistant":
            raise BadInput(
                f"Case `{case.id}` ends with an assistant message, which {app.model} does not accept. End it with the "
                "user's message, and put the reply under `expected`."
            )


def _check_played(eval: Eval, prompt: Prompt, fields: set[str]) -> None:
    """`fields` are the placeholders of the system prompt that some case fills."""
    in_user = prompt.user.names if prompt.user else frozenset[str]()
    if (why := missing_user(eval)) and {SCENARIO, "input"}.isdisjoint(in_user | prompt.system.names):
        raise BadInput(why)
    for case in played(eval):
        refuse_scenario_placeholder(in_user | prompt.system.names, "The prompt")
        own = app_fields(case.input)
        if prompt.user and in_user <= own.keys():
            raise BadInput("`app.user_prompt` has no place for the simulated user's messages. Put {{input}} in it.")
        _refuse_gap(case, min((in_user | fields) - prompt.turn_values(own, "").keys(), default=None))


def _refuse_gap(case: Case, gap: str | None) -> None:
    if gap:
        raise BadInput(
            f"The prompt has the placeholder {{{{{gap}}}}}, but the input of case `{case.id}` has no `{gap}`."
        )


class ModelApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        app = eval.settings.app
        self.parsed = parsed = PromptFiles(eval, variant.files)
        if app.tools and (text := on_disk(eval, app.tools)):
            check_results_kept(parse_tools(app.tools, text), parsed.tools)
        self.max_turns, self.end_state = app.max_turns, app.end_state
        self._cache = True if variant.api.cache is None else variant.api.cache
        request: Json = {}
        if app.output_schema:
            request["output_config"] = {"format": {"type": "json_schema", "schema": app.output_schema}}
        self._request = apply(variant.api, request)
        if tools := [tool.definition for tool in parsed.tools.values()] + [SKILL_TOOL] * bool(parsed.skills):
            self._request["tools"] = [*tools, *self._request.get("tools", ())]
        self._fixed = {**self._request, **self._system(parsed.prompt.system.text, [])}
        self.host: AppHost | None = None
        if functions := [*parsed.functions, *filter(None, [app.end_state])]:
            from evalclimb.apps.isolation import hosting

            self.host = hosting.AppHost(eval, variant, functions)

    async def answer(self, given: AppInput, model: Model) -> Answer:
        prompt = self.parsed.prompt
        extra, messages, later = prompt.conversation(given.input)
        if given.attachments:
            messages = with_attached(messages, attachment_blocks(given.input, given.attachments))
        request = self.request_for(prompt.values(given.input), extra) if extra or prompt.system.names else self._fixed
        if later or given.files or "tools" in request:
            return await _Conversation(self, given, model, request).run(messages, later)
        call = await model.send({**request, "messages": messages})
        return answer_of(call, call.text)

    async def converse(self, given: AppInput, model: Model, dialogue: Dialogue) -> Answer:
        """Tools that turn out to need their real keys get a new process, so the conversation starts over."""
        from evalclimb.apps.isolation.workers import StartOver

        conversation = _Conversation(self, given, model, self._fixed, one_process=True)
        try:
            return await conversation.run_dialogue(dialogue)
        except StartOver:
            conversation.discard_calls()
            return await self.converse(given, model, dialogue)

    async def close(self) -> None:
        if self.host:
            await self.host.close()

    def request_for(self, values: Json, extra: list[str]) -> Json:
        """A request without its messages. Its system prompt is filled in, and followed by the `extra` texts."""
        return {**self._request, **self._system(self.parsed.prompt.system.fill(values), extra)}

    def _system(self, text: str, extra: list[str]) -> Json:
        blocks = [{"type": "text", "text": part} for part in (text, *self.parsed.appendix) if part.strip()]
        if blocks and self._cache:
            blocks = cached(blocks, self._cache)
        blocks += [{"type": "text", "text": part} for part in extra if part.strip()]
        return {"system": blocks} if blocks else {}


class _Conversation:
    """One trial that may take several calls."""

    def __init__(self, app: ModelApp, given: AppInput, model: Model, request: Json, one_process: bool = False) -> None:
        """With `one_process`, the tools' process is never replaced unnoticed, which would lose its state."""
        self._one_process = one_process
        self._app, self._given, self._model, self._request = app, given, model, request
        self._tool_calls: list[Json] = []
        self._stack = AsyncExitStack()
        self._lease: Lease | None = None

    async def run(self, messages: list[Json], later: list[str]) -> Answer:
        async with self._stack:
            answer = await self._turn(messages)
            for text in later:
                if answer.status != "ok":
                    break
                # Calls that ended the last turn still need results before the user may speak again.
                last: list[Json] = messages[-1]["content"] if messages[-1]["role"] == "assistant" else []
                pending = [_result(block, _DONE) for block in last if block["type"] == "tool_use"]
                messages.append(
                    {"role": "user", "content": [*pending, {"type": "text", "text": text}] if pending else text}
                )
                answer = await self._turn(messages)
        return self._finished(answer)

    async def run_dialogue(self, dialogue: Dialogue) -> Answer:
        """The model keeps its whole history, with its thinking and the tools' results, and the tools their process."""
        app, given, history = self._app, self._given, list[Json]()
        prompt, fields = app.parsed.prompt, app_fields(given.input)

        async def turn(said: list[Json]) -> Answer:
            text, calls_before = said[-1]["content"], len(self._tool_calls)
            values = prompt.turn_values(fields, text)
            new: list[Json] = [{"role": "user", "content": prompt.user.fill(values) if prompt.user else text}]
            if not history:
                self._request = app.request_for(values, [])
                new = with_attached(new, attachment_blocks(fields, given.attachments))
            history.extend(new)
            answer = await self._turn(history, to_a_user=True)
            self._require_replies()
            return replace(answer, tool_calls=tuple(self._tool_calls[calls_before:]))

        async with self._stack:
            answer = await dialogue.run(turn)
            if app.host and app.end_state:
                answer = await app.host.with_end_state(answer, partial(self._leased, app.host))
        return self._finished(answer)

    def discard_calls(self) -> None:
        """Keep the calls of the model and of its tools for their cost alone, since the trial is to start over."""
        assert self._lease
        self._lease.session.calls += getattr(self._model, "calls", ())
        self._lease.session.discard_calls()

    def _finished(self, answer: Answer) -> Answer:
        self._require_replies()
        files = self._lease.files if self._lease else self._given.files
        return replace(answer, tool_calls=tuple(self._tool_calls), files={**files, **answer.files})

    def _require_replies(self) -> None:
        if self._lease and self._lease.session.outages:  # A tool's own call to Claude.
            raise next(iter(self._lease.session.outages.values()))

    async def _turn(self, messages: list[Json], to_a_user: bool = False) -> Answer:
        """A turn `to_a_user` goes on past a tool that has no result, since the user is waiting to be told something."""
        request, parsed, text, earlier = self._request, self._app.parsed, "", ""
        for _ in range(self._app.max_turns):
            call = await self._model.send({**request, "messages": list(messages)})
            content, stop, text = call.response["content"], call.response["stop_reason"], text + call.text
            if call.status != "ok":
                return answer_of(call, text)
            self._tool_calls += tool_calls_of(call)
            if content:
                messages.append({"role": "assistant", "content": content})
            if stop == "pause_turn":
                continue
            uses = [block for block in content if block["type"] == "tool_use"]
            if not uses:
                return Answer(text or earlier) if to_a_user else Answer(text)
            if not to_a_user and any(x["name"] in parsed.tools and not parsed.tools[x["name"]].behaviour for x in uses):
                return Answer(text)
            try:
                messages.append({"role": "user", "content": [_result(use, *await self._use(use)) for use in uses]})
            except _Broken as broken:
                return Answer(text, "error", str(broken), "app")
            text, earlier = "", text or earlier
            if request.get("tool_choice", {}).get("type") in ("any", "tool"):  # Or it could never stop calling.
                request = {name: value for name, value in request.items() if name != "tool_choice"}
        return Answer(text, "truncated", f"Still calling tools after {self._app.max_turns} calls (`max_turns`).", "app")

    async def _use(self, use: Json) -> tuple[str, bool]:
        """The tool's result, and whether it is an error, which the model may recover from."""
        parsed = self._app.parsed
        if parsed.skills and use["name"] == SKILL_TOOL["name"]:
            return load_skill(parsed.skills, use["input"])
        tool = parsed.tools.get(use["name"])
        if tool is None:
            return "There is no such tool.", True
        if "python" in tool.behaviour and self._app.host:
            return await self._call_function(self._app.host, tool, use["input"])
        canned = tool.canned(use["input"]) if tool.behaviour else _DONE
        return ("Nothing was found for that input.", True) if canned is None else (canned, False)

    async def _call_function(self, host: "AppHost", tool: Tool, arguments: Json) -> tuple[str, bool]:
        from evalclimb.apps.isolation.workers import Crashed

        try:
            return (await host.call(await self._leased(host), tool.behaviour["python"], arguments, "tool"))[0], False
        except Crashed as crash:
            if self._lease and self._lease.worker.running:
                return str(crash), True
            raise _Broken(f"The tool {tool.definition['name']} crashed. {crash}") from None

    async def _leased(self, host: "AppHost") -> "Lease":
        """The tools' process and workspace, which are taken at their first use and kept until the trial ends."""
        self._lease = self._lease or await self._stack.enter_async_context(
            host.lease(self._given.files, self._model, self._given.attachments)
        )
        self._lease.worker.starts_over = not self._one_process
        return self._lease


class _Broken(Exception):
    """The tools' process is gone."""


def _result(use: Json, content: str, failed: bool = False) -> Json:
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": content}
    return {**result, "is_error": True} if failed else result
