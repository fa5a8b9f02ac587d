"""The `tidy` command, which keeps the store small."""

from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from evalclimb.core.errors import Problem
from evalclimb.core.git.branches import checkout
from evalclimb.core.notices import say
from evalclimb.loading import EvalSource, locate, settings_of

from ...storage import housekeeping
from ...storage.store import Store, now
from .render import forget_pruned
from .syncing import connect

_CENTURY = 36_500


class Tidied(BaseModel, frozen=True):
    files_before: int
    files: int
    bytes_before: int
    bytes: int
    pruned_trials: int
    pruned_reports: int
    postponed: bool
    """Whether pruning was left out, because a run is in progress."""


def _speaks_for_the_team(folder: Path) -> bool:
    """A limit that is only being tried out, on a branch or in an edit, must not delete everyone's transcripts."""
    here = checkout(folder)
    return not (here.branch or here.dirty)


def tidy(eval_path: EvalSource) -> Tidied:
    """Merge small files and, if `keep_transcripts_days` is set, delete older transcripts. Scores and history stay."""
    path = locate(eval_path)
    settings, store = settings_of(eval_path), Store(path.parent)
    days = settings.keep_transcripts_days
    if link := connect(store, path, settings):
        link.try_sync()
    files_before, bytes_before = housekeeping.size(store)
    pruned = housekeeping.Pruned(0, 0)
    if days is not None:
        pruned = housekeeping.prune(store, path.name, now() - timedelta(days=min(days, _CENTURY)))
    if link and pruned and pruned.run_ids and not store.missed_sync and _speaks_for_the_team(path.parent):
        try:
            link.prune(pruned.run_ids, pruned.blobs)
        except Problem as problem:
            say(f"Warning: the remote's transcripts were not pruned. {problem}")
    if pruned and (pruned.runs or pruned.trials):
        forget_pruned(store, path.name, pruned.run_ids)
    housekeeping.compact(store)
    files, size = housekeeping.size(store)
    return Tidied(
        files_before=files_before,
        files=files,
        bytes_before=bytes_before,
        bytes=size,
        pruned_trials=pruned.trials if pruned else 0,
        pruned_reports=pruned.runs if pruned else 0,
        postponed=pruned is None,
    )
