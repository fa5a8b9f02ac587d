"""Shows a flow run's outcome in Prefect's list of runs: in its name, its state's name and message, and a tag."""

from contextlib import suppress
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Completed

from ....reports.outcomes import ATTENTION
from .reporter import SERVER_ERRORS, conclusions

NEEDS_ATTENTION = "needs-attention"
_NO_NEWS = ("", "first", "steady")
"""These keep the state name Completed and get no tag, so that the others stand out."""


def show_outcome(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """Prefect calls this once the run is Completed, so an automation that waits for that event still gets it."""
    if not (found := conclusions.pop(flow_run.id, None)):
        return
    title, outcome = found
    news, mark = "" if outcome.word in _NO_NEWS else outcome.word, f"{ATTENTION} " * outcome.bad
    tags = list(dict.fromkeys([*flow_run.tags, *filter(None, [news, NEEDS_ATTENTION * outcome.bad])]))
    with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=f"{title}: {mark}{outcome.line}", tags=tags)
        if news:
            name = news.replace("-", " ").capitalize()
            client.set_flow_run_state(flow_run.id, Completed(name=name, message=outcome.summary), force=True)
