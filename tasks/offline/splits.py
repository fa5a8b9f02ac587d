"""Each case's split, as the store remembers it."""

from evalclimb.climb.split import assign
from evalclimb.core.eval import Eval
from evalclimb.core.records import Split

from ...storage.runs import load_splits, save_splits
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
