"""The `claude_code` sections of the app and of the proposer."""

from typing import Annotated

from pydantic import Field, PositiveInt

from evalclimb.core.default_models import APP, PROPOSER
from evalclimb.core.settings.base import OneOrMany, Section


class AgentSettings(Section):
    """What every run of Claude Code has. As it stands, it is the proposer's section."""

    model: str = Field(default=PROPOSER, min_length=1)
    max_turns: PositiveInt = 40
    """The most model calls for one user turn, apart from those of subagents."""
    program: str | None = None
    """The binary. By default that of the `claude-code` extra, else `claude` on the PATH."""


class ClaudeCodeSettings(AgentSettings):
    """Claude Code as the app."""

    model: str = Field(default=APP, min_length=1)
    cwd: str | None = None
    """The folder that it starts in. By default the nearest one, from the eval's up, that is set up for it."""
    skills: Annotated[list[str], OneOrMany] = []
    """Folders with skills that are in no `.claude/skills` and no plugin. They are installed in its new home."""
    plugins: Annotated[list[str], OneOrMany] | None = None
    """The folder of each plugin. By default those at the project's top, in a folder there, or in `plugins/`."""
    mcp: Annotated[list[str], OneOrMany] = []
    """Files that name MCP servers, such as `.mcp.json`. No other server is started."""
    allowed_tools: Annotated[list[str], OneOrMany] = []
    """Permission rules, such as `Bash(pytest *)`, beside reading the project, editing it and loading skills."""
