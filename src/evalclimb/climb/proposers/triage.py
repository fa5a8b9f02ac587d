"""Asks Claude whose fault each train failure is, and for a fix where it is the eval's."""

import json
from typing import Annotated, get_args

from pydantic import BaseModel, BeforeValidator

from evalclimb.climb.proposers.briefing import (
    MOST_EXAMPLE_CHARS,
    instructions,
    json_reply,
    metrics_note,
    spread,
    tagged,
    user_blocks,
    within,
)
from evalclimb.core.evidence import Evidence, Example
from evalclimb.core.messages.content import without_base64
from evalclimb.core.protocols import Model
from evalclimb.core.records import Json
from evalclimb.core.results import Cause
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.structured import chosen, json_request, strict_object

_CASES_PER_CALL, _PASS_CHARS = 40, 10_000
_FAILURE_CHARS = MOST_EXAMPLE_CHARS - _PASS_CHARS


class Diagnosis(BaseModel, frozen=True):
    case_id: str
    reason: str
    cause: Annotated[Cause, BeforeValidator(chosen)]
    fix: str = ""
    new_input: str = ""
    new_expected: str = ""
    grader_find: str = ""
    grader_replace: str = ""


class _Reply(BaseModel):
    findings: list[Diagnosis]


_FIELDS: dict[str, Json] = {name: {"type": "string"} for name in Diagnosis.model_fields}
_FINDING = strict_object(**_FIELDS | {"cause": {"type": "string", "enum": list(get_args(Cause))}})
_SCHEMA = strict_object(findings={"type": "array", "items": _FINDING})


def triage_requests(api: ApiSettings, evidence: Evidence, grader_settings: object) -> list[Json]:
    references = [tagged("reference_file", text, path=name) for name, text in evidence.references.items()]
    shared = [
        *(tagged("app_file", text, path=name) for name, text in (evidence.context | evidence.files).items()),
        tagged("grader", evidence.grader),
        tagged("grader_settings", json.dumps(grader_settings, ensure_ascii=False)),
        *metrics_note(evidence, for_triage=True),
        tagged("passes", "\n".join(within(spread(evidence.passes)[:15], _PASS_CHARS))),
    ]
    requests: list[Json] = []
    waiting = evidence.failures
    while waiting:
        lines = within(waiting[:_CASES_PER_CALL], _FAILURE_CHARS)
        waiting = waiting[len(lines) :]
        question = f"Give a finding for each of the {len(lines)} failures."
        own = [tagged("failures", "\n".join(lines)), question]
        brief = user_blocks(references, shared, own, share=bool(requests or waiting))
        requests.append(json_request(api, instructions("triage.md"), brief, _SCHEMA))
    return requests


def keeping_images(diagnosis: Diagnosis, example: Example) -> Diagnosis:
    """The diagnosis, with no new input for a case that holds a file: triage saw only a note, and would lose it."""
    holds_a_file = without_base64(example.input) != example.input
    return diagnosis.model_copy(update={"new_input": ""}) if holds_a_file else diagnosis


async def diagnose(request: Json, model: Model) -> list[Diagnosis]:
    return json_reply(await model.send(request), _Reply).findings
