"""Turning a case's input into the system prompt and messages of a `model` app."""

import re
from collections.abc import Mapping
from typing import Any, cast

from evalclimb.core.messages.transcript import is_messages, user_turns
from evalclimb.core.records import Input, Json
from evalclimb.core.text import as_text
from evalclimb.providers.requests import without_thinking_blocks

PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d][\w .-]*?)\s*\}\}")


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names = frozenset(PLACEHOLDER.findall(text))

    def fill(self, values: Mapping[str, Any]) -> str:
        """In one pass, so that braces in a case's own text stay as they are."""
        if self.names.isdisjoint(values):
            return self.text
        return PLACEHOLDER.sub(lambda found: as_text(values[found[1]]) if found[1] in values else found[0], self.text)


class Prompt:
    def __init__(self, system: str, user: str | None) -> None:
        self.system = Template(system)
        self.user = None if user is None else Template(user)

    def values(self, given: Input) -> Json:
        """What the placeholders stand for."""
        if isinstance(given, dict):
            return {"input": given, **given}
        # With one text and one gap, whatever its name, there is only one thing to mean.
        names = self.user.names if self.user and len(self.user.names) == 1 else ()
        return dict.fromkeys(["input", *names], given)

    def turn_values(self, fields: Json, message: str) -> Json:
        """What the placeholders stand for when a simulated user sends this message."""
        open_names = self.user.names - fields.keys() if self.user else frozenset[str]()
        return dict.fromkeys(["input", *(open_names if len(open_names) == 1 else ())], message) | fields

    def conversation(self, given: Input) -> tuple[list[str], list[Json], list[str]]:
        """The case's own system messages, the messages to send first, and the user's later turns."""
        if isinstance(given, dict) and is_messages(given.get("messages")) and not self.user:
            given = given["messages"]
        if is_messages(given):
            turns = without_thinking_blocks(cast("list[Json]", given))
            system = [_text(turn["content"]) for turn in turns if turn["role"] == "system"]
            messages = [{"role": x["role"], "content": x["content"]} for x in turns if x["role"] != "system"]
            if self.user and messages and messages[-1]["role"] == "user" and isinstance(messages[-1]["content"], str):
                messages[-1]["content"] = self._user_text(messages[-1]["content"])
            return system, messages, []
        first, *later = user_turns(given) or [self._user_text(given)]
        return [], [{"role": "user", "content": first}], later

    def gap(self, given: Input) -> str | None:
        """A placeholder of the user prompt that this input cannot fill."""
        if not self.user or user_turns(given):
            return None
        return min(self.user.names - self.values("" if isinstance(given, list) else given).keys(), default=None)

    def _user_text(self, given: Input) -> str:
        if self.user:
            return self.user.fill(self.values(given))
        if isinstance(given, dict) and not self.system.names.isdisjoint(given):
            rest = {name: value for name, value in given.items() if name not in self.system.names} or given
            return as_text(next(iter(rest.values())) if len(rest) == 1 else rest)
        return as_text(given)


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
