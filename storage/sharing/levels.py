"""The accepted level, as a fold of the moves that runs on any machine have made."""

from ..notes import AcceptedLevel, LevelMove
from ..store import Store

Levels = dict[str | None, AcceptedLevel]
"""The level of the score, under None, and of each metric. Each rises alone, so none slides on another's gain."""


def load_level(store: Store, name: str) -> AcceptedLevel | None:
    return load_levels(store, name).get(None)


def load_levels(store: Store, name: str) -> Levels:
    """A move counts only if it was made from the level that stands at its turn, or is an `--accept`.

    So when two machines set or raise the level at once, the first in the log wins, and a store that joins a remote
    takes the level that it finds there. The moves of a run's metrics count only if that of its score does.
    """
    levels: Levels = {}
    # A move whose runs are missing came with a damaged entry, which the sync has reported.
    runs = {run_id for (run_id,) in store.rows("SELECT run_id FROM {runs}")}
    for move in store.notes.level_moves().read():
        if move.name == name and (level := _moved(levels.get(None), move, runs)):
            levels = {None: level} if move.accept else levels | {None: level}
            for own in move.metrics:
                if level := _moved(levels.get(own.name), own, runs):
                    levels[own.name] = level
    return levels


def _moved(level: AcceptedLevel | None, move: LevelMove, runs: set[str]) -> AcceptedLevel | None:
    """The level after the move, or None if the move does not count."""
    if not runs >= {*move.level.runs, move.level.last}:
        return None
    from_here = level is not None and move.base == level.runs[0]
    if level is None or (move.accept and (move.shared or from_here)):
        return move.level
    if from_here:  # Runs on two machines may each have added cases.
        return move.level.model_copy(update={"runs": _joined(move.level.runs[:1], level.runs, move.level.runs)})
    return None


def _joined(*lists: list[str]) -> list[str]:
    return list(dict.fromkeys(run for runs in lists for run in runs))


def move_levels(store: Store, name: str, before: Levels, after: Levels, accept: bool) -> None:
    """Record what run `after[None].last` made of the levels."""

    def move(metric: str | None) -> LevelMove:
        base = before[metric].runs[0] if metric in before else None
        return LevelMove(name=metric or name, level=after[metric], base=base, accept=accept, shared=store.has_remote)

    metrics = [move(metric) for metric in after if metric is not None and after[metric] != before.get(metric)]
    store.notes.level_moves().add(move(None).model_copy(update={"metrics": metrics}), after[None].last)
