"""Bug reports and support tickets."""

from typing import Any

from ....core.candidates import Candidate, Skipped
from ....core.records import Json
from ....core.text import as_text
from ..cases import parse_tags
from .messages import dig, fields, items
from .traces import Found


def ticket_text(title: Any, body: Any) -> str:
    title, body = (as_text(part or "").strip() for part in (title, body))
    return body if body.startswith(title) else f"{title}\n\n{body}".strip()


def github(data: Json, source: str) -> Found:
    if not ("title" in data and "body" in data and data.keys() & {"number", "html_url", "labels"}):
        return None
    if data.get("pull_request"):
        return [Skipped("of a pull request", source)]
    tags = [dig(label, "name") or label for label in items(data.get("labels"))] or data.get("labels")
    return _ticket(ticket_text(data["title"], data["body"]), tags, source)


def zendesk(data: Json, source: str) -> Found:
    ticket = fields(data.get("ticket")) or data
    if not ("subject" in ticket and ticket.keys() & {"requester_id", "via", "raw_subject", "submitter_id"}):
        return None
    body = ticket.get("description") or dig(ticket, "comments", 0, "body")
    return _ticket(ticket_text(ticket["subject"], body), ticket.get("tags"), source)


def _ticket(text: str, tags: Any, source: str) -> Found:
    return [
        Candidate(text, "ticket", tags=parse_tags(tags), source=source) if text else Skipped("with no text", source)
    ]
