"""What Claude Code loads of a project: where it starts, and its instructions, skills and plugins."""

import os
from collections.abc import Collection, Iterable, Iterator
from hashlib import file_digest
from pathlib import Path

from evalclimb.apps.claude_code.agent import Agent
from evalclimb.apps.files import is_hidden
from evalclimb.apps.frozen import as_it_was, overlay_of
from evalclimb.apps.isolation.environment import joined, snapshot_root
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.skills import SKILL_FILE
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.records import Json

SETTING = "app.claude_code"
_MANIFEST = ".claude-plugin/plugin.json"
_PLUGIN_PLACES = ("", "*/", "plugins/*/")
_INSTRUCTIONS = ("CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md", f".claude/skills/*/{SKILL_FILE}")


class AgentProject:
    """The project of a `claude_code` app, as the run found it. Raises `BadInput` for settings that name nothing."""

    def __init__(self, eval: Eval) -> None:
        assert eval.settings.app.claude_code
        self._eval, self.settings = eval, eval.settings.app.claude_code
        self.root, home = snapshot_root(eval), eval.folder.resolve()
        if self.root == Path.home().resolve():
            raise BadInput("In your home folder, Claude Code would load your own settings. Move the eval to a project.")
        self.agent = Agent(self.settings, home, SETTING)
        set_up = (one for one in self._up_from(home) if any(self._glob(one, (*_INSTRUCTIONS, ".claude/*/*.md"))))
        self.start = self._named(self.settings.cwd, "cwd", folder=True) if self.settings.cwd else next(set_up, home)
        self.mcp = [self._named(name, "mcp") for name in self.settings.mcp]
        self._skill_folders = [self._named(name, "skills") for name in self.settings.skills]
        for name, folder in zip(self.settings.skills, self._skill_folders, strict=True):
            if not (self._skills_in(folder) or overlay_of(eval).files):
                raise BadInput(f"`{SETTING}.skills` names {name}, which has no {SKILL_FILE}. Name a skill's folder.")
        if self.settings.plugins is None:
            manifests = (place + _MANIFEST for place in _PLUGIN_PLACES)
            self.plugins = [path.parents[1] for path in self._glob_each([self.root, self.start], manifests)]
        else:
            self.plugins = [self._named(name, "plugins", folder=True) for name in self.settings.plugins]

    def entry_files(self) -> list[Path]:
        """The instructions and skills that it loads."""
        found = self._glob_each(self._up_from(self.start), _INSTRUCTIONS)
        found += self._glob_each(self.plugins, (_MANIFEST, f"skills/*/{SKILL_FILE}"))
        found += (path for folder in self._skill_folders for path in self._skills_in(folder))
        return [path for path in dict.fromkeys(found) if not is_hidden(self._eval, path)]

    def skills_to_install(self, files: Collection[Path], editable: Collection[Path]) -> list[Path]:
        """Of a variant's files, the folder of each listed or editable skill that it would not find by itself."""
        found = {folder / ".claude" / "skills" for folder in self._up_from(self.start)}
        found |= {plugin / "skills" for plugin in self.plugins}
        listed = {*self._skill_folders}
        skills = (path for path in files if path.name == SKILL_FILE and path.parents[1] not in found)
        return sorted(
            path.parent for path in skills if path in editable or not listed.isdisjoint((path, *path.parents[:2]))
        )

    def digests(self, snapshot: Snapshot) -> Json:
        """What its answers rest on beside the project's code: the binary, all Markdown, and its own folders."""
        own = {*self.plugins, *self._skill_folders, *(folder / ".claude" for folder in self._up_from(self.start))}
        own -= {self.root, self.start}  # These hold the user's logs and outputs too.
        apart, digests = {*snapshot.hidden, *snapshot.editable}, {"": str(self.agent.program.stat().st_size)}
        for name in snapshot.layout.copied:
            places = (path := self.root / name, *path.parents)
            is_read = path.suffix == ".md" or path in self.mcp or not own.isdisjoint(places)
            if is_read and apart.isdisjoint(places) and path.name not in ("settings.local.json", "CLAUDE.local.md"):
                with snapshot.source(path).open("rb") as file:
                    digests[name] = file_digest(file, "sha256").hexdigest()
        return digests

    def _up_from(self, folder: Path) -> list[Path]:
        return [one for one in (folder, *folder.parents) if one.is_relative_to(self.root)]

    def _skills_in(self, folder: Path) -> list[Path]:
        return [folder] if folder.name == SKILL_FILE else list(self._glob(folder, (SKILL_FILE, f"*/{SKILL_FILE}")))

    def _glob_each(self, folders: Iterable[Path], patterns: Iterable[str]) -> list[Path]:
        patterns = list(patterns)
        return list(dict.fromkeys(path for folder in folders for path in self._glob(folder, patterns)))

    def _glob(self, folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
        copy = as_it_was(self._eval, folder)
        return (folder / path.relative_to(copy) for pattern in patterns for path in sorted(copy.glob(pattern)))

    def _named(self, name: str, key: str, folder: bool = False) -> Path:
        """The path that a setting names."""
        path = joined(self._eval.folder.resolve(), name)
        if not path.is_relative_to(self.root):
            fix = "Set `root` to a folder that holds both it and the eval."
            raise BadInput(f"`{SETTING}.{key}` names {name}, which is outside the project, {self.root}. {fix}")
        if not (os.path.isdir if folder else os.path.exists)(as_it_was(self._eval, path)):
            what = "folder" if folder else "file or folder"
            raise BadInput(f"`{SETTING}.{key}` names {name}, which is no {what}. Paths start from {self._eval.folder}.")
        return path
