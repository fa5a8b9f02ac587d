"""The small records that the store keeps beside its tables. Each has a name, a type and a lock."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from evalclimb.core.notices import notice
from evalclimb.core.records import Json, Split
from evalclimb.core.results import Check
from evalclimb.stats.tries import Try

from .sharing.facts import FactLog

if TYPE_CHECKING:  # These are slow to import, and a baseline needs none of them.
    from evalclimb.climb.history import History
    from evalclimb.datasets.progress import InterviewProgress, SamplingProgress

T = TypeVar("T")

Changes = dict[str, tuple[str | None, str | None]]
"""Each file's text before and after a patch. None means that there is no file."""


class AcceptedLevel(BaseModel, frozen=True):
    """The runs whose scores `--no-regression` holds a run against."""

    runs: list[str]
    """Each case has its score from the first of these that has one. The others add cases that the first lacks."""
    last: str
    """The last run on the default branch that held the level."""
    accepted: str | None = None
    """The last run that was given `--accept`."""


class LevelMove(BaseModel, frozen=True):
    """What one run made of the accepted level."""

    name: str
    level: AcceptedLevel
    base: str | None = None
    """The first run of the level that it was held against."""
    accept: bool = False
    shared: bool = False
    """Whether the eval had a remote then. An `--accept` from before that does not overrule the remote's level."""
    metrics: "list[LevelMove]" = []
    """What the run made of each metric's level. The `name` of such a move is the metric's."""


class Use(BaseModel, frozen=True):
    """What one climb or `verdict` did with the held-out cases."""

    run_id: str
    cases: str
    """The fingerprint of all of its cases."""
    baseline: str
    final: str
    gated: int
    """How many patches ran on test cases."""
    candidates: float
    tested: bool
    """Whether the verdict ran any case, which it does when a patch was kept."""
    opened: bool
    """Whether those included sealed cases."""
    merge: bool = False
    attempt: Try | None = None
    """None in the records of format 1, which did not number its tries."""
    branch: str | None = None
    by_hand: bool = False
    """It judged the working tree against a git ref, and counts as a try on its own branch alone."""


class Note(Generic[T]):
    def __init__(self, notes: "Notes", name: str, kind: Any, default: T) -> None:
        self._notes, self._name, self._kind, self._default = notes, name, kind, default

    def read(self) -> T:
        saved = self._notes.read(self._name)
        return self._default if saved is None else TypeAdapter(self._kind).validate_python(saved)

    def write(self, value: T) -> None:
        self._notes.write(self._name, to_jsonable_python(value))

    def lock(self) -> AbstractContextManager[bool]:
        """Hold this from reading the note until it is written again, if other processes may do the same."""
        return self._notes.lock(self._name)


class Facts(Generic[T]):
    """A list that only grows, and has the same order on every machine that shares the store's remote."""

    def __init__(self, log: FactLog, topic: str, kind: Any) -> None:
        self._log, self._topic, self._kind = log, topic, kind

    def read(self) -> list[T]:
        adapter, found = TypeAdapter[T](self._kind), list[T]()
        for value in self._log.values(self._topic):
            try:
                found.append(adapter.validate_python(value))
            except ValidationError:
                notice(f"A shared `{self._topic}` record cannot be read, and is left out. Upgrade evalclimb.")
        return found

    def add(self, value: T, run_id: str = "") -> None:
        self._log.add(self._topic, to_jsonable_python(value), run_id)


@dataclass(frozen=True)
class Notes:
    read: Callable[[str], Any]
    write: Callable[[str, object], None]
    lock: Callable[[str], AbstractContextManager[bool]]
    log: FactLog

    def history(self, run_id: str) -> "Note[History]":
        from evalclimb.climb.history import History

        return Note(self, f"{run_id}-history", History, History())

    def splits(self, run_id: str) -> Note[dict[str, Split]]:
        """Each case's split in a climb, by the case's id."""
        return Note(self, f"{run_id}-sides", dict[str, Split], {})

    def uses(self) -> Facts[Use]:
        """Each verdict as it began, was numbered and ended. `load_uses` folds them."""
        return Facts(self.log, "use", Use)

    def applied(self, run_id: str) -> Note[Changes | None]:
        """What a climb has written into the user's files, until it is undone."""
        return Note(self, f"{run_id}-applied", Changes, None)

    def applied_order(self) -> Note[list[str]]:
        """The runs whose patches were applied, the latest last."""
        return Note(self, "applied-order", list[str], [])

    def fetched_runs(self) -> Note[list[str]]:
        """The runs that other machines made."""
        return Note(self, "fetched-runs", list[str], [])

    def before_climb(self, inputs: str) -> Note[tuple[Json, str] | None]:
        """For the inputs that a pipeline's climb left behind: the inputs that it began with, and the climb's id."""
        return Note(self, f"pipeline-before-{inputs}", tuple[Json, str], None)

    def level_moves(self) -> Facts[LevelMove]:
        """`load_levels` folds them."""
        return Facts(self.log, "level", LevelMove)

    def missed_sync(self, run_id: str) -> Note[str]:
        """Why a run could not sync with the remote before it had its result. It is empty if it could."""
        return Note(self, f"{run_id}-missed-sync", str, "")

    def gate(self, run_id: str) -> Note[Check | None]:
        """How a finished baseline or nightly run stood against the accepted level."""
        return Note(self, f"{run_id}-gate", Check, None)

    def metric_gates(self, run_id: str) -> Note[dict[str, Check]]:
        """As `gate`, for each metric."""
        return Note(self, f"{run_id}-metric-gates", dict[str, Check], {})

    def regressed(self, run_id: str) -> Note[object]:
        """Set by format 1 for a run that failed its gate."""
        return Note(self, f"{run_id}-regressed", Any, None)

    def rescored(self, run_id: str, grader: str) -> Note[dict[str, float] | None]:
        """The scores and metrics that a later code grader gives a run's trials."""
        return Note(self, f"{run_id}-rescored-{grader}", dict[str, float], None)

    def request_changes(self, variant: str) -> Note[list[str]]:
        """What was done to a variant's requests, so that every run that uses its trials can say so."""
        return Note(self, f"{variant}-requests", list[str], [])

    def batches(self, run_id: str) -> Note[list[Any]]:
        """The Message Batches that a run has sent."""
        return Note(self, f"{run_id}-batches", list[Any], [])

    def interview(self, eval_stem: str) -> "Note[InterviewProgress]":
        from evalclimb.datasets.progress import InterviewProgress

        return Note(self, f"build-{eval_stem}", InterviewProgress, InterviewProgress())

    def sampling(self, eval_stem: str) -> "Note[SamplingProgress]":
        from evalclimb.datasets.progress import SamplingProgress

        return Note(self, f"sampled-{eval_stem}", SamplingProgress, SamplingProgress())

    def alerts(self, eval_stem: str) -> Note[tuple[str | None, list[str]]]:
        """The eval's name and its `nightly.notify`, for alerts about settings that can no longer be read."""
        return Note(self, f"alerts-{eval_stem}", tuple[str | None, list[str]], (None, []))

    def night_due(self, eval_file: str) -> Note[str]:
        """When the next night is scheduled, in ISO 8601. It is empty when none is."""
        return Note(self, f"night-due-{eval_file}", str, "")

    def demo(self) -> Note[str]:
        """The id of the last climb that the demo ran."""
        return Note(self, "demo", str, "")
