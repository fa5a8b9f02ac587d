"""The simulated user: a model or a function that is given a scenario and the messages so far, and writes the next."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from evalclimb.apps.conversation.slips import declines, recites
from evalclimb.core.errors import BadInput, CallFailed
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.functions import call, crash_text, name_of
from evalclimb.core.json_values import as_object, find_json
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.records import Call, Json
from evalclimb.core.settings.simulated_user import SimulatedUserSettings
from evalclimb.core.settings.version import expand_version
from evalclimb.core.text import as_text, clean, shorten
from evalclimb.providers.recorder import Recorder
from evalclimb.providers.requests import cached
from evalclimb.providers.structured import blocks, chosen, json_request, refusal_category, strict_object

FAILED = "The simulated user failed"
"""How the error of a trial begins that the simulated user could not finish."""
_TEXT = {"type": "string"}
_SCHEMA = strict_object(
    remaining=_TEXT, status={"type": "string", "enum": ["continue", "satisfied", "gave_up"]}, message=_TEXT
)
_FIRST = "Nothing has been said yet. Write your first message."
_NEXT = "What do you do next?"
_SILENCE = "(The assistant sent nothing.)"
_LONGEST_MESSAGE = 20_000
"""Characters. An app must not get a hard case left unscored by writing more than the user's model can read."""


class UserFailed(Exception):
    """The simulated user gave no next move, which says nothing about the app."""


class _Unusable(UserFailed):
    """Its reply cannot be used, and another try may be better."""


class Move(NamedTuple):
    status: Literal["continue", "satisfied", "gave_up"]
    message: str = ""


@cache
def _prompt() -> str:
    return Path(__file__).with_name("user.md").read_text("utf-8")


def user_fingerprint(settings: SimulatedUserSettings, with_version: bool = True) -> str:
    """A hash of all that decides how the user plays. A `version` bounds reuse, and a score's history outlasts it."""
    if settings.function is not None:
        version = expand_version(settings.version, "simulated_user.version") if with_version else None
        return fingerprint(settings.function_id, version, settings.max_turns)
    wording = (_prompt(), _SCHEMA, _FIRST, _NEXT, _SILENCE, settings.instructions)
    return fingerprint(wording, settings.api.model_dump(exclude_defaults=True), settings.max_turns)


def _function_of(settings: SimulatedUserSettings) -> Any:
    return getattr(settings.function, settings.method, settings.function)


def check_player(settings: SimulatedUserSettings) -> None:
    """Refuse a function that could not be called as the user."""
    try:
        inspect.signature(_function_of(settings)).bind("", [])
    except (TypeError, ValueError):
        raise BadInput(
            f"The simulated user `{name_of(settings.function)}` must take `scenario` and `messages`, and return its "
            "next message, or None to leave."
        ) from None


def user_request(settings: SimulatedUserSettings, scenario: Any, messages: Sequence[Json], advice: str = "") -> Json:
    """The conversation is quoted in one message, since a model that is given it as turns slips into the app's part."""
    texts = ({"instructions": settings.instructions} if settings.instructions else {}) | {"scenario": as_text(scenario)}
    for number, one in enumerate(messages, 1):
        speaker = "you" if one["role"] == "user" else "assistant"
        texts[f"{speaker}-{number}"] = shorten(one["content"], _LONGEST_MESSAGE) or _SILENCE
    question = f"{blocks(texts)}\n\n{_NEXT if messages else _FIRST}{advice}"
    return json_request(settings.api, "", question, _SCHEMA) | {"system": cached(_prompt(), True)}


class SimulatedUser:
    """The user of one trial. It is given the scenario, and nothing else of the case."""

    def __init__(self, settings: SimulatedUserSettings, scenario: Any, new_recorder: Callable[[], Recorder]) -> None:
        self.max_turns = settings.max_turns
        self.calls: list[Call] = []
        self._writes_json = False
        self._settings, self._scenario, self._new_recorder = settings, scenario, new_recorder

    async def move(self, messages: Sequence[Json]) -> Move:
        """What it does after these messages. Raises `UserFailed`, or a `Problem` that must stop the run."""
        try:
            if self._settings.function is not None:
                return await self._ask_function(messages)
            try:
                return await self._ask_model(messages)
            except _Unusable as flaw:
                return await self._ask_model(messages, f" Your last try could not be used, because {flaw}")
        except TimeoutError:
            raise UserFailed(f"it gave no message within {self._settings.timeout:g} s (its `timeout`).") from None
        except CallFailed as error:
            raise UserFailed(str(error)) from None

    async def _ask_function(self, messages: Sequence[Json]) -> Move:
        async with asyncio.timeout(self._settings.timeout):
            try:
                said = await call(_function_of(self._settings), deepcopy(self._scenario), deepcopy(list(messages)))
            except Exception as error:
                raise UserFailed(crash_text(error)) from None
        if not isinstance(said, str | dict | None):
            raise UserFailed(f"it returned a {type(said).__name__}. Return the next message as text, or None to leave.")
        fields = {"status": "satisfied"} if said is None else {"message": said} if isinstance(said, str) else None
        return _move_of(fields or as_object(said) or {}, is_first=not messages)

    async def _ask_model(self, messages: Sequence[Json], advice: str = "") -> Move:
        recorder = self._new_recorder()
        try:
            async with recorder.within(self._settings.timeout):
                reply = await recorder.send(user_request(self._settings, self._scenario, messages, advice))
        finally:
            self.calls += recorder.calls
        if reply.status == "refused":
            raise UserFailed(f"its model refused{refusal_category(reply)}.")
        if reply.status == "truncated":
            raise UserFailed("its reply was cut off. Raise `simulated_user.max_tokens`.")
        if reply.status != "ok":
            raise UserFailed(f"its reply stopped on `{reply.response.get('stop_reason')}`.")
        move = _move_of(self._fields_of(without_thinking(reply.text)), is_first=not messages)
        if recites(move.message, as_text(self._scenario)):
            raise _Unusable("its message repeated the scenario word for word.")
        return move

    def _fields_of(self, text: str) -> Json:
        """A model that ignores the schema writes the message alone. Prose from one that keeps to it is no message."""
        if "{" not in text and not (self._writes_json or declines(text)):
            return {"message": text}
        if (fields := as_object(find_json(text))) is None:  # Broken JSON may hold its notes, and is never sent.
            raise _Unusable("its reply was not the JSON that was asked for.")
        self._writes_json = True
        return fields


def _move_of(fields: Json, is_first: bool) -> Move:
    status, message = chosen(fields.get("status", "continue")), clean(as_text(fields.get("message") or "")).strip()
    if status in ("satisfied", "gave_up") and not is_first:
        return Move(status)
    if not message:
        raise _Unusable("it left before its first message." if status != "continue" else "its message was empty.")
    return Move("continue", message)
