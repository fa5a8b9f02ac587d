"""Which app `build-eval` is to measure."""

import os
import re
import shlex
import shutil
from pathlib import Path

from evalclimb.apps.isolation.environment import git_root, is_shared
from evalclimb.apps.isolation.file_kinds import is_installed
from evalclimb.core import default_models
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Json
from evalclimb.datasets.readers.rows import SUFFIXES
from evalclimb.datasets.sampling import shared_ends
from evalclimb.providers import has_prefix

from .other_apps import agent_files, agent_section, is_about_triggers, node_section, skill_names, skill_options
from .progress import LOGGED, Interview, menu, picked

LOGGED_PROMPT = "logged-prompt"
_TEXT = (".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2")
_FORMS = (
    "file.py:function or file.ts:function, a prompt file, a skill, a command, a URL, a model's id, or a file of outputs"
)
_ON_A_MODEL = {"system_prompt", "skills", "instructions", "claude_code"}
"""The keys of an app for which the user chooses the model."""
_TRIGGERS = (
    "The app is an agent with the skills {}. A case is what a user asks the agent. Its `expected` is the name of the "
    "skill that should be loaded for it, or `none` for a request that is near their subject and needs none of them."
)
_LOGGED_AT = {"vertex:": r"claude-.*@", "": "claude-", "bedrock:": r"([a-z-]+\.)?anthropic\.", "openai:": r"gpt-\d|o\d"}


def choose_app(interview: Interview) -> None:
    options = _options(interview) if interview.needs_menu("app") else []
    if options and interview.asks("app"):
        interview.console.tell(f"\nThe app could be:\n{menu(options)}")

    def read(answer: str) -> tuple[str, Json]:
        return (name := _from_folder(interview, picked(answer, options))), _section(interview, name)

    def usable(model: str) -> str:
        if not model:
            raise BadInput(f"Give a model's id, such as {default_models.APP}.")
        interview.run.context.gateway.prepare(model)
        return model

    text = f"Which app is to be measured? Give {'a number, ' if options else ''}{_FORMS}."
    name, app = interview.ask("app", text if options else f"\n{text}", "1" if options else "", read)
    interview.progress.answers["app"] = name  # A later sitting has no menu to read a number from.
    interview.save()
    if _ON_A_MODEL.isdisjoint(app) != _ON_A_MODEL.isdisjoint(interview.progress.app or app):
        interview.forget("model")  # It was chosen for another kind of app.
    if not _ON_A_MODEL.isdisjoint(app):
        chosen = {"model": interview.ask("model", "Which model runs it?", _default_model(interview), usable)}
        app = {"claude_code": chosen | app["claude_code"]} if "claude_code" in app else chosen | app
    elif ("python" in app or "command" in app) and (model := interview.stated("model")):
        app["override"] = {"model": model}
    interview.progress.app = app
    interview.progress.editable = agent_files(interview, name) or interview.project.prompts_of(_entry_files(app))
    interview.save()


def _default_model(interview: Interview) -> str:
    """The model of the logs, at the provider whose ids look like it. Else that of the code, or the default."""
    logged = interview.progress.sampled.model or ""
    for prefix, pattern in _LOGGED_AT.items():
        if re.match(pattern, logged) and (not prefix or interview.has_key(prefix + logged)):
            return prefix + logged
    named = interview.named_models()
    return next(iter(default_models.beside([interview.project.model() or default_models.APP], named)), "")


def _options(interview: Interview) -> list[tuple[str, str]]:
    """The apps that the folder and the logs suggest. Without a key, those that need one come last."""
    project, sampled = interview.project, interview.progress.sampled
    options = [(entry, "your code, called with each input") for entry in project.entry_points()[:4]]
    prompts = [(name, "this system prompt, on a model") for name in project.prompts()[:3]]
    if sampled.system and not prompts:
        prompts.append((LOGGED_PROMPT, "the system prompt in your logs, on a model"))
    # Skills that a project publishes are its product, unless its code calls a model. Those that it installs seldom are.
    skills, installed = skill_options(interview, installed=False), skill_options(interview, installed=True)
    if skills and not any(project.calls_a_model(_file_of(entry)) for entry, _ in options):
        options, prompts = [], [*skills, *prompts, *options]
    else:
        prompts += skills
    prompts += [*installed, *((name, "these instructions, for an agent") for name in project.memory())]
    if not sampled.kept or sum(one.has_logged_answer for one in sampled.kept) < len(sampled.kept) / 2:
        return options + prompts
    logged = [(LOGGED, "run nothing, and grade the answers in your logs")]
    if interview.has_key(interview.given.model or _default_model(interview)):
        return options + prompts + logged
    keyed = [one for one in options if "anthropic" in project.text(_file_of(one[0])).lower()]
    locked = [(name, f"{note} (needs ANTHROPIC_API_KEY)") for name, note in keyed + prompts]
    return [one for one in options if one not in keyed] + logged + locked


def _file_of(entry: str) -> str:
    """The file of one of `Project.entry_points`."""
    return entry.rpartition(":")[0] or (shlex.split(entry)[-1] if re.match(r"\w+ ", entry) else entry)


def _from_folder(interview: Interview, answer: str) -> str:
    """The answer, with each path that is found only from where the command was typed named from the eval's folder."""

    def moved(word: str) -> str:
        name, colon, function = word.partition(":")
        is_here = os.path.isfile(name) or (word == answer and os.path.isdir(name))  # noqa: PTH112, PTH113
        elsewhere = not os.path.exists(interview.folder / name) and is_here  # noqa: PTH110
        return os.path.relpath(name, interview.folder) + colon + function if elsewhere else word

    whole = moved(answer)
    return whole if whole != answer else re.sub(r"""(?<!\S)[^\s'"]+(?!\S)""", lambda word: moved(word[0]), answer)


def needed_root(interview: Interview) -> str | None:
    """The `root` setting, if the app's files are outside the folder that an eval takes by default."""
    app, folder = interview.progress.app, interview.folder
    names = [*filter(None, [app.get("system_prompt")]), *interview.progress.editable, *_entry_files(app)]
    files = [path.resolve() for name in names if os.path.isfile(path := folder / name) and not is_installed(path)]  # noqa: PTH113
    default = git_root(folder) or folder
    both = Path(os.path.commonpath([default, *files]))
    return None if both == default or is_shared(both) else os.path.relpath(both, folder)


def _section(interview: Interview, answer: str) -> Json:
    """The `app` section for what the user typed."""
    sampled, is_file = interview.progress.sampled, len(answer) < 250 and (interview.folder / answer).is_file()
    if answer == LOGGED and any(one.has_logged_answer for one in sampled.kept):
        return {"recorded": LOGGED}
    if answer == LOGGED_PROMPT and sampled.system:
        return {"system_prompt": interview.write("prompt", "prompt.md", sampled.system)}
    if answer in (LOGGED, LOGGED_PROMPT):
        raise BadInput(f"The sources hold no logged {'answers' if answer == LOGGED else 'system prompt'}.")
    if files := agent_files(interview, answer):
        return agent_section(interview, files)
    if answer.startswith(("http://", "https://")):
        return {"http": {"url": answer}}
    if section := node_section(interview, answer):
        return section
    if answer.startswith("claude-") or has_prefix(answer):
        return {"model": answer}
    if is_file and answer.endswith(_TEXT):
        return {"system_prompt": answer}
    if is_file and answer.lower().endswith(SUFFIXES):
        return {"recorded": answer}
    if found := re.fullmatch(r"(.+\.py|[\w.]+):\w[\w.]*", answer):
        if found[1].endswith(".py") and not (interview.folder / found[1]).is_file():
            raise BadInput(f"There is no file {found[1]} in {interview.folder}.")
        return {"python": answer}
    if is_file and answer.endswith(".py"):
        raise BadInput(f"Say which function, as in {answer}:answer, or give a command, as in `python3 {answer}`.")
    try:
        words = shlex.split(answer)
    except ValueError:
        words = []
    if not words or not (shutil.which(words[0]) or shutil.which(interview.folder / words[0])):
        what = f"`{answer}` is no file or program here" if answer else "No app was found"
        raise BadInput(f"{what}. Give --app {_FORMS}.")
    return {"command": words}


def _entry_files(app: Json) -> list[str]:
    if "python" in app:
        module = app["python"].rpartition(":")[0]
        return [module if module.endswith(".py") else f"{module.replace('.', '/')}.py"]
    return [word for word in reversed(app.get("command", [])) if Path(word).suffix]


def app_files(interview: Interview) -> dict[str, str]:
    """The app's prompts and its entry point, for a model that writes cases or claims."""
    app = interview.progress.app
    names = [*filter(None, [app.get("system_prompt")]), *interview.progress.editable, *_entry_files(app)]
    files = {name: text for name in names[:6] if (text := interview.project.text(name))}
    if is_about_triggers(interview):
        files["what is measured"] = _TRIGGERS.format(", ".join(skill_names(interview)))
    system = interview.progress.sampled.system
    return files or ({"system prompt": system} if system else {})


def wrapper(interview: Interview) -> tuple[str, str]:
    """The fixed text around every logged input, if the app's own code is seen to add it."""
    if not _entry_files(interview.progress.app):
        return "", ""
    sampled = interview.progress.sampled.kept
    ends = shared_ends([one.input for one in sampled if one.origin == "traffic" and isinstance(one.input, str)])
    source = "\n".join(app_files(interview).values()).replace("\\n", "\n")

    def added(text: str) -> str:
        return text if len(text.strip()) >= 4 and all(line.strip() in source for line in text.splitlines()) else ""

    return added(ends[0]), added(ends[1])
