"""Tells people about a night, through Prefect's automations and notification blocks."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.orchestration import get_client
from prefect.events import AutomationCore, EventTrigger, ResourceSpecification, SendNotification
from prefect.exceptions import ObjectNotFound

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.nightly import NightlySettings
from evalclimb.loading import EvalSource, locate, settings_of

from ....storage.store import Store, has_store
from ..server import is_temporary
from ..server.links import run_address
from .events import emit, event_name, resource_id
from .reporter import SERVER_ERRORS, flow_run_id, slug, warn

WORTH_TELLING = ("regression", "drift", "model_changed", "recovered", "outage", "climb_finished", "waiting")
"""The findings that the automation sends. A failure is sent directly, since the server may be what failed."""
_unarranged: set[Path] = set()
"""The evals whose automation the server refused."""


def automation_name(eval_slug: str) -> str:
    return f"evalclimb alerts for {eval_slug}"


def arrange_alerts(eval: Eval) -> None:
    """Make the eval's automation match `nightly.notify`. A missing block is reported, and does not stop the run."""
    with suppress(BadInput, OSError):  # A damaged store must not silence the alert that is about it.
        if eval.path.is_file():
            Store(eval.folder).notes.alerts(eval.path.stem).write((eval.name, eval.settings.nightly.notify))
    _unarranged.discard(eval.path)
    if is_temporary():
        return
    name = automation_name(slug(eval.name))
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
            warn("Prefect refused the automation for `nightly.notify`, so this run sends its own alerts.")
            _unarranged.add(eval.path)


def last_known(source: EvalSource) -> Eval:
    """Enough of an eval to send alerts about it. If its settings are broken, the last saved ones stand in."""
    if isinstance(source, Eval):
        return source
    path = locate(source)
    with suppress(BadInput, OSError):
        return Eval.of(path, settings_of(path))
    name, notify = None, list[str]()
    with suppress(BadInput, OSError):
        if has_store(path.parent):
            name, notify = Store(path.parent).notes.alerts(path.stem).read()
    known: dict[str, Any] = {"name": name, "nightly": NightlySettings(notify=notify)}
    return Eval.of(path, EvalSettings.model_construct(**known))


def _block_id(wanted: str) -> UUID | None:
    kind, name = wanted.split("/")
    with suppress(ObjectNotFound), get_client(sync_client=True) as client:
        return client.read_block_document_by_name(name, kind, include_secrets=False).id
    warn(f"Prefect has no block {wanted}, so it gets no alerts. Create it under Blocks in the UI.")
    return None


def _automation(name: str, eval: Eval, blocks: list[UUID], enabled: bool = True) -> AutomationCore:
    subject = "evalclimb: {{ event.resource['prefect.resource.name'] }}"
    body = "{{ event.payload.message or event.payload.summary }}"
    automation = AutomationCore(
        name=name,
        enabled=enabled,
        description="Made from `nightly.notify` in the eval's settings. Edit it there.",
        trigger=EventTrigger(
            expect={event_name(what) for what in WORTH_TELLING},
            match=ResourceSpecification({"prefect.resource.id": resource_id(eval.name)}),
        ),
        actions=[SendNotification(block_document_id=block, subject=subject, body=body) for block in blocks],
    )
    # An update leaves out every field that was not set, and the server requires some of them.
    return AutomationCore.model_validate(automation.model_dump(exclude_none=True))


def alert(
    eval: Eval, what: str, summary: str, details: dict[str, Any], climb: bool = False, links: Mapping[str, str] = {}
) -> None:
    """Emit the event of this flow run's finding. `links` has addresses by name, and the run's own page is added.

    A temporary server runs no automations, so there the blocks are called from here.
    """
    told = linked(summary, flow_run_id(), links)
    emit(eval, what, told | details, climb)
    if what in WORTH_TELLING and (is_temporary() or eval.path in _unarranged):
        send(eval, told["message"])


def linked(summary: str, flow_run: UUID | str | None, links: Mapping[str, str] = {}) -> dict[str, Any]:
    """What every event says: the `summary`, its `links`, and the `message` for people that has both."""
    page = run_address(flow_run)
    links = {**links, "run": page} if page and "run" not in links else dict(links)
    lines = (f"{name.capitalize()}: {address}" for name, address in links.items())
    return {"summary": summary, "links": links, "message": "\n".join([summary, *lines])}


def load_blocks(eval: Eval) -> dict[str, NotificationBlock]:
    """The blocks of `nightly.notify` that can be loaded, by name."""
    blocks: dict[str, NotificationBlock] = {}
    for wanted in eval.settings.nightly.notify:
        with suppress(Exception):  # `send` says so, if the block is ever needed.
            blocks[wanted] = cast("NotificationBlock", Block.load(wanted))
    return blocks


def send(eval: Eval, summary: str, loaded: Mapping[str, NotificationBlock] | None = None) -> bool:
    """Call the blocks of `nightly.notify` from this process. False when there are some, and none could be called."""
    notify, failed = eval.settings.nightly.notify, 0
    for wanted in notify:
        try:
            block: Any = (loaded or {}).get(wanted) or Block.load(wanted)
            with block.raise_on_failure():
                block.notify(summary, subject=f"evalclimb: {eval.name}")
        except Exception as error:  # Each kind of block fails in its own way, and may name its secret address.
            warn(f"The alert to {wanted} was not sent ({type(error).__name__}). Check the block in Prefect.")
            failed += 1
    return not notify or failed < len(notify)
