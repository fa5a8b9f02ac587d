"""The end of a run: its results are frozen in the store, and its report is written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..adapters.apps import app_notes
from ..core.health import served_models
from ..core.results import Provenance, RunResult
from ..storage.runs import save_results, save_run
from ..storage.trials import spent
from .announce import announce
from .render import headline, render_run
from .session import VERSION, Session
from .step import step

R = TypeVar("R", bound=RunResult)


def common_fields(session: Session, notes: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of `RunResult`."""
    session.journal.flush()
    provenance = Provenance(
        eval=session.eval.name,
        started=f"{session.run.started:%Y-%m-%dT%H:%M:%S}Z",
        seconds=session.seconds,
        cases=session.run.cases,
        grader=session.grader.fingerprint,
        grader_description=session.grader.description,
        variant=session.baseline.id,
        setup=session.baseline.api.setup,
        served_models=served_models(list(session.results.values())),
        repeats=session.settings.repeats,
        seed=session.settings.seed,
        version=VERSION,
        notes=[*app_notes(session.eval), *notes],
    )
    report = session.store.report_folder(session.run_id) / "index.html"
    cost = spent(session.store, session.run_id)
    return {"run_id": session.run_id, "cost_usd": cost, "report": str(report), "provenance": provenance}


@step("report")
def publish(session: Session, result: R) -> R:
    """Write the report, and mark the run finished."""
    render_run(session.store, result, session.cases, list(session.results.values()))
    return finish(session, result, headline(result))


def finish(session: Session, result: R, headline: str) -> R:
    """After this the run is history: the same command starts a new one."""
    save_results(session.store, session.run_id, session.results.values())
    done = {"headline": headline, "cost_usd": result.cost_usd, "result": result.model_dump_json()}
    save_run(session.store, replace(session.run, status="finished", **done))
    announce(session, result, headline)
    return result
