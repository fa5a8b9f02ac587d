"""Any program as the proposer: it edits a scratch copy of the editable files, and prints its reasons."""

import asyncio
import json
import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from evalclimb.apps.entry import command_files, snapshot_of
from evalclimb.apps.files import name_in
from evalclimb.apps.isolation.commands import CommandRunner
from evalclimb.apps.isolation.environment import find_program, joined, named_path, with_path
from evalclimb.apps.isolation.workspaces.workspace import Blueprint, Workspace
from evalclimb.core.errors import ProposalFailed
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Evidence, Library, Proposal
from evalclimb.core.protocols import Model
from evalclimb.core.records import Json
from evalclimb.core.settings.remote import remote_secrets
from evalclimb.core.text import clean, shorten, to_json

SETTINGS_FILE = "api-settings.json"
_SETTING = "hillclimb.proposer.command"
_LONGEST_RATIONALE = 8000
_LITTER = re.compile(r"/\.(?!\./)|\.(log|bak|orig|rej|tmp)$|~$|/nohup\.out$")
"""What a proposer leaves without meaning it as part of the patch: an agent's own state, logs and backups."""


class CommandProposer:
    def __init__(self, eval: Eval) -> None:
        self._eval, self._settings = eval, eval.settings.hillclimb.proposer
        self._command = self._settings.command or []
        command_files(eval, self._command, _SETTING)
        self._snapshot = snapshot_of(eval)
        # An agent that is logged in some other way keeps to that. One that would use our key is metered instead.
        has_key = bool(os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN"))
        self._runner = CommandRunner(eval, self._snapshot, self._settings.timeout, metered=has_key)
        for name in remote_secrets(eval.settings.remote):  # They open every held-out case.
            self._runner.env.pop(name, None)

    async def propose(self, evidence: Evidence, model: Model) -> Proposal | None:
        settings = {name: evidence.settings.get(name) for name in evidence.editable_settings}
        given = evidence.files | ({SETTINGS_FILE: json.dumps(settings, indent=2) + "\n"} if settings else {})
        protected = [*((self._eval.folder / name).resolve() for name in evidence.files), *self._eval.hidden]
        with closing(Workspace(Blueprint.around(self._eval.folder, given))) as workspace:
            workspace.put(given)
            library = workspace.top / "library"
            await asyncio.to_thread(_write_out, evidence.library, library)
            stdin = to_json(evidence.model_dump(mode="json") | {"library": str(library)})
            argv, protected = self._argv(evidence, workspace), [library, *protected]
            finished, session = await self._runner.run(argv, workspace, protected, stdin, model)
            if finished.failure and session.outages:
                raise next(iter(session.outages.values()))
            if finished.failure:
                raise ProposalFailed(f"`{Path(self._command[0]).name}` {finished.failure}")
            files = _changed_files(workspace, given)
        changed = _changed_settings(files.pop(SETTINGS_FILE, None), settings) if settings else {}
        if not files and not changed:
            return None
        return Proposal(files=files, settings=changed, rationale=shorten(finished.stdout.strip(), _LONGEST_RATIONALE))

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


def _write_out(library: Library, folder: Path) -> None:
    """The folder is beside the one that the command starts in, so nothing in it can become part of the patch."""
    folder.mkdir()
    for name, text in library.read(library):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(clean(text).encode())
    for path in (*folder.rglob("*"), folder):
        path.chmod(0o555 if path.is_dir() else 0o444)


def _changed_files(workspace: Workspace, given: dict[str, str]) -> dict[str, str | None]:
    names = [
        x for x in workspace.changes() if (name := workspace.relative(x)) in given or not _LITTER.search(f"/{name}")
    ]
    now = workspace.read(names, given, everywhere=True)
    for name in given.keys() - now.keys():
        if os.path.lexists(workspace.home / name):
            raise ProposalFailed(f"{name} is no longer a UTF-8 text file of at most 4 MB.")
    return {name: now.get(name) for name in sorted({*given, *now}) if now.get(name) != given.get(name)}


def _changed_settings(text: str | None, before: Json) -> Json:
    try:
        after: Any = json.loads(text or "{}")
    except ValueError as error:
        raise ProposalFailed(f"{SETTINGS_FILE} is not valid JSON: {error}") from None
    if not isinstance(after, dict):
        raise ProposalFailed(f"{SETTINGS_FILE} must hold a JSON object.")
    changed = {name: value for name, value in cast("Json", after).items() if value != before.get(name)}
    return changed | {"params": {}} if changed.get("params", {}) is None else changed
