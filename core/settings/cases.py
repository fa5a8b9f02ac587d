"""The `cases` section."""

from typing import Any

from pydantic import model_validator

from .base import Section


class CaseSource(Section):
    """A file of cases, and which of its columns are which."""

    path: str
    input: str | list[str] | None = None
    """Several columns make an object."""
    expected: str | None = None
    id: str | None = None
    tags: str | None = None
    group: str | None = None
    sheet: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @property
    def columns(self) -> list[str]:
        inputs = self.input if isinstance(self.input, list) else [self.input]
        return [name for name in (*inputs, self.expected, self.id, self.tags, self.group) if name]
