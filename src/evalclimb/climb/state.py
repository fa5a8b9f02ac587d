"""The state of a climb between two rounds, and how each event changes it. Nothing here runs a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel

from evalclimb.climb.history import Earlier, Proposed, Triaged
from evalclimb.climb.moves import Move, Tried
from evalclimb.climb.search.opening import Opening
from evalclimb.core.evidence import PastRound
from evalclimb.core.results import Cause, Check, Finding, Level, Noise, Round
from evalclimb.core.text import plural


@dataclass(frozen=True)
class Raced:
    variants: tuple[str, ...]


@dataclass(frozen=True)
class SetAside:
    cases: tuple[int, ...]


SearchStep = Raced | SetAside | Opening

_FAILED_PROPOSALS = 3
_NO_PROPOSAL = "The proposer had no further proposal."


class ClimbState(BaseModel, frozen=True):
    start: Level
    checks: tuple[Check, ...]
    noise: Noise
    best: str
    """The id of the variant that is ahead."""
    search_steps: tuple[SearchStep, ...] = ()
    """The search is a pure function of these and of stored trials, so they stand for it."""
    played: int = 0
    """How many events of the climb's history have been applied."""
    waiting: tuple[int, ...] = ()
    """The places in the history of the proposals that have no round yet."""
    distinct: int | None = None
    """How many different patches there were, when some that were asked for together came out the same."""
    earlier_patches: int = 0
    """How many of the rounds are patches of the climb that this one continues."""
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
    next: Literal["round", "triage", "opening"] = "round"
    stopped: str | None = None
    """Why there is no further round."""

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    @property
    def before_round_one(self) -> bool:
        return self.triaged is None and len(self.told) == self.earlier_patches and not self.waiting

    def continuing(self, earlier: Earlier) -> Self:
        """Where the climb left no record of what its proposer was told, a rejected patch may quote a held-out case."""
        rounds, tried = earlier.result.rounds, tuple(earlier.ending.tried)
        told = tuple(earlier.ending.told) or tuple(_as_told(round) for round in rounds if round.variant)
        return self.changed(rounds=tuple(rounds), told=told, earlier_patches=len(told), tried=tried)

    def after_step(self, step: SearchStep) -> Self:
        return self.changed(search_steps=(*self.search_steps, step))

    def after_proposals(self, batch: Sequence[Proposed], can_triage: bool) -> Self:
        """The state with these proposals waiting. The proposer is only given up when none of them is a patch."""
        changes = [event.proposal and (event.proposal.files, event.proposal.settings) for event in batch]
        new = [n for n, change in enumerate(changes) if change and change not in changes[:n]]
        waiting = tuple(self.played + n for n, event in enumerate(batch) if n in new or event.failure)
        state, phase = self.changed(played=self.played + len(batch), waiting=waiting), batch[0].phase
        if new:
            repeated = len(new) < sum(map(bool, changes))
            return state.changed(failed_in_a_row=0, distinct=len(new) if repeated else self.distinct)
        if failures := [event.failure for event in batch if event.failure]:
            failed = self.failed_in_a_row + len(failures)
            given_up = f"{failed} proposals in a row failed. {failures[-1]}" if failed >= _FAILED_PROPOSALS else None
            return state.changed(failed_in_a_row=failed, no_more_proposals=given_up or self.no_more_proposals)
        state = state.changed(tried=(*self.tried, Tried(phase, None, False, False)))
        if phase != "prompt":
            return state
        if can_triage and self.triaged != self.best:
            return state.changed(out_of_ideas=True)
        return state.changed(no_more_proposals=_NO_PROPOSAL)

    def after_round(self, position: int, round: Round, tried: Tried, fixed: list[str], broke: list[str]) -> Self:
        """The state once the proposal at this place in the history has its round."""
        state = self.changed(
            waiting=tuple(other for other in self.waiting if other != position),
            rounds=(*self.rounds, round),
            told=(*self.told, _as_told(round).model_copy(update={"fixed": fixed, "broke": broke})),
            tried=(*self.tried, tried),
        )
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


def _as_told(round: Round) -> PastRound:
    return PastRound.model_validate(round.model_dump(include=set(PastRound.model_fields)))
