"""One trial's conversation: the simulated user and the app take turns until one of them ends it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol

from evalclimb.apps.conversation.replies import visible_text
from evalclimb.apps.conversation.user import FAILED, SimulatedUser, UserFailed
from evalclimb.apps.isolation.crowding import Pause
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Conversation, Ending, Input, Json, served_by

Turn = Callable[[list[Json]], Awaitable[Answer]]
"""The app's part: it gets the messages so far, and its answer has the tool calls of that turn alone."""


def program_input(fields: Input, messages: list[Json]) -> Input:
    """What the user's own code is given in a turn: the messages, with the case's other fields if it has any."""
    return {**fields, "messages": messages} if isinstance(fields, dict) and fields else messages


class Dialogue:
    def __init__(self, user: SimulatedUser, off_the_clock: Pause) -> None:
        """`off_the_clock` stops the app's clock, which must not run while the user thinks."""
        self.user, self._off_the_clock = user, off_the_clock
        self._messages: list[Json] = []
        self._ended: Ending | None = None

    async def run(self, turn: Turn) -> Answer:
        """Hold the conversation from its start. Returns the app's last answer, with all its tool calls and files."""
        self._messages, self._ended = [], None
        answer = Answer("")
        for _ in range(self.user.max_turns):
            try:
                with self._off_the_clock():
                    move = await self.user.move(self._said())
            except UserFailed as failure:
                self._ended = "user_failed"
                return replace(answer, status="error", error=f"{FAILED}: {failure}", fault="provider")
            if move.status != "continue":
                self._ended = move.status
                return answer
            self._messages.append({"role": "user", "content": move.message})
            last = await turn(self._said())
            reply: Json = {"role": "assistant", "content": visible_text(last.output)}
            self._messages.append(reply | ({"tool_calls": list(last.tool_calls)} if last.tool_calls else {}))
            tool_calls, files = (*answer.tool_calls, *last.tool_calls), {**answer.files, **last.files}
            answer = replace(last, tool_calls=tool_calls, files=files)
            if answer.status != "ok":
                return answer
        self._ended = "max_turns"
        return answer

    def record(self, answer: Answer) -> Conversation:
        """The conversation as far as it got, in a trial that came to this answer."""
        ended = self._ended
        if ended != "user_failed" and (answer.status != "ok" or not ended):
            failed: Ending = "provider_failed" if answer.fault == "provider" else "app_failed"
            ended = "app_refused" if answer.status == "refused" else failed
        costs = [call.cost_usd for call in self.user.calls]
        usd = None if None in costs else sum(filter(None, costs), 0.0)
        return Conversation(tuple(self._messages), ended, usd, served_by(self.user.calls))

    def _said(self) -> list[Json]:
        """What both sides have seen, as a copy that either may change."""
        return [{"role": one["role"], "content": one["content"]} for one in self._messages]


class Conversing(Protocol):
    """An app that can talk to a simulated user, as every built-in kind but a recording can."""

    async def converse(self, given: AppInput, model: Model, dialogue: Dialogue) -> Answer:
        """Run `dialogue` on a state that is new, and lasts until it ends. `given.input` has no scenario."""
        ...
