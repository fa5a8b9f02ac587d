"""What a proposer reads and what it returns. Only train cases are ever put in here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from evalclimb.core.records import Ending, Input, Json, Status
from evalclimb.core.results import Decision, MetricRole
from evalclimb.core.settings.climb import Goal


class MetricGrade(BaseModel, frozen=True):
    score: float
    reason: str = ""


class MetricLevel(BaseModel, frozen=True):
    """One metric's part in the climb, and where it stands on the train cases."""

    role: MetricRole
    train_score: float | None
    """None when it applies to no train case."""
    baseline_train_score: float | None = None
    """For a held metric: where it stood before any patch, which is what the margin counts from."""


class Attempt(BaseModel, frozen=True):
    """One trial of a train case."""

    output: str
    status: Status
    score: float | None
    """The climb's target, or the score where that does not apply to the case."""
    reason: str
    """The grader's reason, or the error."""
    extracted: str | None = None
    tool_calls: list[Json] = []
    """Each has `name` and `input`, and `result` if it got one."""
    conversation: list[Json] = Field(default=[], exclude_if=lambda messages: not messages)
    """What a simulated user and the app said, as `role` and `content`. `output` is then the app's last reply."""
    ended: Ending | None = Field(default=None, exclude_if=lambda ended: ended is None)
    metrics: dict[str, MetricGrade] = Field(default={}, exclude_if=lambda metrics: not metrics)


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


class LibraryEntry(NamedTuple):
    summary: str
    """One line on what the file holds."""
    case_id: str | None = None
    """The train case whose text it has."""
    name: str | None = None
    """What the evidence calls it: the case's id, or the file's path from the eval's folder."""


class Library(Mapping[str, str]):
    """All that a proposer may look up, as text by path: train transcripts, past patches, references, the app's files.

    Its paths are fixed when it is made, and none is looked for on disk. A text is loaded when it is read.
    """

    def __init__(
        self,
        entries: Mapping[str, LibraryEntry] | None = None,
        load: Callable[[Sequence[str]], Iterable[tuple[str, str]]] = lambda _: (),
    ) -> None:
        """`load` gives each path with its text, and may be called from any thread."""
        self.entries, self._load = dict(entries or {}), load
        self.shown: set[str] = set()
        """The ids of the cases whose text has been handed out."""

    def read(self, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each path with its text. For many files it is much faster than one at a time."""
        for path, text in self.scan(paths):
            self.note_shown(path)
            yield path, text

    def scan(self, paths: Iterable[str]) -> Iterable[tuple[str, str]]:
        """`read`, for a caller that hands on only some of the texts, and calls `note_shown` for those."""
        return self._load([path for path in paths if path in self.entries])

    def note_shown(self, path: str) -> None:
        if (case_id := self.entries[path].case_id) is not None:
            self.shown.add(case_id)

    def __getitem__(self, path: str) -> str:
        return dict(self.read([path]))[path]

    def __contains__(self, path: object) -> bool:
        return path in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of the evidence shares its library, which must know all that was read."""
        return self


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
    """The mean of the target."""
    metrics: dict[str, MetricLevel] = Field(default={}, exclude_if=lambda metrics: not metrics)
    """Every metric that train cases have, and `(the score)` if that is the target or held. Empty with no metrics."""
    margin: float | None = Field(default=None, exclude_if=lambda margin: margin is None)
    """The most that a held metric may fall. None when none is held."""
    noise: float
    """The smallest gain that the eval can detect."""
    failures: list[Example]
    passes: list[Example]
    rounds: list[PastRound]
    library: SkipJsonSchema[InstanceOf[Library]] = Field(default_factory=Library, exclude=True, repr=False)


class Proposal(BaseModel, frozen=True, extra="forbid"):
    """A patch to the app's files and API settings."""

    files: dict[str, str | None] = {}
    """The new text of each changed file; None deletes it."""
    settings: Json = {}
    """Changed API settings."""
    rationale: str = ""
