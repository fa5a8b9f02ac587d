"""The `app` section for a skill, a project of Claude Code, and a Node or TypeScript app."""

import os
import re
from pathlib import Path

from evalclimb.apps.claude_code.agent import INSTALL, installed_program
from evalclimb.apps.discovery import node
from evalclimb.apps.isolation.environment import git_root, joined
from evalclimb.apps.skills import SKILL_FILE, skill_name
from evalclimb.core.errors import BadInput
from evalclimb.core.json_values import as_list
from evalclimb.core.records import Json
from evalclimb.core.text import as_text, plural

from .progress import Interview

_MOST_OFFERED = 3


def skill_options(interview: Interview, installed: bool) -> list[tuple[str, str]]:
    """The skills under `.claude` and the like, or else the others. Several in one folder are offered together too."""
    folders: dict[str, list[str]] = {}
    for skill in (Path(name).parent for name in interview.project.skills):
        if any(part[0] == "." and part != ".." for part in skill.parts) == installed:
            folders.setdefault(str(skill.parent), []).append(str(skill))
    several = [(name, plural(len(some), "skill")) for name, some in folders.items() if len(some) > 1]
    each = [(name, "this skill") for some in folders.values() for name in some]
    where = "in Claude Code" if installed_program() else "on a model"
    return [(name, f"{what}, {where}") for name, what in several[:_MOST_OFFERED] + each[:_MOST_OFFERED]]


def agent_files(interview: Interview, answer: str) -> list[str]:
    """The SKILL.md files or the CLAUDE.md that the user has named, by a file or a folder."""
    if not answer or not os.path.exists(path := interview.folder / answer):  # noqa: PTH110
        return []
    if path.name in (SKILL_FILE, "CLAUDE.md"):
        return [answer]
    found = [*path.glob(SKILL_FILE)] or sorted(path.glob(f"*/{SKILL_FILE}"))
    return [os.path.relpath(one, interview.folder) for one in found]


def agent_section(interview: Interview, files: list[str]) -> Json:
    """Claude Code with these files. Where it is not installed, a model with the same skills or instructions."""
    folders = [str(Path(name).parent) for name in files if name.endswith(SKILL_FILE)]
    if not installed_program():
        interview.console.say(f"Claude Code is not installed, so this runs on a model alone. To use it: {INSTALL}")
        return {"skills": files if "." in folders else folders} if folders else {"instructions": files}
    path = joined(interview.folder, files[0])
    home = next((up.parent for up in path.parents if up.name == ".claude"), None if folders else path.parent)
    if home:
        is_above = interview.folder.is_relative_to(home)
        return {"claude_code": {} if is_above else {"cwd": os.path.relpath(home, interview.folder)}}
    # The skills beside it are installed too, since a skill triggers in competition with them.
    shelf, root = path.parents[1], os.path.commonpath([git_root(interview.folder) or interview.folder, path])
    has_rivals = shelf.name == "skills" and shelf.is_relative_to(root)
    listed = [os.path.relpath(shelf, interview.folder)] if has_rivals else folders
    return {"claude_code": {"skills": listed}}


def skill_names(interview: Interview) -> list[str]:
    """The names of the skills under test."""
    texts = {joined(interview.folder, x): interview.project.text(x) for x in interview.progress.editable}
    return [skill_name(text, path.parent.name) for path, text in texts.items() if path.name == SKILL_FILE]


def is_about_triggers(interview: Interview) -> bool:
    """Whether the app is a skill, and every expected answer so far names a skill or `none`."""
    names = {*skill_names(interview)}
    expected = (as_text(item).strip() for one in interview.progress.draft.kept for item in as_list(one.expected))
    rivals = {joined(interview.folder, name).parent.name for name in interview.project.skills} if names else ()
    return bool(names) and all(one in names or one in rivals or one.lower() in ("none", "false") for one in expected)


def node_section(interview: Interview, answer: str) -> Json | None:
    """The command for `file.ts:function`, or for a module that has one such function. None for any other answer."""
    name, function = found.groups() if (found := re.fullmatch(r"(.+?)(?::([\w$]+))?", answer)) else ("", "")
    if not name.endswith(node.SUFFIXES) or not (function or os.path.isfile(interview.folder / name)):  # noqa: PTH113
        return None
    if not os.path.isfile(interview.folder / name):  # noqa: PTH113
        raise BadInput(f"There is no file {name} in {interview.folder}.")
    runner, code = node.runner_for(interview.folder, name), interview.project.text(name)
    functions = {one.name: one.parameter for one in node.exported_functions(code)}
    if not function and node.reads_stdin(code):
        return {"command": [runner, name]}
    if not function and "process.argv" in code:
        return {"command": ["sh", "-c", 'exec "$0" "$1" "$(cat)"', runner, name]}
    if not function and len(functions) != 1:
        raise BadInput(f"Say which function, as in {name}:{next(iter(functions), 'answer')}, or give a command.")
    function = function or next(iter(functions))
    if function == node.ROUTE:
        return {"command": [runner, _caller(interview), name, function, "request", node.body_field(code)]}
    is_text = all(isinstance(one.input, str) for one in interview.progress.sampled.kept)
    parameter = functions.get(function, "input")
    form = "messages" if parameter == "messages" else "text" if is_text and parameter else "json"
    return {"command": [runner, _caller(interview), name, function, form]}


def _caller(interview: Interview) -> str:
    """Write the script that calls a function. It holds nothing of the sources, so it belongs in git."""
    name = interview.progress.files["caller"] = interview.free_name("caller", "call-app.mjs")
    interview.save()
    if not (path := interview.folder / name).exists():
        path.write_bytes(node.CALLER.read_bytes())
    return name
