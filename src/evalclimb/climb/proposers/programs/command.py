"""Any program as the proposer: it edits a scratch copy of the editable files, and prints its reasons."""

import os
from pathlib import Path

from evalclimb.apps.entry import command_files, snapshot_of
from evalclimb.apps.files import name_in
from evalclimb.apps.isolation.commands import CommandRunner
from evalclimb.apps.isolation.environment import find_program, joined, named_path, with_path
from evalclimb.apps.isolation.workspaces.workspace import Workspace
from evalclimb.climb.proposers.programs.scratch import scratch_for
from evalclimb.core.errors import ProposalFailed
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Evidence, Proposal
from evalclimb.core.protocols import Model
from evalclimb.core.text import to_json

_SETTING = "hillclimb.proposer.command"


class CommandProposer:
    def __init__(self, eval: Eval) -> None:
        self._eval, self._settings = eval, eval.settings.hillclimb.proposer
        self._command = self._settings.command or []
        command_files(eval, self._command, _SETTING)
        self._snapshot = snapshot_of(eval)
        # An agent that is logged in some other way keeps to that. One that would use our key is metered instead.
        has_key = bool(os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN"))
        self._runner = CommandRunner(eval, self._snapshot, self._settings.timeout, metered=has_key)

    async def propose(self, evidence: Evidence, model: Model) -> Proposal | None:
        async with scratch_for(self._eval, evidence) as scratch:
            stdin = to_json(evidence.model_dump(mode="json") | {"library": str(scratch.library)})
            argv = self._argv(evidence, scratch.workspace)
            finished, session = await self._runner.run(argv, scratch.workspace, scratch.protected, stdin, model)
            if finished.failure and session.outages:
                raise next(iter(session.outages.values()))
            if finished.failure:
                raise ProposalFailed(f"`{Path(self._command[0]).name}` {finished.failure}")
            return scratch.proposal(finished.stdout)

    def _argv(self, evidence: Evidence, workspace: Workspace) -> list[str]:
        """Its script is where the user put it. An editable file is the one in the scratch folder."""
        argv = [find_program(self._command[0], self._eval.folder, self._runner.env, _SETTING)]
        for argument in self._command[1:]:
            if (path := named_path(argument, self._eval.folder, self._snapshot.source)) and not path.is_dir():
                names = (name_in(self._eval, one) for one in (path, path.parent.resolve() / path.name))
                name = next((name for name in names if name in evidence.files), None)
                argument = with_path(argument, joined(workspace.home, name) if name else path)
            argv.append(argument)
        return argv
