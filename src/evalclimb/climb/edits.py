"""The verdict on an edit that was made by hand: which cases give it, and which try it is."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from evalclimb.climb.pasting import PasteFinder
from evalclimb.climb.search.design import Design, Rules
from evalclimb.core.records import Case, Split
from evalclimb.stats.tries import GateResult, Try, candidates

_FEWEST_ALONE = 10
"""So many unused cases give the verdict by themselves. The choice must go by sizes, and never by results."""


def edit_design(cases: Sequence[Case], splits: Sequence[Split], climbed: Collection[str], rules: Rules) -> Design:
    """A design that judges on every case that cannot have shaped the edit.

    Those are the sealed cases, and the test cases that no climb has used. `climbed` has the input keys of those used.
    They join the others only where those are too few, and the verdict must then pay for `climbs_choices`.
    """
    sides: list[Split] = [
        "sealed" if split == "test" and case.input_key not in climbed else split
        for case, split in zip(cases, splits, strict=True)
    ]
    if sides.count("sealed") >= _FEWEST_ALONE:
        sides = ["sealed" if side == "sealed" else "train" for side in sides]
    design = Design(cases, sides, rules)
    # The verdict leaves the must-pass cases of train to a climb's race, and here there was none.
    design.train = design.train[~design.must_pass[design.train]]
    return design


def climbs_choices(patches: Iterable[int]) -> float:
    """The divisor of a union bound over what an edit may have taken from climbs that ran so many patches on test cases.

    Half of the level is for an edit that took none of a climb's patches. The other half covers any one of them, kept
    or not, whatever the test cases said of those before it.
    """
    unknown: list[GateResult] = ["other"]
    return min(math.prod(2 * candidates([*unknown * (count - 1), "kept"]) for count in patches), 1e100)


def quoted_cases(
    cases: Sequence[Case],
    splits: Sequence[Split],
    texts: Mapping[str, tuple[str | None, str | None]],
    own: Collection[str],
) -> set[str]:
    """The ids of the held-out cases that an edit writes into a file. `texts` has each file before and after it.

    A file that has most of them is where the cases come from, unless it is surely one of the app's `own`.
    """
    finder, quoted = PasteFinder(cases, splits), set[str]()
    held_out = sum(split != "train" for split in splits)
    for name, versions in texts.items():
        old, new = ({x.case.id for x in finder.whole_cases(text or "") if x.split != "train"} for text in versions)
        if name in own or 2 * len(new) <= held_out:
            quoted |= new - old
    return quoted


class EarlierVerdict(Protocol):
    """A verdict on the same cases, by a climb or on an edit."""

    @property
    def branch(self) -> str | None: ...
    @property
    def baseline(self) -> str: ...
    @property
    def final(self) -> str: ...
    @property
    def merge(self) -> bool: ...


def try_on_branch(earlier: Sequence[EarlierVerdict], branch: str | None, baseline: str, final: str) -> Try:
    """The try that a verdict on this branch is, after these verdicts, oldest first.

    Other branches count only where they compared the same two variants. The count starts again once a verdict has
    said merge and the baseline is another than that verdict's. Tries on this very baseline always count.
    """
    own = [one for one in earlier if one.branch == branch or (one.baseline, one.final) == (baseline, final)]
    start = max((n for n, one in enumerate(own, 1) if one.merge and one.baseline != baseline), default=0)
    return Try(1 + sum(n > start or one.baseline == baseline for n, one in enumerate(own, 1)))
