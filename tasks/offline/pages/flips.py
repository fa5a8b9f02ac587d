"""Reads the inputs and answers of the flipped cases that a trend page lists."""

from collections import defaultdict
from collections.abc import Sequence

from ....reports.views.changes.flips import FlipTexts, Wanted, earlier_run
from ....storage.runs import some_cases
from ....storage.store import Store
from ....storage.trials import worst_and_best


def flip_texts(store: Store, wanted: Sequence[Wanted]) -> FlipTexts:
    by_version, trials = defaultdict[str, set[str]](set), set[tuple[str, str]]()
    for night, flip in wanted:
        by_version[night.provenance.cases].add(flip.case_id)
        trials |= {(run_id, flip.case_id) for run_id in (night.run_id, earlier_run(night)) if run_id}
    cases = {(version, one.id): one for version, ids in by_version.items() for one in some_cases(store, version, ids)}
    return FlipTexts(cases, worst_and_best(store, trials))
