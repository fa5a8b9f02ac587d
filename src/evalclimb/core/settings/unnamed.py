"""Gives each role that names no model one at a provider that the other roles name."""

from collections.abc import Collection
from typing import TypeVar

from evalclimb.core.default_models import PROPOSER, USER, beside, is_elsewhere, judge_for
from evalclimb.core.settings.app import AppSettings
from evalclimb.core.settings.base import Section
from evalclimb.core.settings.climb import ClimbSettings, ProposerSettings
from evalclimb.core.settings.grader import BaseGraderSettings, GraderSettings, JudgeSettings, each_grader
from evalclimb.core.settings.simulated_user import SimulatedUserSettings

S = TypeVar("S", bound=Section)


def named_models(
    app: AppSettings, grader: GraderSettings, climb: ClimbSettings, user: SimulatedUserSettings | None
) -> list[str]:
    """The models that the user has named: the app's, the proposer's, the judges' and then the others."""
    judges = [x.model for x in each_grader(grader) if isinstance(x, JudgeSettings) and "model" in x.model_fields_set]
    agent = climb.proposer.claude_code
    is_named = "proposer" in climb.model_fields_set and (not agent or "model" in agent.model_fields_set)
    proposer = climb.proposer.called_model if is_named else None
    player = user.model if user and "model" in user.model_fields_set else None
    return list(filter(None, (app.api.model, proposer, *judges, climb.triage, *climb.models, player)))


def with_defaults(
    app: AppSettings, grader: GraderSettings, climb: ClimbSettings, user: SimulatedUserSettings | None
) -> dict[str, object]:
    """The sections whose default models would be at the Claude API, though the eval names another service."""
    named = named_models(app, grader, climb, user)
    if not any(map(is_elsewhere, named)):
        return {}

    def judged(one: BaseGraderSettings) -> BaseGraderSettings:
        if not isinstance(one, JudgeSettings) or "model" in one.model_fields_set:
            return one
        if not (judge := judge_for(app.api.model or "", named)):
            service = next(filter(is_elsewhere, named)).partition(":")[0]
            raise ValueError(
                f"`grader` needs a `model`, such as `{service}:ID`. The default judge is Claude, which this eval "
                "does not name."
            )
        return _with_default(one, model=judge)

    graders = [judged(one) for one in each_grader(grader)]
    judges = [one.model for one in graders if isinstance(one, JudgeSettings)]
    model = (beside([PROPOSER], named) or judges or named)[0]
    if "proposer" not in climb.model_fields_set:
        climb = _with_default(climb, proposer=ProposerSettings(model=model))
    elif (agent := climb.proposer.claude_code) and "model" not in agent.model_fields_set:
        proposer = _with_default(climb.proposer, claude_code=_with_default(agent, model=model))
        climb = _with_default(climb, proposer=proposer)
    if user and "model" not in user.model_fields_set:
        user = _with_default(user, model=(beside([USER], named) or named)[0])
    return {"grader": graders if isinstance(grader, list) else graders[0], "hillclimb": climb, "simulated_user": user}


def settings_at(models: Collection[str], grader: GraderSettings, climb: ClimbSettings) -> list[str]:
    """The settings that would move the judges, the proposer and triage from these models to others."""
    proposer = "claude_code.model" if climb.proposer.claude_code else "glossary" if climb.proposer.glossary else "model"
    named = [("grader.model", one.model) for one in each_grader(grader) if isinstance(one, JudgeSettings)]
    named += [(f"hillclimb.proposer.{proposer}", climb.proposer.called_model), ("hillclimb.triage", climb.triage)]
    return list(dict.fromkeys(setting for setting, model in named if model in models))


def _with_default(section: S, **fields: object) -> S:
    """A copy with other values, which still do not count as the user's own."""
    copy = section.model_copy()
    vars(copy).update(fields)
    return copy
