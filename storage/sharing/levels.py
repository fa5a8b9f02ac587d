"""The accepted level, as a fold of the moves that runs on any machine have made."""

from ..notes import AcceptedLevel, LevelMove
from ..store import Store


def load_level(store: Store, name: str) -> AcceptedLevel | None:
    """A move counts only if it was made from the level that stands at its turn, or is an `--accept`.

    So when two machines set or raise the level at once, the first in the log wins, and a store that joins a remote
    takes the level that it finds there.
    """
    level: AcceptedLevel | None = None
    # A move whose runs are missing came with a damaged entry, which the sync has reported.
    runs = {run_id for (run_id,) in store.rows("SELECT run_id FROM {runs}")}
    for move in store.notes.level_moves().read():
        if move.name != name or not runs >= {*move.level.runs, move.level.last}:
            continue
        from_here = level is not None and move.base == level.runs[0]
        if level is None or (move.accept and (move.shared or from_here)):
            level = move.level
        elif from_here:  # Runs on two machines may each have added cases.
            level = move.level.model_copy(update={"runs": _joined(move.level.runs[:1], level.runs, move.level.runs)})
    return level


def _joined(*lists: list[str]) -> list[str]:
    return list(dict.fromkeys(run for runs in lists for run in runs))


def move_level(store: Store, name: str, before: AcceptedLevel | None, after: AcceptedLevel, accept: bool) -> None:
    """Record what run `after.last` made of the level."""
    move = LevelMove(name=name, level=after, base=before and before.runs[0], accept=accept, shared=store.has_remote)
    store.notes.level_moves().add(move, after.last)
