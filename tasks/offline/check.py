"""Validates and audits an eval, with no model call unless that is asked for."""

import os
from collections.abc import Sequence

from pydantic import BaseModel

from evalclimb.accepted import require_accepted_requests
from evalclimb.apps import app_notes, freeze, load_code, open_app, read_variant
from evalclimb.apps.isolation.workers import run_blocking
from evalclimb.climb.audit import audit_cases
from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.split import assign
from evalclimb.climb.targets import too_few_to_hold, with_targets
from evalclimb.core.errors import BadInput, CallFailed
from evalclimb.core.eval import Eval
from evalclimb.core.files import LABELS_FILE
from evalclimb.core.records import Call, Json, Variant
from evalclimb.core.results import Check
from evalclimb.graders import build_grader, judge_models
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.known_metrics import require_known
from evalclimb.graders.validation.labels import read_labels
from evalclimb.loading import EvalSource, load_eval
from evalclimb.preflight import require_climbable, require_dask, why_no_climb, without_claude
from evalclimb.providers import provider_of
from evalclimb.providers.budget import Budget
from evalclimb.providers.gateway import Gateway

from ...storage.runs import load_splits
from ...storage.store import Store, has_store
from ..runtime import forecast
from ..runtime.reuse import Reuse
from .live import Live, try_roles
from .syncing import check_remote


class CheckResult(BaseModel, frozen=True):
    name: str
    cases: int
    repeats: int
    trials: int
    size: str
    estimate: str
    grader: str
    checks: list[Check]
    cost_usd: float | None = 0.0
    """What the live calls cost. None when a price is unknown."""


def check(eval_path: EvalSource, live: bool = False) -> CheckResult:
    """Raises `BadInput` for whatever would stop a run before its first trial, by calling what the runs call.

    With `live`, each role's model gets one tiny call, whose outcome is among the checks.
    """
    eval = freeze(load_eval(eval_path))
    settings, variant, grader = eval.settings, read_variant(eval), build_grader(eval)
    require_accepted_requests(eval, variant)
    check_remote(eval.path, settings)
    open_app(eval, variant)
    _require_runnable(eval, grader)
    require_known(grader, settings.nightly.metrics, "`nightly.metrics`")
    rules = with_targets(Rules(margin=settings.hillclimb.margin, seed=settings.seed), settings.hillclimb, grader)
    climb_models, no_climb = _check_climb(eval, variant)
    called = (variant.api.model, settings.user_model)
    warnings = {
        "app": [*app_notes(eval), *_check_code(eval, variant)],
        "hillclimb": no_climb,
        "key": _check_models(eval, [*filter(None, called), *judge_models(settings.grader)], climb_models),
    }
    tried = try_roles(eval, variant, climbs=not no_climb) if live else Live([], 0.0)
    trials = len(eval.cases) * settings.repeats
    notes = [Check(name=name, status="warn", message=text) for name, texts in warnings.items() for text in texts]
    return CheckResult(
        name=eval.name,
        cases=len(eval.cases),
        repeats=settings.repeats,
        trials=trials,
        size=forecast.size(eval, variant),
        estimate=forecast.describe(eval, variant, forecast.forecast(eval, variant, trials, grader.fingerprint)),
        grader=grader.description,
        checks=[
            *audit_cases(eval.cases, variant),
            *notes,
            *([] if no_climb else _check_holds(eval, rules)),
            *tried.checks,
        ],
        cost_usd=tried.cost_usd,
    )


def _require_runnable(eval: Eval, grader: BaseGrader) -> None:
    """The store, the grader's version, the user's labels, the cluster and the schedule."""
    if not has_store(eval.folder) and not os.access(eval.folder, os.W_OK):
        raise BadInput(f"{eval.folder} cannot be written, so runs cannot be stored there. Make it writable.")
    Reuse("", {}).grade_key(eval, "")
    if (labels := eval.folder / LABELS_FILE).exists():
        read_labels(labels, eval.cases, grader.metric_names, grader.open_metrics)
    if eval.settings.dask:
        require_dask()
    if "cron" in eval.settings.nightly.model_fields_set:
        from ..runtime.orchestration.deployments import require_schedule  # It imports Prefect, which is slow.

        require_schedule(eval)


def _check_climb(eval: Eval, baseline: Variant) -> tuple[list[str], list[str]]:
    """The models that a climb may call, and a warning if the eval only measures: it asks for no climb, and has none."""
    settings = eval.settings
    asked = bool(settings.hillclimb.model_fields_set or settings.triggered_climb)
    if not asked and (why := why_no_climb(eval)):
        return [], [why]
    models, known = require_climbable(eval, baseline), load_splits(Store(eval.folder)) if has_store(eval.folder) else {}
    try:
        assign(eval.cases, known, settings.seed)
    except BadInput as refusal:
        # An eval in Python is often tried on its first case, before the others are added.
        is_draft = not eval.has_file and len(eval.cases) == 1
        if (asked and not is_draft) or any(case.split for case in eval.cases):
            raise
        return [], [str(refusal)]
    return models if asked else [], []


def _check_holds(eval: Eval, rules: Rules) -> list[Check]:
    if not rules.hold:
        return []
    known = load_splits(Store(eval.folder)) if has_store(eval.folder) else {}
    too_few = too_few_to_hold(Design(eval.cases, assign(eval.cases, known, rules.seed), rules))
    return [too_few] if too_few else []


def _check_models(eval: Eval, models: Sequence[str], climb_models: Sequence[str]) -> list[str]:
    """Refuse a model that cannot be used. A missing key only gets a warning, since `check` itself needs none."""
    settings = eval.settings
    if settings.triggered_climb:  # Its limit needs the prices too.
        settings = settings.model_copy(update={"budget_usd": settings.triggered_climb.budget_usd})
    limit, missing = settings.budget_usd, dict[str, list[str]]()
    gateway = Gateway(settings, None if limit is None else Budget(limit, lambda _wanted, _limit: 0))
    try:
        for model in dict.fromkeys((*models, *climb_models)):
            gateway.vet(model)
            provider = provider_of(model)[0]
            if name := provider.missing_setting():
                missing.setdefault(name, []).append(model)
            elif provider.secrets:
                gateway.connect(provider)
    finally:
        run_blocking(gateway.close())
    return [
        f"{name} is not set, so a run may be unable to call {', '.join(some)}.{without_claude(settings, some)}"
        for name, some in missing.items()
    ]


class _NoModel:
    """Stands in for the model while the app's code is imported."""

    called = False

    async def send(self, request: Json) -> Call:
        self.called = True
        raise CallFailed("`check` calls no model.", "app")


def _check_code(eval: Eval, variant: Variant) -> list[str]:
    model = _NoModel()
    try:
        run_blocking(load_code(eval, variant, model))
    except BadInput:
        if not model.called:
            raise
        return ["The app's code calls a model as it is imported, so only a run can tell whether it loads."]
    return []
