"""What was proposed and found in a climb, which is all that a replay needs beside the stored trials."""

from collections import Counter
from collections.abc import Collection
from itertools import takewhile

from pydantic import BaseModel

from evalclimb.climb.moves import Phase, Tried
from evalclimb.climb.proposers.triage import Diagnosis
from evalclimb.core.evidence import PastRound, Proposal
from evalclimb.core.records import Split
from evalclimb.core.results import ClimbResult, Finding
from evalclimb.core.text import plural
from evalclimb.stats.tries import GateResult


class Proposed(BaseModel):
    phase: Phase
    parent: str
    proposal: Proposal | None = None
    failure: str | None = None
    shown: list[str] | None = None
    """The ids of the train cases whose text the proposer was given, which alone can be pasted. None stands for all."""
    aimed: bool = False
    """It was aimed at one group of the failures."""
    follows: bool = False
    """It was asked for together with the proposal before it."""


class Triaged(BaseModel):
    incumbent: str
    findings: list[Finding]
    audit: bool
    """It came before round one."""
    open: list[Diagnosis] = []
    """The fixes that were not approved."""

    @property
    def fixed(self) -> bool:
        return any(finding.approved for finding in self.findings)


class Opened(BaseModel):
    """Cases that moved to a more exposed split."""

    cases: list[str]
    was: Split
    now: Split


Event = Proposed | Triaged | Opened


class Ending(BaseModel):
    """What a finished climb leaves for one that continues it."""

    told: list[PastRound] = []
    tried: list[Tried] = []
    gates: list[GateResult] = []
    """What became of each patch that ran on a test case."""
    margin: float | None = None
    hold: list[str | None] = []
    most_held: int = 0
    """The most metrics that it held, or a climb that it continues."""


class Earlier(BaseModel):
    """The climb that this one continues."""

    result: ClimbResult
    ending: Ending
    shown: list[str]


class History(BaseModel):
    events: list[Event] = []
    ahead: list[Proposed] = []
    """Proposals that are paid for, and whose turn has not come."""
    earlier: Earlier | None = None
    ending: Ending | None = None

    def batch_at(self, position: int) -> list[Proposed]:
        """The proposals that were asked for together, if the event at this position is the first of them."""
        later = self.events[position + 1 :]
        rest = takewhile(lambda event: isinstance(event, Proposed) and event.follows, later)
        return [event for event in (*self.events[position : position + 1], *rest) if isinstance(event, Proposed)]

    def proposal_at(self, position: int) -> Proposed:
        event = self.events[position]
        assert isinstance(event, Proposed)
        return event

    def shown(self, train: Collection[str], until: Proposed | None = None) -> set[str]:
        """The cases that the proposer was shown: all of them, or those for this proposal and the ones before it."""
        events = [*takewhile(lambda event: event is not until, self.events), until]
        each = (train if event.shown is None else event.shown for event in events if isinstance(event, Proposed))
        return set(self.earlier.shown if self.earlier else ()).union(*each)

    def first_splits(self, splits: dict[str, Split]) -> dict[str, Split]:
        """The splits, by case id, as they were before this climb opened any case."""
        first = dict(splits)
        for event in (event for event in reversed(self.events) if isinstance(event, Opened)):
            first |= {name: event.was for name in event.cases if first.get(name) == event.now}
        return first

    def openings_in_words(self, since: int = 0) -> str:
        moves = Counter((e.was, e.now) for e in self.events[since:] if isinstance(e, Opened) for _ in e.cases)
        said = [f"{plural(count, f'{was} case')} to {now}" for (was, now), count in moves.items()]
        return f"The climb was short of failures, so it moved {' and '.join(said)}, for good." if said else ""

    @property
    def triages(self) -> list[Triaged]:
        return [event for event in self.events if isinstance(event, Triaged)]

    @property
    def failures_only(self) -> list[Proposed]:
        """The proposer's calls, if every one of them failed."""
        asked = [event for event in self.events if isinstance(event, Proposed) and event.phase in ("prompt", "audit")]
        return asked if all(event.failure for event in asked) else []

    @property
    def open_fixes(self) -> list[Diagnosis]:
        """For each case, the fix that the last triage to see it fail left unapproved."""
        latest: dict[str, Diagnosis | None] = {}
        for event in self.triages:
            latest |= dict.fromkeys(finding.case_id for finding in event.findings)
            latest |= {diagnosis.case_id: diagnosis for diagnosis in event.open}
        return list(filter(None, latest.values()))

    def regrades(self, position: int) -> bool:
        """Whether the eval was fixed after this event."""
        return any(isinstance(event, Triaged) and event.fixed for event in self.events[position + 1 :])
