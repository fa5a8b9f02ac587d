"""The skill for coding agents names only commands, flags and settings that exist."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

from evalclimb.cli.main import app
from evalclimb.core.settings.climb import ClimbSettings

ROOT = Path(__file__).parents[2]
SKILL = ROOT / "plugin" / "skills" / "evalclimb" / "SKILL.md"
_, HEAD, BODY = SKILL.read_text().split("---\n", 2)
SPANS = re.findall(r"(?<!`)`([^`\n]+)`(?!`)", BODY)
COMMANDS = sorted({text for text in [*BODY.splitlines(), *SPANS] if text.startswith("evalclimb ")})


def flags_of(command):
    return {name for argument in app[command].assemble_argument_collection() for name in argument.names}


@pytest.mark.parametrize("line", COMMANDS)
def test_each_command_parses(line):
    _, name, *arguments = shlex.split(line)
    assert name in app
    if arguments:
        assert app.parse_args([name, *arguments], exit_on_error=False)[0] is app[name].default_command


def test_each_flag_belongs_to_a_command_that_the_skill_uses():
    used = {line.split()[1] for line in COMMANDS}
    named = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", BODY))
    assert used >= {"build-eval", "failures", "verdict", "hillclimb"} and len(named) > 10
    assert named - {flag for command in used for flag in flags_of(command)} == set()


def test_each_setting_of_a_climb_exists():
    named = set(re.findall(r"`hillclimb\.(\w+)`", BODY))
    assert named and named <= ClimbSettings.model_fields.keys()


def test_the_manifests_name_this_skill_and_version():
    plugin = json.loads((ROOT / "plugin/.claude-plugin/plugin.json").read_text())
    market = json.loads((ROOT / ".claude-plugin/marketplace.json").read_text())
    head, project = yaml.safe_load(HEAD), tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (
        market["plugins"] == [{"name": plugin["name"], "source": "./plugin"}]
        and plugin["version"] == project["version"]
    )
    assert head["name"] == SKILL.parent.name and len(head["description"]) <= 1024
