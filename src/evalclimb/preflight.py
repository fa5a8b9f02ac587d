"""What runs need before their first trial. The flows and `check` both ask here, so that they refuse the same evals."""

from importlib.util import find_spec

from evalclimb.apps import editable_files
from evalclimb.climb.proposers import build_proposer
from evalclimb.climb.surfaces import UNCHANGEABLE, planner_of, read_references, surfaces_of
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Variant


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


def require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise BadInput("`dask` in the settings needs the extra: pip install 'evalclimb[dask]'.")
