"""Opens held-out cases when a climb runs short of failures."""

from evalclimb.climb.history import Opened
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import BudgetSpent

from ..runtime.orchestration.step import step
from ..runtime.run import Ref
from .climb import OUT_OF_BUDGET, Climb, climb_by_id
from .verdict import with_noise


@step("open more cases")
def open_cases(run_id: str, before: Ref[ClimbState]) -> Ref[ClimbState]:
    """Move cases to a more exposed split, for this climb and all later ones, and run the best variant on them."""
    climb, state = climb_by_id(run_id), before.get()
    first = state.played
    try:
        while event := _next_event(climb, state):
            state = _opened(climb, state, event)
    except BudgetSpent:
        state = state.changed(stopped=OUT_OF_BUDGET)
    if said := climb.history.openings_in_words(first):
        climb.run.tell(said)
    return climb.hand_on(state if state.stopped else with_noise(climb, state))


def _next_event(climb: Climb, state: ClimbState) -> Opened | None:
    if event := climb.recorded(state):
        return event if isinstance(event, Opened) else None
    if not (opening := climb.opening(state)):
        return None
    names = [climb.run.eval.cases[number].id for number in opening.cases]
    climb.record(event := Opened(cases=names, was=opening.was, now=opening.now))
    return event


def _opened(climb: Climb, state: ClimbState, event: Opened) -> ClimbState:
    climb.keep_back(state.best)
    climb.source.label = "opened cases"
    after = state.after_step(climb.move(event)).changed(played=state.played + 1)
    climb.search_at(after)
    return after
