"""The state of a climb between two rounds, and how each event changes it. Nothing here runs a trial."""

from typing import Any, Self

from pydantic import BaseModel

from evalclimb.climb.history import Proposed, Triaged
from evalclimb.climb.moves import Move, Tried
from evalclimb.core.evidence import PastRound
from evalclimb.core.results import Cause, Check, Finding, Level, Noise, Round
from evalclimb.core.text import plural

SearchStep = str | tuple[int, ...]
"""A variant that the search ran, or the numbers of the train cases that it set aside."""

_FAILED_PROPOSALS = 3
_NO_PROPOSAL = "The proposer had no further proposal."


class ClimbState(BaseModel, frozen=True):
    start: Level
    checks: tuple[Check, ...]
    noise: Noise
    best: str
    """The id of the variant that is ahead."""
    search_steps: tuple[SearchStep, ...]
    """The search is a pure function of these and of stored trials, so they stand for it. The first is the baseline."""
    played: int = 0
    """How many events of the climb's history have been applied."""
    rounds: tuple[Round, ...] = ()
    told: tuple[PastRound, ...] = ()
    """The rounds as the proposer may know them."""
    tried: tuple[Tried, ...] = ()
    failed_in_a_row: int = 0
    audit: tuple[Finding, ...] = ()
    aside: dict[str, Cause] = {}
    """Train failures that are not the app's fault. They stay in the score, and are kept from the proposer."""
    diagnoses: dict[str, str] = {}
    """What triage made of the best variant's own failures, for the proposer."""
    triaged: str | None = None
    """The variant that triage last looked at."""
    out_of_ideas: bool = False
    """The proposer has nothing more. The eval may be at fault, so triage looks once before the end."""
    no_more_proposals: str | None = None
    """Why the proposer is not asked again."""
    move: Move | None = None
    """What the next round tries, unless the history holds that round already."""
    triage_next: bool = False
    stopped: str | None = None
    """Why there is no further round."""

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def after_no_proposal(self, event: Proposed, can_triage: bool) -> Self:
        state = self.changed(tried=(*self.tried, Tried(event.phase, None, False, False)))
        if event.phase != "prompt":
            return state
        if can_triage and self.triaged != self.best:
            return state.changed(out_of_ideas=True)
        return state.changed(no_more_proposals=_NO_PROPOSAL)

    def after_round(self, event: Proposed, round: Round, tried: Tried) -> Self:
        failed = self.failed_in_a_row + 1 if event.failure else 0
        told = round.model_dump(include=set(PastRound.model_fields))
        state = self.changed(
            rounds=(*self.rounds, round),
            told=(*self.told, PastRound.model_validate(told)),
            tried=(*self.tried, tried),
            failed_in_a_row=failed,
        )
        if failed == _FAILED_PROPOSALS:
            return state.changed(no_more_proposals=f"{failed} proposals in a row failed. {event.failure}")
        if round.decision != "kept":
            return state
        aside = {case: cause for case, cause in self.aside.items() if cause != "variance"}
        return state.changed(best=round.variant, aside=aside, diagnoses={})

    def after_triage(self, event: Triaged, edits_code: bool, by_model: bool) -> Self:
        excused: dict[Cause, bool] = {
            "app": False,
            "ambiguous_case": True,
            # A fix to the grader may have mended cases other than the one that it was proposed for.
            "grader_error": not any(f.approved and f.cause == "grader_error" for f in event.findings),
            "harness_error": not edits_code,
            # One look at the baseline cannot tell chance from a weak prompt.
            "variance": not event.audit,
        }
        state = self.changed(
            aside={f.case_id: f.cause for f in event.findings if excused[f.cause] and not f.approved},
            diagnoses={f.case_id: f.reason for f in event.findings if f.cause in ("app", "harness_error")},
            no_more_proposals=_NO_PROPOSAL if self.out_of_ideas and not event.fixed else self.no_more_proposals,
            out_of_ideas=False,
            triaged=self.best,
        )
        if event.audit:
            return state.changed(audit=tuple(finding for finding in event.findings if finding.cause != "app"))
        own, fixed = sum(f.cause == "app" for f in event.findings), sum(f.approved for f in event.findings)
        lead = "The proposer had nothing more" if self.out_of_ideas else "Progress stalled"
        excuse = f"statuses and repeats excuse {len(event.findings) - own}"
        found = f"the app is at fault in {own}" if by_model else excuse
        reason = f"{lead}, so no edit. Of {plural(len(event.findings), 'train failure')}, {found}."
        reason += f" Fixes were approved for {plural(fixed, 'case')}, and every variant was graded again." * event.fixed
        round = Round(number=len(self.rounds) + 1, decision="triage", reason=reason, findings=event.findings)
        return state.changed(rounds=(*self.rounds, round))
