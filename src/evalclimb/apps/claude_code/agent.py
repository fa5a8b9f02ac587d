"""How Claude Code is found, started with nothing of the user's own setup, and its result read."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from evalclimb.apps.isolation.environment import find_program
from evalclimb.apps.isolation.processes import Finished
from evalclimb.core.errors import BadInput
from evalclimb.core.json_values import as_list, as_object, parse_json
from evalclimb.core.records import Answer
from evalclimb.core.settings.claude_code import AgentSettings
from evalclimb.core.text import as_text, clean, shorten, to_json
from evalclimb.providers import has_prefix, provider_of

CONFIG = ".claude-home"
"""Its own settings and state, at the top of a workspace."""
MEMORY_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
_INHERITED = re.compile(r"PATH|LANG|LC_\w+|TZ|SHELL|VIRTUAL_ENV|UV_NO_SYNC|LD_LIBRARY_PATH")
_SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE",
    "CLAUDE_CODE_DISABLE_FAST_MODE",
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST",  # A project's settings cannot send its calls past the proxy.
)
_PATTERN_SIGNS = re.compile(r"[][()*\\]")
INSTALL = "pip install 'evalclimb[claude-code]'"


class Agent:
    """The Claude Code binary, and what to start it with."""

    def __init__(self, settings: AgentSettings, folder: Path, setting: str) -> None:
        """Raises `BadInput` if there is no binary."""
        self._settings, self._setting = settings, setting
        named = settings.program and find_program(settings.program, folder, os.environ, f"{setting}.program")
        if not (found := named or installed_program()):
            raise BadInput(f"`{setting}` needs Claude Code: {INSTALL}, or put `claude` on the PATH.")
        self.program = Path(found).resolve()  # An update in mid-run moves the link, and leaves this file.

    def command(self, model: str, top: Path, allowed: Iterable[str]) -> list[str]:
        """The start of its command line in the workspace `top`. It reads the prompt on standard input.

        Whatever would need a permission that is not `allowed` is denied, as nobody is there to ask.
        """
        names = (*MEMORY_FILES, ".claude/CLAUDE.md", ".claude/rules/**")
        above = [str(folder / name) for folder in (top, *top.parents) for name in names]
        settings = {"claudeMdExcludes": above, "permissions": {"allow": [rule("Read", top), *allowed]}}
        return [
            *(str(self.program), "--print", "--output-format", "json", "--strict-mcp-config"),
            *("--model", provider_of(model)[1], "--max-turns", str(self._settings.max_turns)),
            *("--permission-mode", "dontAsk", "--settings", to_json(settings)),
        ]

    def environment(self, model: str, top: Path, ours: Mapping[str, str]) -> dict[str, str]:
        """Its variables, of which only a few are `ours`. It looks for skills in each folder up to its home."""
        env = {name: value for name, value in ours.items() if _INHERITED.fullmatch(name)}
        env |= dict.fromkeys(_SWITCHES, "1") | {"HOME": str(top), "CLAUDE_CONFIG_DIR": str(top / CONFIG)}
        env |= {"CLAUDE_CODE_TMPDIR": str(top / ".tmp"), "CLAUDE_CODE_MAX_RETRIES": "0"}  # The gateway retries.
        return env | ({"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"} if has_prefix(model) else {})

    def answer_of(self, finished: Finished) -> Answer:
        """Its last message, or how it failed. Raises `BadInput` for a binary that does not take our options."""
        printed = as_list(parse_json(finished.stdout))  # A project's `verbose` makes it a list of every event.
        result = as_object(printed[-1]) if printed else None
        if not result or result.get("type") != "result":
            if re.search(r"^error: (unknown option|option .* is invalid)", finished.stderr, re.MULTILINE):
                fix = f"Update it, or {INSTALL}."
                raise BadInput(f"{self.program} is too old for `{self._setting}`. {fix}", finished.stderr.strip())
            return Answer("", "error", f"Claude Code {finished.failure or 'printed no result'}", "app")
        text = clean(as_text(result.get("result") or ""))
        if result.get("subtype") == "error_max_turns":
            why = f"Claude Code was not done after {self._settings.max_turns} turns. Raise `{self._setting}.max_turns`."
            return Answer(text, "truncated", why, "app")
        if result.get("is_error"):
            why = text or " ".join(map(as_text, as_list(result.get("errors"))))
            return Answer("", "error", f"Claude Code failed: {shorten(clean(why), 2000)}", "app")
        return Answer(text)


def rule(tool: str, folder: Path) -> str:
    """The permission to use a tool on all that is in a folder. A rule is a pattern, whose signs a name may hold."""
    return f"{tool}(/{_PATTERN_SIGNS.sub('?', str(folder))}/**)"


def installed_program() -> str | None:
    """The binary in Anthropic's `claude-agent-sdk` package, which is not imported, or else the one on the PATH."""
    spec = find_spec("claude_agent_sdk")
    bundled = spec and spec.origin and shutil.which(Path(spec.origin).with_name("_bundled") / "claude")
    return bundled or shutil.which("claude")
