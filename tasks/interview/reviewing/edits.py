"""What the page sends, and the terminal's command that it stands for."""

import json
from typing import Literal

from pydantic import BaseModel, Field

from evalclimb.core.errors import BadInput
from evalclimb.datasets.review_commands import Command, Word, json_word


class Box(BaseModel, frozen=True):
    """The content of one box. JSON travels as it was typed, since a browser would round its long numbers."""

    kind: Literal["text", "json"]
    text: str
    name: str = ""
    """The role or the field, for a box that is part of an input."""

    def as_json(self) -> str:
        if self.kind == "text":
            return json.dumps(self.text)
        try:
            return json_word(self.text)
        except BadInput as error:
            raise BadInput(f"{self.name}: {error}") if self.name else error from None


class Parts(BaseModel, frozen=True):
    """An input that has a box for each of its messages or fields."""

    shape: Literal["turns", "fields"]
    parts: list[Box]

    def as_json(self) -> str:
        pairs = [(json.dumps(one.name), one.as_json()) for one in self.parts]
        if self.shape == "fields":
            return "{" + ",".join(f"{name}:{value}" for name, value in pairs) + "}"
        return "[" + ",".join(f'{{"role":{role},"content":{content}}}' for role, content in pairs) + "]"


class Edit(BaseModel, frozen=True):
    verb: str = Field(pattern=r"^[a-z]{1,20}$")
    number: int | None = None
    """The row, or the claim, that it is about."""
    values: list[Parts | Box] = []
    author: str = Field(min_length=1, max_length=64)
    """Tells one tab's changes from another's."""
    since: int = Field(ge=0)
    """The version that the page showed when the user began the change."""

    def command(self) -> Command:
        bare = [self.verb, *([] if self.number is None else [str(self.number)])]
        return [*(Word(one, "bare", f" {one}") for one in bare), *(json_word(one.as_json()) for one in self.values)]
