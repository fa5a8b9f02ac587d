"""What a review has to offer, so that a flag, the prompt and the page can all drive it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from evalclimb.datasets.review_commands import Command

from ....reports.html.review.view import ReviewView

Sender = Literal["flag", "prompt", "page"]


class Review(ABC):
    copy: Path
    """Where the page's read-only copy goes."""

    @abstractmethod
    def view(self) -> ReviewView: ...

    @abstractmethod
    def obey(self, given: Sequence[Command], sender: Sender) -> str | None:
        """Carry out the commands and save what they changed. If they fail, nothing changes.

        When they end the review, returns a sentence that says how. It quotes no case.
        """

    def runs_steps(self, verbs: Sequence[str]) -> bool:
        """Whether such commands may run the app or the grader, which only the flow's own thread does."""
        return False

    def write_copy(self) -> None:
        self.view().write_copy(self.copy)
