"""The `cases` section."""

from typing import Any

from pydantic import model_validator

from .base import Section


class CaseSource(Section):
    """A file of cases, and which of its columns are which."""

    path: str
    input: str | list[str] | None = None
    expected: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data
