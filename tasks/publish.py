"""The end of a run: its trials are recorded in the store, and its report is written."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from evalclimb.apps import app_notes
from evalclimb.apps.conversation.cases import user_of
from evalclimb.core.results import Provenance, RunResult
from evalclimb.core.text import iso
from evalclimb.graders.base import RULES
from evalclimb.stats.health import served_models
from evalclimb.stats.metrics import metric_names

from ..reports.formats import dollars
from ..storage.runs import save_results, save_run
from ..storage.trials import spent
from .announce import announce_result
from .offline.pages.index import write_index_page
from .offline.render import headline, render_run
from .runtime.run import VERSION, OpenRun, Ref

R = TypeVar("R", bound=RunResult)


def paid(run: OpenRun) -> float | None:
    """What the run itself has paid for, over all its resumes. None when a price is unknown."""
    run.context.journal.flush()
    return spent(run.store, run.id)


def _unmetered(run: OpenRun) -> bool:
    """Whether some version of the user's code gave its answers with no call that we saw."""
    trials = list(run.executor.used.values())
    answered = [trial for trial in trials if trial.status == "ok"] or trials  # It may have spent, and then crashed.
    unseen = {trial.variant for trial in answered} - {one.variant for one in answered if one.cost_usd is not None}
    kind = run.eval.settings.app.kind
    return (bool(unseen) or kind == "http") and kind not in ("model", "recorded") and not run.subject.regrading


def common_fields(run: OpenRun, notes: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of `RunResult`."""
    eval, baseline, grader = run.eval, run.subject.baseline, run.subject.grader
    cost, trials = paid(run), list(run.executor.used.values())
    if cost is not None and _unmetered(run):
        seen = f" The run's other calls cost {dollars(cost)}." if cost else ""
        why = "" if eval.settings.app.http else "No call of the app reached evalclimb, so what it spent is unknown."
        notes, cost = [*notes, *filter(None, [(why + seen).strip()])], None  # A service has a note of its own.
    if missed := run.store.missed_sync:
        run.store.notes.missed_sync(run.id).write(missed)
        notes = [*notes, f"Other machines' runs, splits and verdicts may be missing from this result. {missed}"]
    variants = {trial.variant for trial in trials}
    changes = {change for variant in variants for change in run.store.notes.request_changes(variant).read()}
    provenance = Provenance(
        eval=eval.name,
        started=iso(run.record.started),
        seconds=time.monotonic() - run.began,
        cases=run.record.cases,
        grader=grader.fingerprint,
        grader_description=grader.description,
        grading_rules=RULES,
        metric_graders={name: grader.metric_fingerprint(name) for name in metric_names(trials)},
        simulated_user=user_of(eval),
        variant=baseline.id,
        setup=baseline.api.setup,
        served_models=served_models(trials),
        repeats=eval.settings.repeats,
        seed=eval.settings.seed,
        version=VERSION,
        notes=[*app_notes(eval), *sorted(changes), *notes],
    )
    report = run.store.report_folder(run.id) / "index.html"
    return {"run_id": run.id, "cost_usd": cost, "report": str(report), "provenance": provenance}


def publish(run: OpenRun, result: R) -> Ref[R]:
    """Write the report, mark the run finished, and tell Prefect."""
    trials, summary = list(run.executor.used.values()), headline(result)
    render_run(run.store, result, run.eval.cases, trials)
    save_results(run.store, run.id, trials)
    finish(run, result, summary, result.cost_usd)
    announce_result(run, result, summary)
    return run.ref(result)


def finish(run: OpenRun, result: RunResult | None, summary: str, cost: float | None) -> None:
    """Mark the run finished, after which the same command starts a new one, and list it in the index.

    A run that chained others gives only its own spend as `cost`, so that the store's total counts nothing twice.
    """
    stored = result and result.model_dump_json()
    save_run(run.store, replace(run.record, status="finished", headline=summary, cost_usd=cost, result=stored))
    write_index_page(run.store)
