"""Refuses, before anything is spent, an eval whose requests the API would refuse."""

from collections.abc import Iterator
from contextlib import suppress

from evalclimb.apps.prompt import PromptFiles
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Json, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.grader import JudgeSettings, each_grader
from evalclimb.providers import has_prefix
from evalclimb.providers.capabilities import rejection, schema_rejection, tool_rejection
from evalclimb.providers.prices import objects_in


def require_accepted_requests(eval: Eval, variant: Variant, climbing: bool = True) -> None:
    """Check the app's settings and schemas, each judge's settings and, when `climbing`, the proposer's and triage's."""
    if why := rejection(variant.api):
        raise BadInput(why)
    for place, api in _roles(eval.settings, climbing):
        if why := rejection(api):
            raise BadInput(f"{place}: {why}")
    model = variant.api.model or ""
    if eval.settings.batch and has_prefix(model):
        raise BadInput("`batch` needs a `model` of the Claude API, since only that has Message Batches. Remove it.")
    for tool in [*_tools(eval, variant), *objects_in(variant.api.params.get("tools"))] if model else ():
        if (kind := str(tool.get("type", "custom"))) != "custom" and (why := tool_rejection(kind, model)):
            raise BadInput(f"The tool of the type `{kind}` cannot be sent to {model}: {why}. Remove it.")
    for name, schema in _schemas(eval, variant) if model else ():
        if why := schema_rejection(schema, model):
            raise BadInput(f"{name} cannot be sent to {model}: the API does not accept {why}")


def _schemas(eval: Eval, variant: Variant) -> Iterator[tuple[str, Json]]:
    """Each schema that the API is asked to enforce, with its name for the user."""
    app = eval.settings.app
    if app.output_schema:
        yield "`app.output_schema`", app.output_schema
    with suppress(LookupError, TypeError):
        yield "The schema in `params`", variant.api.params["output_config"]["format"]["schema"]
    for tool in _tools(eval, variant):
        if tool.get("strict"):
            yield f"The `input_schema` of the strict tool `{tool['name']}`", tool.get("input_schema", {})


def _tools(eval: Eval, variant: Variant) -> list[Json]:
    return [x.definition for x in PromptFiles(eval, variant.files).tools.values()] if eval.settings.app.tools else []


def _roles(settings: EvalSettings, climbing: bool) -> Iterator[tuple[str, ApiSettings]]:
    for one in each_grader(settings.grader):
        if isinstance(one, JudgeSettings):
            yield "In `grader`", ApiSettings(model=one.model, effort=one.effort, max_tokens=one.max_tokens)
    if settings.simulated_user:
        yield "In `simulated_user`", settings.simulated_user.api
    if climbing:
        yield from (("In `hillclimb.models`", ApiSettings(model=model)) for model in settings.hillclimb.models)
        proposer = settings.hillclimb.proposer
        yield "In `hillclimb.proposer`", proposer.api(proposer.called_model)
        yield "`hillclimb.triage` runs with the proposer's settings", proposer.api(settings.hillclimb.triage_model)
