"""What a proposer reads and what it returns. Only train cases are ever put in here."""

from typing import Any

from pydantic import BaseModel

from evalclimb.core.records import Input, Json, Status
from evalclimb.core.results import Decision
from evalclimb.core.settings.climb import Goal


class Attempt(BaseModel, frozen=True):
    """One trial of a train case."""

    output: str
    status: Status
    score: float | None
    reason: str
    """The grader's reason, or the error."""
    extracted: str | None = None
    tool_calls: list[Json] = []
    """Each has `name` and `input`, and `result` if it got one."""


class Example(BaseModel, frozen=True):
    """A train case, and what the current version of the app did with it."""

    id: str
    input: Input
    attachments: list[str] = []
    """The names of the files that came with the input."""
    expected: Any = None
    tags: list[str] = []
    why_hard: str | None = None
    diagnosis: str | None = None
    """Why it fails, if triage has looked at this version."""
    score: float
    attempts: list[Attempt]
    """The case's trials, worst first."""


class PastRound(BaseModel, frozen=True):
    number: int
    decision: Decision
    reason: str
    rationale: str
    diff: str
    fixed: list[str] = []
    """The ids of the train cases that did better with this patch than with the version before it."""
    broke: list[str] = []
    """The ids of those that did worse."""


class Evidence(BaseModel, frozen=True):
    """All that a proposer is told before it writes a round's patch."""

    round: int
    goal: Goal
    aim: str
    """What this round should try for."""
    focus: list[str] = []
    """The ids of the failures that this proposal is aimed at. Empty when the choice is the proposer's."""
    hint: str | None = None
    """What the user wants the proposer to know or to try."""
    audit: bool = False
    """The round is for taking waste out of the prompt, and not for mending failures."""
    files: dict[str, str]
    """The editable files as they stand."""
    settings: Json
    """The app's API settings as they stand."""
    editable_settings: list[str] = []
    context: dict[str, str] = {}
    """The app's other prompt files, to read and not to edit."""
    references: dict[str, str] = {}
    """The user's reference files, which the app never sees."""
    protected: list[str] = []
    """Passages that must stay word for word."""
    grader: str
    train_cases: int
    train_score: float
    noise: float
    """The smallest gain that the eval can detect."""
    failures: list[Example]
    passes: list[Example]
    rounds: list[PastRound]


class Proposal(BaseModel, frozen=True, extra="forbid"):
    """A patch to the app's files and API settings."""

    files: dict[str, str | None] = {}
    """The new text of each changed file; None deletes it."""
    settings: Json = {}
    """Changed API settings."""
    rationale: str = ""
