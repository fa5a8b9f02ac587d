"""Claude Code as the proposer. It has file tools alone, and they reach only the editable files and the library."""

import re
from pathlib import Path

from evalclimb.apps.claude_code.agent import Agent, rule
from evalclimb.apps.entry import snapshot_of
from evalclimb.apps.isolation.commands import CommandRunner
from evalclimb.climb.proposers.briefing import tagged
from evalclimb.climb.proposers.opening import opening_brief
from evalclimb.climb.proposers.programs.scratch import scratch_for
from evalclimb.core.errors import ProposalFailed
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Evidence, Proposal
from evalclimb.core.protocols import Model
from evalclimb.core.settings.app import ApiSettings

_TOOLS = "Read,Glob,Grep,Edit,Write"
_PROTECTED, _RENAMED = (
    re.compile(r"(?<![^/])\.(?=claude(-plugin)?/)"),
    re.compile(r"(?<![^/])dot-(?=claude(-plugin)?/)"),
)
"""Claude Code lets nobody but a person approve an edit under `.claude`, so that folder gets another name."""


class ClaudeCodeProposer:
    def __init__(self, eval: Eval) -> None:
        settings = eval.settings.hillclimb.proposer
        assert settings.claude_code
        self._eval, self._model = eval, settings.claude_code.model
        self._agent = Agent(settings.claude_code, eval.folder, "hillclimb.proposer.claude_code")
        overrides = ApiSettings(model=self._model, effort=settings.effort)
        self._runner = CommandRunner(eval, snapshot_of(eval), settings.timeout, overrides=overrides)

    async def propose(self, evidence: Evidence, model: Model) -> Proposal | None:
        names = {_PROTECTED.sub("dot-", name): name for name in evidence.files}
        shown = evidence.model_copy(update={"files": {new: evidence.files[name] for new, name in names.items()}})
        async with scratch_for(self._eval, shown) as scratch:
            workspace = scratch.workspace
            editable = workspace.top / workspace.home.relative_to(workspace.top).parts[0]
            argv = self._agent.command(self._model, workspace.top, [rule("Edit", editable)])
            # The files under edit are its material: it must not load them as its own instructions, skills or hooks.
            argv += ["--setting-sources=", "--disable-slash-commands", "--no-session-persistence", f"--tools={_TOOLS}"]
            argv += ["--append-system-prompt", _instructions()]
            env = self._agent.environment(self._model, workspace.top, self._runner.env)
            env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = env["CLAUDE_CODE_DISABLE_ATTACHMENTS"] = "1"  # `@path` stays text.
            brief = [tagged("library_folder", str(scratch.library)), *(x["text"] for x in opening_brief(shown, True))]
            finished, session = await self._runner.run(argv, workspace, scratch.protected, "\n".join(brief), model, env)
            answer = self._agent.answer_of(finished)
            if answer.status != "ok":
                raise next(iter(session.outages.values()), None) or ProposalFailed(answer.error)
            proposal = scratch.proposal(answer.output)
        if proposal is None:
            return None
        files = {names.get(name) or _RENAMED.sub(".", name): text for name, text in proposal.files.items()}
        return proposal.model_copy(update={"files": files})


def _instructions() -> str:
    """Those of a model that proposes, with another ending."""
    shared, own = ((Path(__file__).parent / name).read_text("utf-8") for name in ("../propose.md", "claude_code.md"))
    return shared.partition("# How to finish")[0] + own
