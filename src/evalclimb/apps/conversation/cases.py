"""Which of an eval's cases are played by its simulated user, and the refusal of those that cannot be."""

from collections.abc import Iterable
from typing import Any

from evalclimb.apps.conversation.user import check_player, user_fingerprint
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.messages.scenarios import SCENARIO, app_fields, scenario_of
from evalclimb.core.records import Case
from evalclimb.core.text import as_text

_SET_UP = (
    "Add `simulated_user: {}` to have a model play each scenario. If the app is meant to read them, write "
    "`simulated_user: null`."
)
_RESERVED = ("messages", "message", "turns", "session", "input")
"""Names under which an app is given the conversation itself."""


def played_scenario(eval: Eval, case: Case) -> Any:
    """The scenario that the simulated user plays for this case. None when the case goes to the app as it is."""
    return scenario_of(case.input) if eval.settings.simulated_user else None


def user_of(eval: Eval) -> str | None:
    """A fingerprint of who plays the user. Scores of a scenario compare only while it stays the same."""
    return user_fingerprint(user, with_version=False) if (user := eval.settings.simulated_user) else None


def played(eval: Eval) -> list[Case]:
    return [case for case in eval.cases if played_scenario(eval, case) is not None]


def unplayed(eval: Eval) -> list[Case]:
    return [case for case in eval.cases if played_scenario(eval, case) is None]


def check_scenarios(eval: Eval) -> None:
    """Refuse a simulated user that has nothing to play, and a case that it could not play."""
    if not eval.settings.simulated_user:
        return
    if not (cases := played(eval)):
        raise BadInput(
            '`simulated_user` plays the cases whose input is `{"scenario": "..."}`, and there is none. For a column '
            f"of that name, write `cases: {{path: {eval.settings.cases.path}, input: [scenario]}}`."
        )
    if eval.settings.simulated_user.function is not None:
        check_player(eval.settings.simulated_user)
    for case in cases:
        if not (scenario := scenario_of(case.input)) or not as_text(scenario).strip():
            raise BadInput(f"The `scenario` of case `{case.id}` is empty. Say who the user is, and what they want.")
        if name := next((name for name in _RESERVED if name in app_fields(case.input)), None):
            raise BadInput(
                f"The input of case `{case.id}` has `{name}` beside `scenario`, but the app gets the conversation "
                "under that name. Rename the field, or tell it in the scenario."
            )


def refuse_scenario_placeholder(names: Iterable[str], where: str) -> None:
    if SCENARIO in names:
        raise BadInput(f"{where} has the placeholder {{{{scenario}}}}, but only the simulated user sees it. Remove it.")


def missing_user(eval: Eval) -> str | None:
    """What to say of an eval whose inputs are nothing but scenarios, and whose settings say nothing of a user."""
    if "simulated_user" in eval.settings.model_fields_set or eval.settings.app.recorded or not eval.cases:
        return None
    if any(scenario_of(case.input) is None or app_fields(case.input) for case in eval.cases):
        return None
    return f"Each case's input is a `scenario`, but there is no simulated user, so the app would be sent it. {_SET_UP}"
