"""What was proposed and found in a climb, which is all that a replay needs beside the stored trials."""

from pydantic import BaseModel

from evalclimb.climb.moves import Phase
from evalclimb.climb.proposers.triage import Diagnosis
from evalclimb.core.evidence import Proposal
from evalclimb.core.results import Finding


class Proposed(BaseModel):
    phase: Phase
    parent: str
    proposal: Proposal | None = None
    failure: str | None = None
    shown: list[str] = []
    """The ids of the train cases whose text the proposer was given. Only those can be pasted."""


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


class History(BaseModel):
    events: list[Proposed | Triaged] = []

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
