"""The scratch folder in which a program proposes: it gets the editable files, and what it changes is the patch."""

import asyncio
import json
import os
import re
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, cast

from evalclimb.apps.isolation.workspaces.workspace import Blueprint, Workspace
from evalclimb.core.errors import ProposalFailed
from evalclimb.core.eval import Eval
from evalclimb.core.evidence import Evidence, Library, Proposal
from evalclimb.core.records import Json
from evalclimb.core.text import clean, shorten

SETTINGS_FILE = "api-settings.json"
_LONGEST_RATIONALE = 8000
_LITTER = re.compile(r"/\.(?!\./)|\.(log|bak|orig|rej|tmp)$|~$|/nohup\.out$")
"""What a proposer leaves without meaning it as part of the patch: an agent's own state, logs and backups."""


@dataclass(frozen=True)
class Scratch:
    workspace: Workspace
    library: Path
    protected: list[Path]
    """What the program may not write: the library, and the user's own copies of the editable files."""
    given: dict[str, str]
    """The files that the folder started with."""
    settings: Json
    """The editable API settings, as they started."""

    def proposal(self, rationale: str) -> Proposal | None:
        """What has been changed in the folder, or None if nothing has."""
        files = _changed_files(self.workspace, self.given)
        changed = _changed_settings(files.pop(SETTINGS_FILE, None), self.settings) if self.settings else {}
        if not files and not changed:
            return None
        return Proposal(files=files, settings=changed, rationale=shorten(rationale.strip(), _LONGEST_RATIONALE))


@asynccontextmanager
async def scratch_for(eval: Eval, evidence: Evidence) -> AsyncGenerator[Scratch]:
    settings = {name: evidence.settings.get(name) for name in evidence.editable_settings}
    given = evidence.files | ({SETTINGS_FILE: json.dumps(settings, indent=2) + "\n"} if settings else {})
    with closing(Workspace(Blueprint.around(eval.folder, given))) as workspace:
        workspace.put(given)
        library = workspace.top / "library"
        await asyncio.to_thread(_write_out, evidence.library, library)
        protected = [library, *((eval.folder / name).resolve() for name in evidence.files), *eval.hidden]
        yield Scratch(workspace, library, protected, given, settings)


def _write_out(library: Library, folder: Path) -> None:
    """The folder is beside the one that the command starts in, so nothing in it can become part of the patch."""
    folder.mkdir()
    for name, text in library.read(library):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(clean(text).encode())
    for path in (*folder.rglob("*"), folder):
        path.chmod(0o555 if path.is_dir() else 0o444)


def _changed_files(workspace: Workspace, given: dict[str, str]) -> dict[str, str | None]:
    folders = {str(folder) for name in given for folder in PurePosixPath(name).parents}

    def is_meant(name: str) -> bool:
        """Only what is new in a name makes it litter: a skill's new file is under `.claude` like the others."""
        known = next((str(folder) for folder in PurePosixPath(name).parents if str(folder) in folders), "")
        return name in given or not _LITTER.search("/" + name.removeprefix(f"{known}/"))

    names = [name for name in workspace.changes() if is_meant(workspace.relative(name))]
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
