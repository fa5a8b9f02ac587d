"""Asks the proposer, several times at once if need be, while the climb goes on with its trials."""

import asyncio
from functools import partial

from evalclimb.climb.history import Proposed
from evalclimb.climb.moves import Move
from evalclimb.climb.proposers import aimed, build_proposer, shown_to
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import CallFailed, ProposalFailed
from evalclimb.core.evidence import Evidence
from evalclimb.core.protocols import Proposer

from .climb import Climb
from .evidence import gather_evidence


def next_batch(climb: Climb, state: ClimbState) -> list[Proposed]:
    """The proposals for the state's move, now in the history. It is empty when there is no failure to show."""

    def get() -> None:
        climb.await_proposals(asked_ahead=True)
        if not climb.history.ahead and state.move:
            _ask(climb, state, state.move, max(_count(climb, state), 1))
            climb.await_proposals()

    climb.run.context.afford(get)
    return climb.take_ahead()


def ask_ahead(climb: Climb, state: ClimbState) -> None:
    """Have the next proposals written while the waiting ones race, once most patches are being reverted."""
    if not state.waiting or _at_once(climb, state) == 1 or climb.has_proposals_ahead or climb.recorded(state):
        return
    if (move := climb.next_move(state)) and (count := _count(climb, state)):
        _ask(climb, state, move, count)


def _at_once(climb: Climb, state: ClimbState) -> int:
    """A proposer that gave the same patch for different aims is asked for fewer."""
    return min(climb.search_at(state).at_once, state.distinct or climb.settings.most_at_once)


def _count(climb: Climb, state: ClimbState) -> int:
    """How many proposals to ask for: no more than the rounds and the money that are left can race."""
    count = min(_at_once(climb, state), climb.rounds_left(state))
    if (budget := climb.run.context.budget) and count > 1 and (spent := climb.run.context.spent()) > 0:
        each = spent / max(len(state.told) - state.earlier_patches, 1)
        count = min(count, int(budget.left() / each) - len(state.waiting))
    return max(count, 0)


def _ask(climb: Climb, state: ClimbState, move: Move, count: int) -> None:
    if move.proposal:
        climb.add_ahead(Proposed(phase=move.phase, parent=state.best, proposal=move.proposal, shown=[]))
        return
    evidence, proposer = gather_evidence(climb, state.changed(move=move)), build_proposer(climb.run.eval)
    if move.phase == "prompt" and not evidence.failures:
        return
    in_parallel = _at_once(climb, state) > 1
    earlier = [event for event in climb.history.events if isinstance(event, Proposed) and event.parent == state.best]
    first = evidence.round + len(state.waiting)
    for number, brief in enumerate(aimed(evidence, count, sum(event.aimed for event in earlier) * in_parallel), first):
        event = Proposed(phase=move.phase, parent=state.best, aimed=bool(brief.focus))
        work = partial(_propose, climb, proposer, brief.model_copy(update={"round": number}), event)
        climb.proposing.append(climb.run.context.start(work))


async def _propose(climb: Climb, proposer: Proposer, evidence: Evidence, event: Proposed) -> None:
    """The proposal is saved as soon as it is made, so that a killed run does not pay for it again."""
    run, label = climb.run, f"round {evidence.round}"
    try:
        event.proposal = await run.context.consulting(run.id, "proposer", label, partial(proposer.propose, evidence))
    except (ProposalFailed, CallFailed) as error:
        event.failure = f"The proposal failed. {error}"
    event.shown = shown_to(proposer, evidence)
    await asyncio.to_thread(climb.add_ahead, event)
