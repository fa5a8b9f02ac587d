"""Skills: the model sees each one's name and description, and loads the rest through a tool."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import yaml

from evalclimb.core.errors import BadInput
from evalclimb.core.records import Json

SKILL_FILE = "SKILL.md"
SKILL_TOOL: Json = {
    "name": "skill",
    "description": (
        "Load the full instructions of one of the skills listed in the system prompt. "
        "To read another file that a loaded skill refers to, call this again with `file`."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The skill's name."},
            "file": {"type": "string", "description": "A path within the skill. Leave it out for the instructions."},
        },
        "required": ["name"],
    },
}
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---[ \t]*(?:\r?\n|$)", re.DOTALL)
_FIELD = re.compile(r"^(\w+):[ \t]*(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    description: str
    body: str
    files: Mapping[str, str]


def parse_skills(files: Mapping[str, str]) -> dict[str, Skill]:
    """A folder with a SKILL.md is one skill. Any other Markdown file is a skill by itself."""
    paths = {PurePosixPath(name): text.removeprefix("\ufeff") for name, text in sorted(files.items())}
    folders = {path.parent for path in paths if path.name.lower() == "skill.md"}
    skills: dict[str, Skill] = {}
    for path, text in paths.items():
        main = path.name.lower() == "skill.md"
        if not main and (not folders.isdisjoint(path.parents) or path.suffix != ".md" or path.stem == "README"):
            continue
        fields, body = _split(text)
        name = skill_name(text, path.parent.name if main else path.stem)
        description = " ".join(str(fields.get("description") or "").split())
        if not description:
            raise BadInput(f"The skill {path} has no description. Start it with `---`, `description: ...` and `---`.")
        if name in skills:
            raise BadInput(f"Two skills are named `{name}`. Rename the one in {path}.")
        others = [other for other in paths if main and other != path and path.parent in other.parents]
        skills[name] = Skill(description, body, {str(x.relative_to(path.parent)): paths[x] for x in others})
    return skills


def skill_name(text: str, otherwise: str) -> str:
    """The name in a skill's front matter, or `otherwise`, which is that of its folder or file."""
    return str(_split(text.removeprefix("\ufeff"))[0].get("name") or otherwise or "skill").strip()


def listing(skills: Mapping[str, Skill]) -> str:
    lines = "\n".join(f"- {name}: {skill.description}" for name, skill in skills.items())
    return (
        "These skills are available. When one fits the request, load it with the `skill` tool before you answer, "
        f"and follow it. When none fits, answer without one.\n\n<skills>\n{lines}\n</skills>"
    )


def load_skill(skills: Mapping[str, Skill], given: Json) -> tuple[str, bool]:
    """The tool's result, and whether it is an error."""
    skill, file = skills.get(str(given.get("name"))), str(given.get("file") or "SKILL.md").removeprefix("./")
    if skill is None:
        return f"There is no such skill. The skills are: {', '.join(skills)}.", True
    others = f"Other files in this skill: {', '.join(skill.files) or 'none'}."
    if file == "SKILL.md":
        return (f"{skill.body}\n\n{others}" if skill.files else skill.body), False
    return (skill.files[file], False) if file in skill.files else (f"There is no such file. {others}", True)


def _split(text: str) -> tuple[Json, str]:
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    # People write `description: Use when: ...`, which is not YAML and still clear.
    fields: Any = dict(_FIELD.findall(found[1]))
    with suppress(yaml.YAMLError, AttributeError, RecursionError):
        parsed = yaml.load(found[1], yaml.BaseLoader)
        fields = {name: value for name, value in parsed.items() if isinstance(value, str)}
    return fields, text[found.end() :].lstrip("\r\n")
