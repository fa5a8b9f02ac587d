"""A review as it stands at one moment, in the pieces that a page draws and later draws again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from evalclimb.core.records import Json

from ..render import environment, write_page


class ReviewView(ABC):
    template: ClassVar[str]
    """The page, in `templates/pages/`. The file of that name in `templates/review/` has its row and its parts."""
    parts: ClassVar[Sequence[str]]
    """The macros that draw what a change can alter outside the rows. Each fills the element with its name as id."""

    def __init__(self, name: str, items: Sequence[object], labels: Sequence[str]) -> None:
        self.name, self.labels = name, labels
        self.items = items
        """One for each row. A row is drawn again only when its item is another object."""

    @abstractmethod
    def fields(self, at: int) -> dict[str, Json]:
        """The boxes of a row, each under the command that saves it."""

    def flags(self, at: int) -> list[str]:
        """The filters under which a row is shown."""
        return []

    def row(self, at: int) -> Json:
        flags = self.flags(at)
        html = self._macros["row"](self, at + 1, self.items[at], flags, True)
        return {"number": at + 1, "html": html, "flags": flags, "fields": self.fields(at)}

    def surroundings(self) -> Json:
        """All that the page's script needs beside the rows."""
        return {"parts": {name: self._macros[name](self, True) for name in self.parts}, "labels": self.labels}

    def live_page(self, state: Json) -> str:
        return environment().get_template(f"pages/{self.template}").render(view=self, live=True, state=state)

    def write_copy(self, path: Path) -> Path:
        """Write the page as a file with no script, for those who cannot reach the command."""
        return write_page(path, self.template, view=self, live=False)

    @cached_property
    def _macros(self) -> dict[str, Callable[..., Any]]:
        return vars(environment().get_template(f"review/{self.template}").module)
