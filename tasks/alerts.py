"""Tells people about a night, through Prefect's automations and notification blocks."""

from contextlib import suppress
from typing import Any, cast
from uuid import UUID

from prefect.blocks.core import Block
from prefect.client.orchestration import get_client
from prefect.events import AutomationCore, EventTrigger, ResourceSpecification, SendNotification
from prefect.exceptions import ObjectNotFound

from ..adapters.server import is_temporary
from ..core.records import Eval
from .triggers import emit, event_name, resource_id
from .ui import SERVER_ERRORS, slug
from .watcher import watcher

WORTH_TELLING = ("regression", "drift", "model_changed", "recovered", "outage", "nightly_failed", "climb_finished")


def arrange_alerts(eval: Eval) -> None:
    """Make the eval's automation match `nightly.notify`. A missing block is said, and does not cost the night."""
    if is_temporary():
        return
    name = f"evalclimb alerts for {slug(eval.name)}"
    try:
        with get_client(sync_client=True) as client:
            blocks = [found for wanted in eval.settings.nightly.notify if (found := _block_id(wanted))]
            existing = client.read_automations_by_name(name)
            if blocks and existing:
                kept = existing.pop()  # It stays paused if someone has paused it.
                client.update_automation(kept.id, _automation(name, eval, blocks, kept.enabled))
            elif blocks:
                client.create_automation(_automation(name, eval, blocks))
            for spare in existing:
                client.delete_automation(spare.id)
    except SERVER_ERRORS:
        if eval.settings.nightly.notify:
            watcher().say("Prefect refused the automation for `nightly.notify`, so no alert may be sent.")


def _block_id(wanted: str) -> UUID | None:
    kind, name = wanted.split("/")
    with suppress(ObjectNotFound), get_client(sync_client=True) as client:
        return client.read_block_document_by_name(name, kind, include_secrets=False).id
    watcher().say(f"Prefect has no block {wanted}, so it gets no alerts. Create it under Blocks in the UI.")
    return None


def _automation(name: str, eval: Eval, blocks: list[UUID], enabled: bool = True) -> AutomationCore:
    """Each `type` is spelled out, since an update leaves out whatever was not set."""
    subject, body = "evalclimb: {{ event.resource['prefect.resource.name'] }}", "{{ event.payload.summary }}"
    return AutomationCore(
        name=name,
        enabled=enabled,
        description="Made from `nightly.notify` in the eval's settings. Edit it there.",
        trigger=EventTrigger(
            type="event",
            expect={event_name(what) for what in WORTH_TELLING},
            match=ResourceSpecification({"prefect.resource.id": resource_id(eval.name)}),
        ),
        actions=[
            SendNotification(type="send-notification", block_document_id=block, subject=subject, body=body)
            for block in blocks
        ],
    )


def alert(eval: Eval, what: str, summary: str, details: dict[str, Any], climb: bool = False) -> None:
    """Emit the event. A temporary server runs no automations, so there the blocks are called from here."""
    emit(eval, what, {"summary": summary, **details}, climb)
    for wanted in eval.settings.nightly.notify if what in WORTH_TELLING and is_temporary() else ():
        try:
            cast("Any", Block.load(wanted)).notify(summary, subject=f"evalclimb: {eval.name}")
        except Exception as error:  # Each kind of block fails in its own way, and may name its secret address.
            watcher().say(f"The alert to {wanted} was not sent ({type(error).__name__}). Check the block in Prefect.")
