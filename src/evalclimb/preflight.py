"""What runs need before their first trial. The flows and `check` both ask here, so that they refuse the same evals."""

from collections.abc import Iterable
from importlib.util import find_spec

from evalclimb.apps import editable_files
from evalclimb.climb.proposers import build_proposer
from evalclimb.climb.surfaces import UNCHANGEABLE, planner_of, read_references, surfaces_of
from evalclimb.core.default_models import TIERS
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Variant
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.settings.unnamed import settings_at
from evalclimb.graders import judge_models
from evalclimb.providers import has_prefix, provider_of
from evalclimb.providers.gateway import Gateway


def why_no_climb(eval: Eval) -> str | None:
    """Why the eval has nothing to climb, which is no mistake in one that only measures."""
    if why := UNCHANGEABLE.get(eval.settings.app.kind):
        return why
    if not editable_files(eval) and not eval.settings.hillclimb.editable_settings:
        return "Nothing is editable, so there is no climb. List the files that may change under `hillclimb.editable`."
    return None


def require_climbable(eval: Eval, baseline: Variant) -> list[str]:
    """Refuse a climb whose files or proposer cannot be used. Returns the models that it may call, but for judges."""
    settings = eval.settings.hillclimb
    surfaces_of(eval, baseline)
    read_references(eval)
    build_proposer(eval)
    walked = planner_of(eval, baseline).models if settings.goal != "quality" else ()
    proposer = settings.proposer.called_model
    return list(filter(None, (baseline.api.model, proposer, settings.triage_model, *walked)))


def require_models(gateway: Gateway, settings: EvalSettings, models: Iterable[str]) -> None:
    """Refuse, before anything is spent, a model that cannot be called. Without a Claude key, name what to set."""
    for model in (models := list(dict.fromkeys(models))):
        try:
            gateway.prepare(model)
        except BadInput as refusal:
            if has_prefix(model) or not provider_of(model)[0].missing_setting() or gateway.has_credentials(model):
                raise
            raise BadInput(f"{refusal}{without_claude(settings, models)}") from None


def without_claude(settings: EvalSettings, models: Iterable[str]) -> str:
    """A further sentence, on the settings by which an eval would call none of these models at the Claude API."""
    claude = [model for model in models if not has_prefix(model)]
    app, climb = settings.app, settings.hillclimb
    names = settings_at(claude, settings.grader, climb)
    if app.api.model in claude:
        names.insert(0, "app.model" if app.model else "app.claude_code.model" if app.claude_code else "app.override")
    places = [f"`{name}`" for name in names]
    if {*claude} & {*TIERS} - {app.api.model, climb.proposer.called_model, *judge_models(settings.grader)}:
        places.append("`hillclimb.models` (for a ladder, --models)")
    return f" To do without Claude, set {' and '.join(places)}, as in `openai:ID`." if places else ""


def require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise BadInput("`dask` in the settings needs the extra: pip install 'evalclimb[dask]'.")
