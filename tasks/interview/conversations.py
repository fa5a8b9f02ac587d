"""What `build-eval` asks when the cases are scenarios: who plays the user, and which tools a prompt has."""

import os
import re
from pathlib import Path

from evalclimb.apps.tools import parse_tools
from evalclimb.core.default_models import USER, beside
from evalclimb.core.errors import BadInput
from evalclimb.core.messages.scenarios import app_fields, scenario_of
from evalclimb.core.records import Json
from evalclimb.datasets.importers.messages import INPUT_NAMES

from .app_choice import app_files
from .progress import Interview

_NONE = "none"
_READS_SCENARIO = re.compile(r"""\{\{?\s*scenario\s*\}|["']scenario["']|\.scenario\b""")
_TOOL_FILES = ("tools.yaml", "tools.yml", "tools.json")


def choose_user(interview: Interview) -> None:
    """Ask who plays the user, if the cases are scenarios. An answer is never kept for an app that cannot talk."""
    if interview.progress.app.get("recorded") and interview.given.simulated_user is None:
        interview.forget("simulated_user")
        return
    if interview.asks("simulated_user") and not _are_scenarios(interview):
        return

    def usable(model: str) -> str:
        if not model:
            raise BadInput(f"Give a model's id, such as {USER}, or `{_NONE}`.")
        if model != _NONE:
            interview.run.context.gateway.prepare(model)
        return model

    named = interview.named_models()
    text = (
        "\nThe cases are scenarios. A model can play the user in each, and talk to the app, which never sees the "
        f"scenario. Which model? Give `{_NONE}` if the app is meant to read them."
    )
    interview.ask("simulated_user", text, (beside([USER], named) or named)[0], usable)


def _are_scenarios(interview: Interview) -> bool:
    """A field of that name is no scenario to play if the case has a question beside it, or the app's code reads it."""
    inputs = [one.input for one in interview.progress.draft.kept if scenario_of(one.input) is not None]
    if not inputs or any(app_fields(one).keys() & {*INPUT_NAMES, "messages", "turns"} for one in inputs):
        return False
    is_code = "system_prompt" not in interview.progress.app
    is_all = not any(map(app_fields, inputs))
    return (is_all and not is_code) or not any(map(_READS_SCENARIO.search, app_files(interview).values()))


def user_section(interview: Interview) -> Json:
    """The `simulated_user` key of the settings, if that question came up."""
    model = interview.progress.answers.get("simulated_user")
    return {} if model is None else {"simulated_user": None if model == _NONE else {"model": model, "max_turns": 20}}


def choose_tools(interview: Interview) -> None:
    """Give an app that is a prompt its tools. It is asked only for a conversation, with a file beside the prompt."""
    app = interview.progress.app
    if "model" not in app:
        if interview.given.tools not in (None, _NONE):
            raise BadInput("--tools is for an app that is a prompt. Your own code brings its tools with it.")
        return
    beside_prompt = (
        Path(app.get("system_prompt", "")).with_name(name) for name in _TOOL_FILES if "system_prompt" in app
    )
    found = next((path.as_posix() for path in beside_prompt if (interview.folder / path).is_file()), "")
    if interview.asks("tools") and not (found and user_section(interview).get("simulated_user")):
        return

    def read(name: str) -> str | None:
        if name == _NONE:
            return None
        if not os.path.isfile(interview.folder / name):  # noqa: PTH113
            raise BadInput(f"There is no file {name} in {interview.folder}. Give the file of tools, or `{_NONE}`.")
        parse_tools(name, (interview.folder / name).read_text("utf-8", "replace"))
        return name

    if tools := interview.ask("tools", f"Which file has the app's tools? Give `{_NONE}` if it has none.", found, read):
        interview.progress.app = app | {"tools": tools}
        interview.save()
