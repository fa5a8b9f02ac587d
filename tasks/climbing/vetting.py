"""The checks of a patch before any trial is paid for, and the flags that a reviewer should see."""

import json

from evalclimb.climb import patches
from evalclimb.climb.flags import flags
from evalclimb.climb.history import Proposed
from evalclimb.climb.pasting import PasteFinder, line_with, quoted
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Variant

from ..runtime.run import OpenRun
from .climb import Climb


def vet(climb: Climb, state: ClimbState, event: Proposed, variant: Variant) -> None:
    """Raises `Rejected` if the event's patch, which makes this variant of the best one, is not worth a trial."""
    executor = climb.run.executor
    parent = executor.variant(state.best)
    patches.check(parent, variant, climb.surfaces)
    if variant.id in (climb.run.subject.baseline.id, *(round.variant for round in state.rounds)):
        raise patches.Rejected("This very version has been measured already.")
    before, after = _texts(parent), _texts(variant)
    known = [*before.values(), *climb.references.values()]
    if paste := paste_finder(climb).find(known, after.values(), climb.shown(event)):
        line = line_with(paste.words, before, after)
        raise patches.Rejected(
            f"It pastes the {paste.part} of case {paste.case.id}, in line {line.number} of {line.file}. "
            f"State the rule in general terms.\n{quoted(line, paste.words)}"
        )
    executor.add_variant(variant)
    try:
        executor.app(variant.id)
        executor.prepare(variant.api.model)
    except BadInput as error:
        raise patches.Rejected(f"The app cannot start with it: {error}") from None


def flags_of(climb: Climb, event: Proposed, parent: Variant, variant: Variant) -> list[str]:
    """These rest on held-out cases too, so the proposer must never be told of them."""
    return flags(parent, variant, paste_finder(climb), climb.shown(event), climb.surfaces.tools_file)


def paste_finder(climb: Climb) -> PasteFinder:
    finder = climb.run.once(_new_finder)
    finder.use_splits(climb.splits)
    return finder


def _new_finder(run: OpenRun) -> PasteFinder:
    return PasteFinder(run.eval.cases, ())


def _texts(variant: Variant) -> dict[str, str]:
    """All that a patch can write text into."""
    return {**variant.files, "the setting `params`": json.dumps(variant.api.params, ensure_ascii=False)}
