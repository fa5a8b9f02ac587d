"""Cases that a simulated user plays: their scenario, and the conversations that come of them."""

from typing import Any

from evalclimb.core.records import Conversation, Ending, Input, Json

SCENARIO = "scenario"
ENDINGS: dict[Ending, str] = {
    "satisfied": "the user was satisfied",
    "gave_up": "the user gave up",
    "max_turns": "the user had no turns left",
    "app_refused": "the app's model refused",
    "app_failed": "the app failed",
    "provider_failed": "the app's provider failed",
    "user_failed": "the simulated user failed",
}
"""Each way in which a conversation ends, as a clause."""


def scenario_of(given: Input) -> Any:
    """The input's scenario, or None if it has none. It is played only in an eval that has a simulated user."""
    return given.get(SCENARIO) if isinstance(given, dict) else None


def app_fields(given: Input) -> Json:
    """The input's other fields, which are all that the app is told of a case that is played."""
    return {name: value for name, value in given.items() if name != SCENARIO} if isinstance(given, dict) else {}


def as_messages(conversation: Conversation) -> list[Json]:
    """The conversation as the Messages API would have it, with each turn's tool calls before its reply."""
    return [
        {
            "role": one["role"],
            "content": [*({"type": "tool_use", **call} for call in one.get("tool_calls", ())), one["content"]],
        }
        for one in conversation.messages
    ]
