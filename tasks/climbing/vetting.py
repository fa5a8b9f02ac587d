"""The checks of a patch before any trial is paid for, and the flags that a reviewer should see."""

from evalclimb.climb import patches
from evalclimb.climb.flags import flags
from evalclimb.climb.history import Proposed
from evalclimb.climb.pasting import PasteFinder
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Variant

from .climb import Climb


def vet(climb: Climb, state: ClimbState, event: Proposed, variant: Variant) -> None:
    """Raises `Rejected` if the event's patch, which makes this variant of the best one, is not worth a trial."""
    executor = climb.run.executor
    parent = executor.variant(state.best)
    patches.check(parent, variant, climb.surfaces)
    if variant.id in state.search_steps:
        raise patches.Rejected("This very version has been measured already.")
    known = [*parent.files.values(), *climb.references.values()]
    added = [*variant.files.values(), variant.api.model_dump_json(include={"params"})]
    if paste := _finder(climb, event).find(known, added):
        raise patches.Rejected(f"It pastes the {paste.part} of case {paste.case.id}.")
    executor.add_variant(variant)
    try:
        executor.app(variant.id)
        executor.prepare(variant.api.model)
    except BadInput as error:
        raise patches.Rejected(f"The app cannot start with it: {error}") from None


def flags_of(climb: Climb, event: Proposed, parent: Variant, variant: Variant) -> list[str]:
    """These rest on held-out cases too, so the proposer must never be told of them."""
    return flags(parent, variant, climb.run.eval.cases, _finder(climb, event), climb.surfaces.tools_file)


def _finder(climb: Climb, event: Proposed) -> PasteFinder:
    shown = _shown_by(climb, event)
    cases = [case for case in climb.run.eval.cases if case.id in shown]
    return PasteFinder(cases, ["train"] * len(cases))


def _shown_by(climb: Climb, event: Proposed) -> set[str]:
    """The cases shown for this proposal or an earlier one. Later ones do not count, so a replay decides the same."""
    shown = set(event.shown)
    for earlier in climb.history.events:
        if earlier is event:
            break
        shown.update(earlier.shown if isinstance(earlier, Proposed) else ())
    return shown
