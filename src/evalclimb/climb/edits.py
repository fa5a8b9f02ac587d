"""The verdict on an edit that was made by hand: which cases give it, and which try it is."""

from collections.abc import Collection, Sequence
from typing import Protocol

from evalclimb.climb.search.design import Design, Rules
from evalclimb.core.records import Case, Split
from evalclimb.stats.tries import Try


def edit_design(cases: Sequence[Case], splits: Sequence[Split], climbed: Collection[str], rules: Rules) -> Design:
    """A design that judges on every case that cannot have shaped the edit.

    Those are the sealed cases, and the test cases that no climb has used. `climbed` has the input keys of those used.
    """
    sides: list[Split] = [
        "sealed" if split == "sealed" or (split == "test" and case.input_key not in climbed) else "train"
        for case, split in zip(cases, splits, strict=True)
    ]
    design = Design(cases, sides, rules)
    # The verdict leaves the must-pass cases of train to a climb's race, and here there was none.
    design.train = design.train[~design.must_pass[design.train]]
    return design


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
