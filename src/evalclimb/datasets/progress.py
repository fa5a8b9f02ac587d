"""How far `build-eval` and the pipeline's sampling have come. It is saved, so that the same command carries on."""

from pydantic import BaseModel

from evalclimb.core.records import Json
from evalclimb.core.settings.cases import SampleSettings
from evalclimb.datasets.draft import Draft


class InterviewProgress(BaseModel):
    answers: dict[str, str] = {}
    sample: SampleSettings | None = None
    stamp: str = ""
    """The fingerprint of the sources when they were last read."""
    private: str = ""
    """Why the sources' text may not be meant for git. Empty if git commits all of them."""
    sampled: Draft = Draft(candidates=[])
    offered: Draft = Draft(candidates=[])
    """The sample as it was first shown."""
    draft: Draft = Draft(candidates=[])
    approved: str = ""
    """The content of the draft that the user approved."""
    synthesized: int = 0
    app: Json = {}
    editable: list[str] = []
    grader: Json = {}
    proposer: str = ""
    """The proposer's model, where the default would be at the Claude API and there is no key for that."""
    chosen: str = ""
    """What the grader was chosen for, so that other cases or answers bring the question back."""
    grader_flags: str = ""
    """A fingerprint of the flags that chose the grader, so that giving them again does not undo later changes to it."""
    files: dict[str, str] = {}
    """The name that each of our files was given."""
    finished: bool = False


class SamplingProgress(BaseModel):
    stamp: str = ""
    decided: list[str] = []
    """Inputs that the user has taken or turned down. They are not offered again."""
    waiting: Draft = Draft(candidates=[])
    revised: Draft | None = None
    """The waiting cases with the user's changes, if they made any and did not approve them yet."""
    unfinished: bool = False
    """The user was changing them when the command ended, so the next run at a terminal opens the review again."""

    @property
    def draft(self) -> Draft:
        return self.revised or self.waiting
