"""Production traffic: request logs, OpenTelemetry, Langfuse and LangSmith.

Each importer returns None for a record that is not in its format.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ....core.candidates import Candidate, Skipped
from ....core.records import Json
from ..json_stream import decoded
from .messages import described, dig, exchange, fields, items, outcome, reply

Found = list[Candidate | Skipped] | None

_REQUESTS = ("request", "request_body", "req", "body", "params", "kwargs", "payload")
_RESPONSES = ("response", "response_body", "res", "resp", "result", "output", "completion", "reply")


def request_log(data: Json, source: str) -> Found:
    """Anthropic and OpenAI requests: bare, beside their responses, or in a batch or fine-tuning file."""
    if "interactions" in data:
        return [one for pair in items(data["interactions"]) for one in request_log(fields(pair), source) or []]
    request = next((found for name in _REQUESTS if name in data and (found := _request(data[name]))), None)
    if request is None and not (request := _request(data) if "messages" in data or "instructions" in data else None):
        return None
    response = next((data[name] for name in _RESPONSES if data.get(name) is not None), None)
    response = dig(response, "parsed_body") or response
    notes = fields(request.get("metadata")) | fields(data.get("metadata")) | data
    session = notes.get("conversation_id") or notes.get("session_id") or notes.get("thread_id")
    found = described(exchange(request, response, source), notes.get("tags") or notes.get("tag"), session)
    if isinstance(found, Candidate):
        found.failed = outcome(notes)
    return [found]


def _request(value: Any) -> Json | None:
    data = fields(value)
    if "messages" in data or ("input" in data and ("model" in data or "instructions" in data)):
        return data
    return _request(inner) if (inner := data.get("parsed_body") or data.get("body")) else None


def langfuse(data: Json, source: str) -> Found:
    if "expectedOutput" in data and "input" in data:
        return [_example(data["input"], data["expectedOutput"], data.get("sourceTraceId"), source)]
    whole = "observations" in data and ("trace" in data or "id" in data)
    if not whole and not ("input" in data and data.keys() & {"traceId", "sessionId", "userId", "projectId"}):
        return None
    trace = fields(data.get("trace")) or data
    if "traceId" in trace and trace.get("type", "GENERATION") != "GENERATION":
        return [Skipped("of a step other than a model call", source)]
    calls = [one for one in map(fields, items(data.get("observations"))) if one.get("type") == "GENERATION"]
    first = min(calls, key=lambda call: str(call.get("startTime")), default=trace)
    # The trace holds what the app was asked. Failing that, its first model call does.
    asked = trace if decoded(trace.get("input")) else first
    found = exchange(asked.get("input"), trace.get("output") or asked.get("output"), source)
    model = first.get("model") or first.get("providedModelName")
    return [described(found, trace.get("tags"), trace.get("sessionId") or trace.get("traceId"), model)]


def langsmith(data: Json, source: str) -> Found:
    if "post" in data and "patch" in data:  # a run's start and its end, as the SDK sends them
        ends = {str(dig(run, "id")): fields(run) for run in items(data["patch"])}
        runs = [
            fields(run) | {k: v for k, v in ends.get(str(dig(run, "id")), {}).items() if v}
            for run in items(data["post"])
        ]
        return [one for run in runs for one in langsmith(run, source) or []]
    if "inputs" not in data:
        return None
    if "run_type" not in data:
        example = data.keys() & {"dataset_id", "outputs"}
        return [_example(data["inputs"], data.get("outputs"), data.get("source_run_id"), source)] if example else None
    if data.get("parent_run_id") and data["run_type"] != "llm":
        return [Skipped("of a step other than a model call", source)]
    notes = fields(dig(data, "extra", "metadata"))
    session = notes.get("thread_id") or notes.get("session_id") or notes.get("conversation_id") or data.get("trace_id")
    found = described(
        exchange(data["inputs"], data.get("outputs"), source), data.get("tags"), session, notes.get("ls_model_name")
    )
    if isinstance(found, Candidate):
        found.tags = tuple(tag for tag in found.tags if not re.match(r"(seq|graph):step:", tag))
        found.follow_up = found.follow_up or bool(data.get("parent_run_id"))
    return [found]


def _example(given: Any, answer: Any, traced: Any, source: str) -> Candidate | Skipped:
    """An item of a data set. One that was added from a trace starts out with the model's own answer."""
    found = exchange(given, None, source)
    if isinstance(found, Candidate):
        found.origin = "written"
        found.expected, found.suggested = (None, reply(answer)) if traced else (reply(answer), None)
    return found


def opentelemetry(data: Json, source: str) -> Found:
    if data.keys() & {"resourceSpans", "batches", "resourceLogs"}:
        return [one for span in _spans(data) for one in _span(span, source)]
    if "attributes" in data and data.keys() & {"spanId", "span_id", "context", "traceId", "trace_id"}:
        return _span(data, source)
    return None


def _spans(data: Json) -> Iterator[Json]:
    for resource in items(data.get("resourceSpans") or data.get("batches") or data.get("resourceLogs")):
        scopes = (
            dig(resource, "scopeSpans") or dig(resource, "instrumentationLibrarySpans") or dig(resource, "scopeLogs")
        )
        for scope in items(scopes):
            yield from map(fields, items(dig(scope, "spans") or dig(scope, "logRecords")))


def _any_value(value: Any) -> Any:
    kind, inner = next(iter(fields(value).items()), ("", None))
    if kind == "arrayValue":
        return [_any_value(one) for one in items(dig(inner, "values"))]
    return _attributes(items(dig(inner, "values"))) if kind == "kvlistValue" else inner


def _attributes(value: Any) -> Json:
    return fields(value) or {str(dig(one, "key")): _any_value(dig(one, "value")) for one in items(value)}


def _span(span: Json, source: str) -> list[Candidate | Skipped]:
    events = [(str(dig(event, "name")), _attributes(dig(event, "attributes"))) for event in items(span.get("events"))]
    known = _attributes(span.get("attributes"))
    for name, more in events:
        known = known | more if name == "gen_ai.client.inference.operation.details" else known
    if not any(name.startswith("gen_ai.") for name in known) or known.get("gen_ai.operation.name") == "execute_tool":
        return [Skipped("of a step other than a model call", source)]
    said = [
        {"role": found[1]} | _event(more)
        for name, more in events
        if (found := re.fullmatch(r"gen_ai\.(\w+)\.message", name))
    ]
    messages = items(known.get("gen_ai.input.messages")) or _numbered(known, "prompt") or said
    if not messages:
        return [Skipped("without message content, which tracing keeps only when asked to", source)]
    choices = [{"role": "assistant"} | _event(more) for name, more in events if name == "gen_ai.choice"]
    answer = items(known.get("gen_ai.output.messages")) or _numbered(known, "completion") or choices
    request = {"messages": messages, "system": decoded(known.get("gen_ai.system_instructions"))}
    session = known.get("gen_ai.conversation.id") or span.get("traceId")
    return [described(exchange(request, answer or None, source), None, session, known.get("gen_ai.request.model"))]


def _event(attributes: Json) -> Json:
    body = fields(attributes.get("gen_ai.event.content")) or attributes
    return fields(body.get("message")) or {"content": body.get("content", body.get("message"))}


def _numbered(known: Json, name: str) -> list[Any]:
    """`gen_ai.prompt.0.role` and its like, as messages."""
    messages = defaultdict[int, Json](lambda: {"role": "user" if name == "prompt" else "assistant"})
    for key, value in known.items():
        if found := re.match(rf"gen_ai\.{name}\.(\d{{1,6}})\.(\w+)", key):
            messages[int(found[1])][found[2]] = value
    return [messages[number] for number in sorted(messages)] or items(known.get(f"gen_ai.{name}"))
