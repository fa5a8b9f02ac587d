"""The events that evalclimb emits, and the terms on which a climb may start with nobody at a terminal."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from prefect.events import emit_event

from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.eval import Eval

from ....storage.store import Store
from .reporter import slug

CLIMB_LABEL = "evalclimb.climb"
"""`wanted` on a nightly's event when the eval's settings ask for a climb after it."""
CLIMB_REQUESTED = "evalclimb.climb-requested"


def event_name(what: str) -> str:
    return f"evalclimb.{what.replace('_', '-')}"


def resource_id(name: str) -> str:
    return f"evalclimb.eval.{slug(name)}"


def emit(eval: Eval, what: str, payload: dict[str, Any], climb: bool = False) -> None:
    resource = {"prefect.resource.id": resource_id(eval.name), "prefect.resource.name": eval.name}
    labels = {CLIMB_LABEL: "wanted"} if climb else {}
    emit_event(event_name(what), resource | labels, payload={"eval_path": str(eval.path), **payload})


@contextmanager
def triggered(eval: Eval) -> Generator[Eval]:
    """Yield the eval with its budget for triggered climbs, under a lock that keeps a second one from starting."""
    if eval.settings.triggered_climb is None:
        raise BadInput(
            f"{eval.path.name} does not allow climbs that start from Prefect. "
            "To allow them, add `triggered_climb: {budget_usd: 5}`."
        )
    # A deployment's concurrency limit would not stop a second deployment, or a second server.
    with Store(eval.folder).lock(f"triggered-{eval.path.name}", wait=False) as alone:
        if not alone:
            raise Unfinished(f"A triggered climb of {eval.name} is already running, so this one does not start.")
        yield eval.changed(settings=eval.settings.for_triggered_climb())
