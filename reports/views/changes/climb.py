"""A climb as one change, and the names of the variants that it tried."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from evalclimb.climb.patches import Rejected
from evalclimb.climb.rebasing import rebased
from evalclimb.core.records import Trial, Variant
from evalclimb.core.results import ClimbResult

from ..progress import diff_lines
from .differences import Difference, files_diff, settings_changes


class NetChange(NamedTuple):
    """From the baseline to the final version, over every kept round."""

    settings: list[Difference]
    diff: list[tuple[str, str]]
    rounds: list[int]


def net_change(result: ClimbResult, variants: Mapping[str, Variant]) -> NetChange:
    """Where the store lacks one of the two versions, the kept rounds' diffs follow each other."""
    kept = [one for one in result.rounds if one.decision == "kept"]
    old, new = variants.get(result.provenance.variant), variants.get(result.final_variant)
    diff = files_diff(old, new) if old and new else "".join(one.diff for one in kept)
    settings = settings_changes(old, new) if old and new else []
    return NetChange(settings, diff_lines(diff) if diff else [], [one.number for one in kept])


class Tried(NamedTuple):
    """The variants that a climb ran."""

    names: dict[str, str]
    """What to call each variant's search trials, in the order of the rounds."""
    earlier_races: dict[int, list[str]]
    """By a round's number, the names of its patch as it was raced before another patch was kept."""
    undecided: list[str]
    """The names of the patches that left a race when another was kept, or the budget ended, and were never decided."""


def tried(result: ClimbResult, trials: Sequence[Trial], variants: Mapping[str, Variant]) -> Tried:
    found = Tried({result.provenance.variant: "Baseline in the search"}, {}, [])
    known = {*result.versions, result.final_variant, *(one.variant for one in result.rounds)}
    unnamed = sorted({trial.variant for trial in trials} - known)
    bases = [variants[one] for one in result.versions[:1] if one in variants]
    for round in result.rounds:
        for variant in [one for one in unnamed if _became(variants.get(one), bases, round.variant)]:
            names = found.earlier_races.setdefault(round.number, [])
            names.append(f"Round {round.number}, earlier race" + f" {len(names) + 1}" * bool(names))
            found.names[variant] = names[-1]
            unnamed.remove(variant)
        if round.variant:
            found.names.setdefault(round.variant, f"Round {round.number}")
        if round.decision == "kept" and round.variant and round.variant in variants:
            bases.append(variants[round.variant])
    for number, variant in enumerate(unnamed, 1):
        found.names[variant] = f"Undecided patch {number}"
        found.undecided.append(found.names[variant])
    return found


def _became(variant: Variant | None, bases: Sequence[Variant], later: str | None) -> bool:
    """Whether the variant is a patch of one of `bases`, which gives `later` when it is made to the last of them."""
    for base in bases[:-1]:
        with suppress(Rejected):
            if variant and later and rebased(base, variant, bases[-1]).id == later:
                return True
    return False
