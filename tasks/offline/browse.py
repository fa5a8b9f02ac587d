"""Reading an eval's store: its runs, their trials and reports, and the user's own queries."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalclimb.core.errors import BadInput
from evalclimb.core.results import ClimbResult
from evalclimb.core.text import iso
from evalclimb.loading import EvalSource, locate, settings_of

from ...storage.runs import PARTIAL, Run, command, find_run, list_runs
from ...storage.store import Store, has_store
from ...storage.trials import Pool, trials_owner
from .syncing import catch_up

if TYPE_CHECKING:
    import polars as pl

SCORING = ("baseline", "nightly", "regrade")
"""The kinds of run that score one version of the app on every case."""


def open_store(eval_path: EvalSource, sync: bool = True) -> tuple[Store, str]:
    """The store, synced with its remote, and the eval's file name. It opens even while the eval is being edited."""
    path = locate(eval_path)
    if not (path.is_file() and has_store(path.parent)):
        settings_of(eval_path)  # It refuses a path that is no eval, before a store is made there.
    store = Store(path.parent)
    if sync:
        catch_up(store, eval_path)
    return store, path.name


def require_result(run: Run) -> str:
    """A finished run's result, as JSON."""
    if run.result is None:
        again = "the same command" if run.kind in (PARTIAL, "verdict") else command(run.kind, run.eval)
        raise BadInput(f"Run {run.run_id} has not finished. Run {again} to resume it.")
    return run.result


def pool_of_run(store: Store, run: Run) -> Pool:
    """The trials that stand for a run. A climb's are those of its final variant, from the verdict if it had one.

    Those of a `verdict` run are the working tree's.
    """
    variant = run.variant
    if run.kind == "hillclimb" and run.result:
        variant = ClimbResult.model_validate_json(run.result).final_variant
    elif run.kind not in (*SCORING, PARTIAL, "verdict", "hillclimb"):
        raise BadInput(
            f"Run {run.run_id} is a {run.kind} run, which does not score one version of the app. "
            f"Name a baseline, nightly, regrade, verdict or hillclimb run from {command('runs', run.eval)}."
        )
    own = Pool(variant, trials_owner(store, run.run_id))
    return own if store.has_trials(own.name) else Pool(variant)


def runs(eval_path: EvalSource) -> list[dict[str, Any]]:
    """Every run of this eval, newest first."""
    shown = ("run_id", "kind", "status", "started", "headline", "cost_usd", "commit", "branch", "dirty")
    found = reversed(list_runs(*open_store(eval_path)))
    return [{name: getattr(run, name) for name in shown} | {"started": iso(run.started)} for run in found]


def sql(eval_path: EvalSource, query: str) -> "pl.DataFrame":
    """Query the store's views with DuckDB."""
    store, name = open_store(eval_path)
    return store.query_views(name, query)


def report(eval_path: EvalSource, run: str | None = None) -> Path:
    """Write a run's report again from the store. By default, that of the last run to finish."""

    from .pages.index import write_index_page
    from .render import render_stored, write_trend_page

    store, name = open_store(eval_path)
    found = find_run(store, name, run)
    require_result(found)
    page = render_stored(store, found)
    if found.kind == "nightly":
        write_trend_page(store, name)
    else:
        write_index_page(store)
    return page
