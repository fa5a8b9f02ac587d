"""Looks through a project for its app, its prompts and its logs, to offer as defaults. Nothing found is run."""

import ast
import os
import re
import shlex
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalclimb.apps.discovery import node
from evalclimb.apps.isolation.environment import git_root, is_shared, joined
from evalclimb.apps.isolation.file_kinds import CACHES, is_dependencies
from evalclimb.apps.repository.other_evals import OtherEvals
from evalclimb.apps.skills import SKILL_FILE
from evalclimb.core.errors import BadInput
from evalclimb.core.settings.cases import Source
from evalclimb.datasets.candidates import Origin
from evalclimb.datasets.importers import Importer
from evalclimb.datasets.readers.rows import SUFFIXES

_MOST_FILES, _DEEPEST = 5000, 4
_LARGEST_CODE, _LARGEST_DOCUMENT = 300_000, 20 << 20
_NOT_THE_APP = {"tests", "test", "docs", "build", "dist", "vendor", "migrations"}
_NOT_DATA = re.compile(
    r"(?i)(.*eval\.ya?ml|(.*-)?(labels|corrections|outputs)(-\d+)?\.jsonl|package.*|.*lock.*|tsconfig.*|.*\.txt)"
)
_PROMPT = re.compile(r"(?i).*(prompt|system|instruction).*\.(md|txt|prompt|j2|jinja2?)")
_VERBS = re.compile(
    r"route|classif|answer|respond|reply|predict|triage|handle|chat|ask|summar|extract|generate|run|app"
)
_CALLS_A_MODEL = re.compile(
    r"messages\.(create|stream|parse)|(completions|responses)\.create|/v1/messages|\b(generate|stream)(Text|Object)\("
)
_NOT_APP_CODE = re.compile(r".*\.(d|test|spec|config|min)\.[cm]?[jt]s|(.*-)?call-app(-\d+)?\.mjs")
_AGENTS_FOLDERS = (".claude", ".agents")
_RUNNERS = dict.fromkeys(node.SUFFIXES, "node") | {".py": "python3", ".rb": "ruby", ".sh": "sh"}
_ORDER: tuple[Origin, ...] = ("traffic", "ticket", "written")


@dataclass(frozen=True)
class FoundSource:
    path: str
    format: str
    origin: Origin


class Project:
    """An eval's folder and, if that holds no app, the repository around it. Names start from the eval's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._top = folder, git_root(folder) or folder

    @cached_property
    def _near(self) -> list[str]:
        return self._list(self.folder)

    @cached_property
    def _far(self) -> list[str]:
        """The rest of the repository, without the answers of its other evals."""
        if self._top == self.folder:
            return []
        others = OtherEvals(self.folder / "unwritten", self._top)
        return [x for x in self._list(self._top) if x.startswith("../") and not others.holds_answers(self.folder / x)]

    @cached_property
    def _holds_app(self) -> bool:
        near = self._of_app(self._near)
        has_code = any(Path(name).suffix in _RUNNERS and "grade" not in name for name in near)
        return has_code or any(_PROMPT.fullmatch(name) or Path(name).name == SKILL_FILE for name in near)

    @cached_property
    def files(self) -> list[str]:
        """The paths of the project's files: those in the eval's folder first, and the shallowest first."""
        return self._near if self._holds_app else self._near + self._far

    def _list(self, top: Path) -> list[str]:
        found, folders = list[str](), [top]
        for folder in folders:
            for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else ():
                if (
                    (path.name[0] == "." and path.name not in _AGENTS_FOLDERS)
                    or path.name in CACHES
                    or path.is_symlink()
                ):
                    continue
                if path.is_file():
                    found.append(os.path.relpath(path, self.folder))
                elif path.is_dir() and not is_dependencies(path) and _is_worth_a_look(path.relative_to(top).parts):
                    folders.append(path)
            if len(found) + len(folders) > _MOST_FILES:
                break
        return found[:_MOST_FILES]

    def text(self, name: str) -> str:
        path = self.folder / name
        small = os.access(path, os.R_OK) and path.is_file() and path.stat().st_size <= _LARGEST_CODE
        return path.read_text("utf-8", "replace") if small else ""

    @cached_property
    def _own(self) -> list[str]:
        return self._of_app(self._outside_skills(self.files))

    @cached_property
    def skills(self) -> list[str]:
        """The path of each skill's main file."""
        return [name for name in self._of_app(self.files) if Path(name).name == SKILL_FILE]

    def _outside_skills(self, names: list[str]) -> list[str]:
        """A skill's scripts and references, and an agent's settings, are no app, prompt or log."""
        folders = [name.removesuffix(SKILL_FILE) for name in self.skills if Path(name).parent.name not in ("", "..")]
        names = [name for name in names if not name.startswith(tuple(folders))]
        return [name for name in names if {*name.split("/")}.isdisjoint(_AGENTS_FOLDERS)]

    def memory(self) -> list[str]:
        """The project's CLAUDE.md, if it has one."""
        return [name for name in self.files if Path(name).name == "CLAUDE.md"][:1]

    def calls_a_model(self, name: str) -> bool:
        return bool(_CALLS_A_MODEL.search(self.text(name)))

    def _of_app(self, names: list[str]) -> list[str]:
        names = [name for name in names if not _NOT_APP_CODE.fullmatch(Path(name).name)]
        return [name for name in names if _NOT_THE_APP.isdisjoint(name.split("/")) and "test_" not in name]

    @cached_property
    def _code(self) -> dict[str, str]:
        return {name: self.text(name) for name in self._own if Path(name).suffix in _RUNNERS}

    def prompts(self) -> list[str]:
        return [name for name in self._own if _PROMPT.fullmatch(name)]

    def prompts_of(self, entries: list[str]) -> list[str]:
        """The text files that the code in these files mentions by name.

        Outside the eval's folder, many may share a name. One counts there if the code is beside it or names its folder.
        """
        code, homes = "\n".join(map(self.text, entries)), {Path(name).parent for name in entries}

        def mentions(word: str) -> bool:
            return bool(re.search(rf"[\"'/]{re.escape(word)}[\"'/]", code))

        def is_meant(path: Path) -> bool:
            return (
                path.parts[0] != ".." or path.parent in homes or path.parent.name == ".." or mentions(path.parent.name)
            )

        # With no repository, the project of an app outside the eval's folder is the folder that holds both.
        top = Path(os.path.commonpath([self._top, *(joined(self.folder, name) for name in entries if name[0] != "/")]))
        far = self._far if top == self._top or is_shared(top) else self._list(top)
        names = self._of_app(list(dict.fromkeys(self._near + far))) if code else []
        texts = (name for name in names if name.endswith((".md", ".txt")) or _PROMPT.fullmatch(name))
        return [name for name in texts if mentions(Path(name).name) and is_meant(Path(name))]

    def model(self) -> str | None:
        named = Counter(
            found for code in self._code.values() for found in re.findall(r"[\"'](claude-[\w.-]+)[\"']", code)
        )
        return next((name for name, _ in named.most_common(1)), None)

    def entry_points(self) -> list[str]:
        """The functions (`FILE:function`) and commands that may be the app, the likeliest first."""
        scored: list[tuple[int, str]] = []
        for name, code in self._code.items():
            bonus = 2 * bool(_CALLS_A_MODEL.search(code)) + (Path(name).stem in ("app", "main", "agent", "bot"))
            if name.endswith(".py"):
                scored += [(score + bonus, f"{name}:{function}") for score, function in _functions(code)]
            elif name.endswith(node.SUFFIXES):
                scored += [(score + bonus, f"{name}:{function}") for score, function in _node_functions(code)]
            if node.reads_stdin(code) and not name.endswith(node.TYPESCRIPT):
                scored.append((1 + bonus, shlex.join([_RUNNERS[Path(name).suffix], name])))
            elif name.endswith(node.SUFFIXES) and (node.reads_stdin(code) or "process.argv" in code):
                scored.append((bonus, name))
        likely = [pair for pair in scored if pair[0] >= 2 or (len(scored) <= 3 and pair[0] >= 0)]
        return [entry for _, entry in sorted(likely, key=lambda pair: -pair[0])]

    def sources(self) -> list[FoundSource]:
        """Files whose first records read as cases, the best first. If any is beside the eval, only those are."""
        names = [n for n in self.files if Path(n).suffix.lower() in SUFFIXES and not _NOT_DATA.fullmatch(Path(n).name)]
        outside = set(self._outside_skills(names))
        names = [name for name in names if name in outside or re.search("eval|cases", "/".join(Path(name).parts[-2:]))]
        near = [name for name in names if not name.startswith("../")]
        return self._sources(near) or self._sources(names[len(near) :])

    def _sources(self, names: list[str]) -> list[FoundSource]:
        found = [source for name in names[:200] if (source := self._probe(name))]
        return sorted(found, key=lambda source: _ORDER.index(source.origin))

    def _probe(self, name: str) -> FoundSource | None:
        path = self.folder / name
        if path.suffix in (".xlsx", ".yaml", ".yml") and path.stat().st_size > _LARGEST_DOCUMENT:
            return None
        importer = Importer(Source(path=name), self.folder, most_rows=200)
        try:
            first = [one for one, _ in zip(importer, range(3), strict=False)]
        except BadInput:
            return None
        return FoundSource(name, importer.summary().formats[0], first[0].origin) if len(first) == 3 else None


def _is_worth_a_look(parts: tuple[str, ...]) -> bool:
    """Whether to list the folder at this path from the top. Of an agent's folder, only the skills are."""
    if len(parts) > 1 and parts[-2] in _AGENTS_FOLDERS:
        return parts[-1] == "skills"
    return len(parts) < _DEEPEST or "skills" in parts[-2:] or "api" in parts[-2:]


def _node_functions(code: str) -> list[tuple[int, str]]:
    """Like `_functions`. One that is mentioned again with a bracket is called."""
    names = [one.name for one in node.exported_functions(code)]
    calls = {name: len(re.findall(rf"(?<![\w$.])(?<!function ){re.escape(name)}\(", code)) for name in names}
    return [(2 * bool(_VERBS.search(name.lower())) - bool(calls[name]), name) for name in names]


def _functions(code: str) -> list[tuple[int, str]]:
    """Public functions of one argument, each with a score. One that no other calls is likelier the entry point."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return []
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    fit = [
        f for f in functions if len(f.args.posonlyargs + f.args.args) - len(f.args.defaults) == 1 and f.name[0] != "_"
    ]
    called = {node.id for function in fit for node in ast.walk(function) if isinstance(node, ast.Name)}
    return [(2 * bool(_VERBS.search(f.name)) - 3 * (f.name in called), f.name) for f in fit]
