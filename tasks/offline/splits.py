"""Each case's split, as the store remembers it."""

from evalclimb.climb.split import assign
from evalclimb.core.eval import Eval
from evalclimb.core.records import Split

from ...storage.runs import load_splits, save_splits
from ...storage.store import Store


def deal(store: Store, eval: Eval) -> dict[str, Split]:
    """The split of each case, by its id. New cases are dealt now, and no case ever changes its own."""
    with store.lock("splits"):
        known, cases = load_splits(store), eval.cases
        splits = assign(cases, known, eval.settings.seed)
        dealt: dict[str, Split] = {case.input_key: one for case, one in zip(cases, splits, strict=True)}
        save_splits(store, {key: one for key, one in dealt.items() if known.get(key) != one})
    return {case.id: dealt[case.input_key] for case in cases}
