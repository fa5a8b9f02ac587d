"""`check --live`: one tiny call for each role, written as that role's real calls are."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from evalclimb.apps.isolation.workers import run_blocking
from evalclimb.apps.prompt import PromptFiles
from evalclimb.climb.proposers.claude import refuses_tools
from evalclimb.climb.proposers.looking import strict_tool
from evalclimb.core.errors import CallFailed, Problem
from evalclimb.core.eval import Eval
from evalclimb.core.json_values import find_json, pick
from evalclimb.core.records import Call, Json, Variant
from evalclimb.core.results import Check
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.grader import JudgeSettings, each_grader
from evalclimb.providers import provider_of
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder
from evalclimb.providers.requests import apply
from evalclimb.providers.structured import json_request, strict_object

from ...storage.trials import total_cost

_MOST_TOKENS = 1024
_MOST_SECONDS = 60
_SYSTEM = "This is a test of the connection."
_SCHEMA = strict_object(ready={"type": "boolean"})
_TOOL = strict_tool("report", "Reports whether you are ready.", _SCHEMA)


class Live(NamedTuple):
    checks: list[Check]
    cost_usd: float | None
    """None when a price is unknown."""


class _Probe(NamedTuple):
    role: str
    request: Json
    """It quotes no case and no prompt."""


def try_roles(eval: Eval, variant: Variant, climbs: bool) -> Live:
    """Call each role's model once, within the budget. `climbs` says whether the eval can be climbed."""
    budget = None if (limit := eval.settings.budget_usd) is None else Budget(limit, min)
    checks, calls = list[Check](), list[Call]()
    if not variant.api.model and not eval.settings.app.recorded:
        message = "The settings name no model for it, so it was not tried. `baseline --limit 1` runs one case."
        checks.append(Check(name="live app", status="warn", message=message))
    for probe in _probes(eval, variant, climbs):
        gateway = Gateway(eval.settings, budget)  # One that has met a refused key would make no further call.
        recorder = Recorder(gateway)
        try:
            gateway.prepare(probe.request["model"])
            checks.append(_judge(probe, run_blocking(_ask(recorder, probe.request))))
        except (Problem, CallFailed, TimeoutError) as error:
            checks.append(_failed(probe, error))
        finally:
            run_blocking(gateway.close())
            calls += recorder.calls
    return Live(checks, total_cost(call.cost_usd for call in calls))


async def _ask(recorder: Recorder, request: Json) -> Call:
    async with asyncio.timeout(_MOST_SECONDS):
        return await recorder.send(request)


def _probes(eval: Eval, variant: Variant, climbs: bool) -> Iterator[_Probe]:
    settings, climb = eval.settings, eval.settings.hillclimb
    judges = [one for one in each_grader(settings.grader) if isinstance(one, JudgeSettings)]
    if variant.api.model:
        yield _Probe("app", _app_request(eval, variant))
    for api in {(x.model, x.effort): ApiSettings(model=x.model, effort=x.effort) for x in judges}.values():
        yield _Probe("judge", _json_request(api))
    if settings.simulated_user and settings.user_model:
        yield _Probe("simulated user", _json_request(settings.simulated_user.api))
    if not climbs:
        return
    # An eval that asks for no climb has named no provider for one but those of its app and its judges.
    proposer = climb.proposer.called_model
    in_use = {provider_of(model)[0] for model in filter(None, (variant.api.model, *(one.model for one in judges)))}
    if not (climb.model_fields_set or settings.triggered_climb or provider_of(proposer or "")[0] in in_use):
        return
    if climb.proposer.model:
        fields = {"tools": [_TOOL], "cache_control": {"type": "ephemeral"}}
        yield _Probe("proposer", _request(climb.proposer.api(proposer), "Call `report`.", fields))
    elif proposer:
        yield _Probe("proposer", _request(ApiSettings(model=proposer), "Say OK.", {}))
    if climb.triage_model:
        yield _Probe("triage", _json_request(climb.proposer.api(climb.triage_model)))
    for model in climb.models:
        if model != variant.api.model:
            yield _Probe("hillclimb.models", _request(ApiSettings(model=model), "Say OK.", {}))


def _app_request(eval: Eval, variant: Variant) -> Json:
    """With the app's settings, tools and schema, which are what a provider may refuse."""
    app, fields = eval.settings.app, dict[str, object]()
    if app.output_schema:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": app.output_schema}}
    if app.tools:
        fields["tools"] = [tool.definition for tool in PromptFiles(eval, variant.files).tools.values()]
    return _request(variant.api, "Say OK, as briefly as you can.", fields)


def _request(api: ApiSettings, text: str, fields: Json) -> Json:
    return apply(_tiny(api), fields | {"system": _SYSTEM, "messages": [{"role": "user", "content": text}]})


def _json_request(api: ApiSettings) -> Json:
    return json_request(_tiny(api), _SYSTEM, "Are you ready?", _SCHEMA)


def _tiny(api: ApiSettings) -> ApiSettings:
    most = _MOST_TOKENS + (api.thinking if isinstance(api.thinking, int) else 0)
    return api.model_copy(update={"max_tokens": min(api.max_tokens or most, most)})


def _judge(probe: _Probe, call: Call) -> Check:
    request, name, stop_reason = probe.request, f"live {probe.role}", call.response["stop_reason"]
    answered = f"{request['model']} answered in {call.seconds:.1f} s"
    wants_json = probe.role in ("judge", "triage", "simulated user")
    if stop_reason == "refusal":
        return Check(name=name, status="warn", message=f"{answered}, with a refusal.")
    if wants_json and not isinstance(pick(find_json(call.text), "ready"), bool):
        if stop_reason == "max_tokens":
            return Check(name=name, status="warn", message=f"{answered}, but was still writing at the test's limit.")
        message = f"{answered}, but not in the JSON that was asked for. Choose a model with structured output."
        return Check(name=name, status="fail", message=message)
    if (wants_tool := request.get("tools") == [_TOOL]) and stop_reason != "tool_use":
        message = f"{answered}, but did not call the tool that it was asked to. A stronger model proposes better."
        return Check(name=name, status="warn", message=message)
    how = ", in JSON" if wants_json else ", with a tool call" if wants_tool else ""
    price = " Its price is unknown, so state it under `prices`." * (call.cost_usd is None)
    return Check(name=name, status="warn" if price else "pass", message=f"{answered}{how}.{price}")


def _failed(probe: _Probe, error: Exception) -> Check:
    name, model = f"live {probe.role}", probe.request["model"]
    if probe.request.get("tools") == [_TOOL] and isinstance(error, CallFailed) and refuses_tools(error, model):
        message = f"{model} takes no tools ({error}), so it will propose without looking things up."
        return Check(name=name, status="warn", message=message)
    return Check(name=name, status="fail", message=f"{model}: {str(error) or f'no reply came in {_MOST_SECONDS} s'}")
