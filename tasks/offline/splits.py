"""Each case's split, as the store remembers it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from evalclimb.climb.split import TooFewCases, assign
from evalclimb.core.eval import Eval
from evalclimb.core.records import Case, Split
from evalclimb.core.text import plural

from ...storage.runs import load_splits, more_exposed, save_reads, save_splits
from ...storage.store import Store


def deal(store: Store, eval: Eval) -> dict[str, Split]:
    """The split of each case, by its id. New cases are dealt now, and a case moves only to a more exposed split."""
    if store.has_remote and {case.input_key for case in eval.cases} - load_splits(store).keys():
        store.share()  # Another machine may have dealt them.
    with store.lock("splits"):
        while True:
            splits = assign(eval.cases, load_splits(store), eval.settings.seed)
            # Saving syncs, which may bring what another machine dealt at the same moment.
            saved = save_splits(store, {case.input_key: one for case, one in zip(eval.cases, splits, strict=True)})
            if not (saved and store.has_remote):
                return {case.id: one for case, one in zip(eval.cases, splits, strict=True)}


def splits_for_reading(store: Store, eval: Eval) -> dict[str, Split]:
    """Every known split, by `Case.input_key`. New cases are dealt first, unless the eval is too small to split."""
    known = load_splits(store)
    pins: dict[str, Split] = {case.input_key: case.split for case in eval.cases if case.split}
    if any(case.input_key not in known for case in eval.cases) or more_exposed(pins, known):
        with suppress(TooFewCases):
            deal(store, eval)
        known = load_splits(store)
    return known | pins


def note_read(store: Store, splits: Mapping[str, Split], shown: Sequence[Case]) -> str:
    """Record that the user sees these cases. If some are held out, returns a sentence that says so."""
    exposed = [case.input_key for case in shown if splits.get(case.input_key) != "train"]
    save_reads(store, exposed)
    held_out = sum(key in splits for key in exposed)
    said = (
        f"This shows {plural(held_out, 'held-out case')}. The split stays, and later verdicts will say what was read."
    )
    return said if held_out else ""
