"""Asks a model for one change that goes to the root of a train failure, and lets it look things up first."""

import asyncio
from typing import Any

import pydantic
from pydantic import BaseModel, ValidationError

from evalclimb.climb.proposers.briefing import instructions, json_reply, require_whole
from evalclimb.climb.proposers.looking import LOOKING_TOOLS, MOST_RESULT_CHARS, ToolError, look, strict_tool
from evalclimb.climb.proposers.opening import opening_brief
from evalclimb.core.errors import CallFailed, ProposalFailed
from evalclimb.core.evidence import Evidence, Proposal
from evalclimb.core.protocols import Model
from evalclimb.core.records import Call, Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.base import explain
from evalclimb.core.text import plural, shorten, to_json
from evalclimb.providers import has_prefix
from evalclimb.providers.capabilities import overflow
from evalclimb.providers.requests import apply
from evalclimb.providers.structured import json_request, strict_object

MOST_LOOKING_TURNS, MOST_LOOKED_CHARS = 10, 200_000
MOST_MISTAKES = 3
"""The proposal fails at this many replies that should have ended it and did not."""
_STOP_LOOKING = "There is no room to look at more. Call `propose` now, with the best change that you have."

_TEXT: Json = {"type": "string"}
_SCHEMA = strict_object(
    causes={"type": "array", "items": strict_object(cause=_TEXT, failures={"type": "integer"})},
    rationale=_TEXT,
    edits={"type": "array", "items": strict_object(file=_TEXT, find=_TEXT, replace=_TEXT)},
    settings={"type": "array", "items": strict_object(name=_TEXT, value_json=_TEXT)},
)
_PROPOSE = strict_tool(
    "propose",
    "Submit this round's change, which ends your work. If an edit cannot be applied, none is, and you get an error: "
    "then send the whole change again, corrected.",
    _SCHEMA,
)


class _Edit(BaseModel):
    file: str
    find: str
    replace: str


class _Setting(BaseModel):
    name: str
    value_json: pydantic.Json[Any]


class _Reply(BaseModel):
    rationale: str
    edits: list[_Edit]
    settings: list[_Setting] = []


class ClaudeProposer:
    def __init__(self, api: ApiSettings) -> None:
        self._api = api

    async def propose(self, evidence: Evidence, model: Model) -> Proposal | None:
        system, brief = instructions("propose.md"), opening_brief(evidence, can_look=True)
        # The breakpoint at the top level moves with the conversation, so that no earlier message has to change.
        fields = {"system": system, "tools": [*LOOKING_TOOLS, _PROPOSE], "cache_control": {"type": "ephemeral"}}
        request = apply(self._api, fields | {"messages": [{"role": "user", "content": brief}]})
        conversation = _Conversation(evidence, request)
        try:
            return await conversation.run(model)
        except CallFailed as error:
            if conversation.has_begun or not refuses_tools(error, request["model"]):
                raise
        request = json_request(self._api, system, opening_brief(evidence, can_look=False), _SCHEMA)
        return _proposal(evidence, json_reply(await model.send(request), _Reply))


def refuses_tools(error: CallFailed, model: str) -> bool:
    """Whether the failure of a first request with tools is how a provider says that its model cannot call them."""
    return has_prefix(model) and (error.fault == "app" or error.http_status == 400)


class _Conversation:
    """One proposal's turns: looking, proposing, and mending a proposal that cannot be applied."""

    def __init__(self, evidence: Evidence, request: Json) -> None:
        self._evidence = evidence
        self._request: Json = request
        self._turns = self._looked = self._mistakes = 0

    @property
    def has_begun(self) -> bool:
        return len(self._request["messages"]) > 1

    async def run(self, model: Model) -> Proposal | None:
        while True:
            require_whole(call := await model.send(self._request))
            uses = [block for block in call.response["content"] if block["type"] == "tool_use"]
            final = next((use for use in uses if use["name"] == "propose"), None)
            if uses and not final and self._has_room(call):
                self._go_on(call, await self._look(call, uses))
                continue
            try:
                if uses and not final:
                    raise ProposalFailed(f"It went on looking, past its limit of {plural(self._turns, 'turn')}.")
                return _proposal(self._evidence, _arguments(final) if final else json_reply(call, _Reply))
            except ProposalFailed as error:
                self._mistakes += 1
                if self._mistakes == MOST_MISTAKES or not call.response["content"]:
                    raise
                said = f"{error} Call `propose` with the whole change."
                self._go_on(call, [_error(use, said) for use in uses] or [{"type": "text", "text": said}])

    async def _look(self, call: Call, uses: list[Json]) -> list[Json]:
        results: list[Json] = []
        for use in uses:
            try:
                if not self._has_room(call):
                    raise ToolError(_STOP_LOOKING)
                text = await asyncio.to_thread(look, self._evidence.library, use["name"], use["input"])
            except ToolError as why:
                results.append(_error(use, str(why)))
            else:
                self._looked += len(text)
                results.append({"type": "tool_result", "tool_use_id": use["id"], "content": text})
        self._turns += 1
        return results if self._has_room(call) else [*results, {"type": "text", "text": _STOP_LOOKING}]

    def _has_room(self, call: Call) -> bool:
        """Whether one more result fits the limits, and the model's context window with two more replies."""
        if self._turns >= MOST_LOOKING_TURNS or self._looked >= MOST_LOOKED_CHARS:
            return False
        request = self._request
        replies = [call.response["content"], *(one for one in request["messages"] if one["role"] == "assistant")]
        size = len(to_json([request["system"], request["messages"][0], replies])) + self._looked + MOST_RESULT_CHARS
        return not overflow(request["model"], size, 2 * request["max_tokens"])

    def _go_on(self, call: Call, answer: list[Json]) -> None:
        """The reply goes back unchanged, since the API checks its thinking blocks against all that came before."""
        turns = [{"role": "assistant", "content": call.response["content"]}, {"role": "user", "content": answer}]
        self._request = self._request | {"messages": [*self._request["messages"], *turns]}


def _error(use: Json, text: str) -> Json:
    return {"type": "tool_result", "tool_use_id": use["id"], "content": text, "is_error": True}


def _arguments(use: Json) -> _Reply:
    try:
        return _Reply.model_validate(use["input"])
    except ValidationError as error:
        raise ProposalFailed(f"The arguments of `propose` are not valid: {explain(error)}") from None


def _proposal(evidence: Evidence, reply: _Reply) -> Proposal | None:
    settings = {setting.name: setting.value_json for setting in reply.settings}
    if not reply.edits and not settings:
        return None
    return Proposal(files=_edited(evidence, reply.edits), settings=settings, rationale=reply.rationale)


def _edited(evidence: Evidence, edits: list[_Edit]) -> dict[str, str | None]:
    changed: dict[str, str] = {}
    for number, edit in enumerate(edits, 1):
        files = evidence.files | changed
        if edit.file not in files and (edit.find or edit.file in evidence.library or edit.file in evidence.context):
            names = shorten(", ".join(evidence.files), 1000) or "none"
            raise ProposalFailed(f"Edit {number} names {edit.file}, which is not editable. Editable files: {names}.")
        text, find = (one.replace("\r\n", "\n") for one in (files.get(edit.file, ""), edit.find))
        if find and (count := text.count(find)) != 1:
            fix = "Add the text around it." if count else "Copy it exactly, as the file is after the edits before it."
            raise ProposalFailed(
                f"The `find` text of edit {number} occurs {count} times in {edit.file}, and must occur once. {fix}"
            )
        changed[edit.file] = text.replace(find, edit.replace) if find else edit.replace
    return {**changed}
