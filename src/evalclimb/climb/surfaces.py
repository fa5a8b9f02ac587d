"""What a climb may change, and what it needs before it starts."""

from evalclimb.apps import read_variant
from evalclimb.apps.files import editable_files, expand, name_in, read_text
from evalclimb.apps.frozen import others_of
from evalclimb.apps.function import AppFunction
from evalclimb.apps.repository.editable import edit_rule
from evalclimb.climb.moves import Planner
from evalclimb.climb.patches import Surfaces, squeezed
from evalclimb.climb.proposers.briefing import MOST_EXAMPLE_CHARS
from evalclimb.core.default_models import TIERS, beside, is_elsewhere
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Usage, Variant
from evalclimb.graders import is_judge, judge_models
from evalclimb.providers import has_prefix, is_local
from evalclimb.providers.capabilities import overflow
from evalclimb.providers.prices import Prices
from evalclimb.providers.structured import max_tokens_for

UNCHANGEABLE = {
    "recorded": "Recorded outputs cannot change, so there is nothing to climb. Give `app` a model or your code.",
    "http": (
        "A running service would not see a patch, so there is nothing to climb. Give `app` the service's code, as "
        "`python` or `command`, and list its prompts under `hillclimb.editable`."
    ),
}
"""Why no climb can change an app, by its kind."""


def surfaces_of(eval: Eval, baseline: Variant) -> Surfaces:
    climb, existing = eval.settings.hillclimb, set(editable_files(eval))
    if why := UNCHANGEABLE.get(eval.settings.app.kind):
        raise BadInput(why)
    if not existing and not climb.editable_settings:
        raise BadInput("Nothing is editable. List the files that a climb may change under `hillclimb.editable`.")
    if eval.settings.app.kind == "function":
        AppFunction(eval).check_climb(eval)
    for passage in climb.protected:
        if not any(squeezed(passage) in squeezed(text) for text in baseline.files.values()):
            raise BadInput(f"The protected passage `{passage[:60]}` is in none of the app's files. Copy it exactly.")
    judges, tools = judge_models(eval.settings.grader), eval.settings.app.tools
    tools_file = tools and name_in(eval, tools)
    return Surfaces(edit_rule(eval), climb.editable_settings, climb.models, judges, climb.protected, tools_file)


def planner_of(eval: Eval, baseline: Variant) -> Planner:
    climb, current = eval.settings.hillclimb, baseline.api.model
    prices, sample = Prices(eval.settings.prices), Usage(1000, 1000)
    models = climb.models
    if (
        not models
        and "model" in climb.editable_settings
        and (is_elsewhere(current or "") or not has_prefix(current or ""))
    ):
        ceiling = prices.cost(current, sample) if current else None
        tiers = beside(TIERS, [current] if current else eval.settings.named_models)
        models = [tier for tier in tiers if not current or (prices.cost(tier, sample) or 0) <= (ceiling or 0)]
    allowed = [model for model in models if not is_judge(eval.settings.grader, model)]
    return Planner(
        climb.goal, bool(editable_files(eval)), climb.editable_settings, allowed, bool(eval.settings.app.model)
    )


def read_references(eval: Eval) -> dict[str, str]:
    """The reference files. Refuses those that the proposer's or triage's model could not read in one request."""
    climb, setting = eval.settings.hillclimb, "hillclimb.references"
    references = {name: read_text(eval, name, setting) for name in expand(eval, climb.references, setting)}
    if not references:
        return references
    others = others_of(eval)
    if name := next((name for name in references if others.holds_answers(eval.folder / name)), None):
        raise BadInput(f"`{setting}` names {name}, which holds another eval's answers. Name one of the app's files.")
    size = sum(map(len, (*references.values(), *read_variant(eval).files.values())))
    for model in filter(None, (climb.proposer.model, climb.triage_model)):
        examples = 0 if is_local(model) else MOST_EXAMPLE_CHARS
        if why := overflow(model, size + examples, max_tokens_for(climb.proposer, model)):
            largest = max(references, key=lambda name: len(references[name]))
            raise BadInput(
                f"The files under `{setting}` are too large for the model's context window. With the app's files and "
                f"the failures, a request takes {why}. List fewer or shorter files; the largest is {largest}."
            )
    return references
