"""What an app's code says about files and variables, read as plain text so that any language will do."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

MANIFEST = re.compile(
    r"\.env.*|.*[.-]lock(\.\w+)?|requirements.*|(package|tsconfig)\.json|pyproject\.toml|go\.(mod|sum)"
)
_TALLY = re.compile(r"(.*[_.-])?(logs?|calls|counts?|counter|seen|traces?|cache|pids?)(\.(txt|jsonl?|db|sqlite))?")
_WRITES = re.compile(
    rb"""["'][aw][b+]*["']|write_(text|bytes)|(write|append)File|WriteStream|FileHandler|O_APPEND|INSERT """
    rb"""|>>| > ?["$/]"""
)
_READS = re.compile(rb"(?i)read|load|open|parse|require|import|\bcat\b|<")
_RECORDS = (".txt", ".json", ".jsonl", ".csv", ".tsv")
_ASSIGNED = re.compile(rb"\s*(?:(?:const|let|var|export) +)?(\w+) *:?=")
_QUOTED_FILE = re.compile(rb"""["'`]([^"'`\n\0]{1,300}\.\w{1,8})(?=["'`])""")
LOG_FOLDERS = ("logs", "log", "tmp")
LOG = re.compile(rf"(^|/)({'|'.join(LOG_FOLDERS)}|\.?cache)/|\.(log(\.\d+)?|pid|tmp|swp)$|-(wal|shm|journal)$|~$")
_LISTS_FILES = set(b"glob rglob iglob listdir scandir iterdir walk readdir readdirSync ReadDir WalkDir".split())
_UPWARDS = (b"../", b'".."', b"'..'", b".parent.parent", b".parents[")


def _separators(keep: bytes) -> bytes:
    return bytes(c if c > 127 or bytes([c]).isalnum() or c in keep else 32 for c in range(256))


_NAMES, _WORDS = _separators(b"_.-"), _separators(b"_")


class Mentions:
    def __init__(self, given: str) -> None:
        """`given` is the command line and the `env` setting."""
        self._given = os.fsencode(given)
        self._tokens: set[bytes] = set()
        self._writers: list[bytes] = []
        self._quoted: set[bytes] = set()
        self.looks_up = False
        """It names something above its own folder."""
        self.reads_anything = False
        """It lists folders, or it is a compiled program."""
        self.add(self._given)

    def add(self, text: bytes, code: bool = True) -> None:
        names = set(text.translate(_NAMES).split())
        self._tokens |= names
        if code:
            words = set(b" ".join(names).translate(_WORDS).split())
            self.reads_anything |= not _LISTS_FILES.isdisjoint(words)
            self._tokens |= words
            self._quoted.update(_QUOTED_FILE.findall(text))
            self.looks_up |= any(sign in text for sign in _UPWARDS)
            if _WRITES.search(text):
                self._writers.append(text)

    def has(self, name: str) -> bool:
        return bool(name) and self._tokens.issuperset(os.fsencode(name).translate(_NAMES).split())

    def may_read(self, name: str) -> bool:
        if self.reads_anything:
            return True
        *folders, base = name.split("/")
        stem, suffix = os.path.splitext(base)  # noqa: PTH122 - it runs for every file of a big project
        return (
            bool(MANIFEST.fullmatch(base))
            or any(map(self.has, (*folders, base, suffix)))
            or (suffix == ".json" and self.has("require") and self.has(stem))
        )

    def names_absolute(self, folder: Path, path: Path) -> bool:
        texts = (self._given, *self._writers)
        return any(os.fsencode(folder) in text for text in texts) or str(path) in os.environ.values()

    def inputs(self, variables: Mapping[str, str], folders: Sequence[Path] = ()) -> list[Path]:
        """The files that it only reads, of those whose path it quotes or takes from one of these variables.

        A relative path starts from one of `folders`.
        """
        named = [(os.fsdecode(text), "") for text in self._quoted]
        named += [(value, name) for name, value in variables.items() if "." in value and self.has(name)]
        found: dict[Path, bool] = {}
        for text, variable in named:
            for folder in [Path("/")] if text.startswith("/") else folders:
                path = Path(os.path.normpath(folder / text))
                if os.access(path, os.R_OK) and path.is_file():
                    output = bool(LOG.search(path.name)) or self.writes(path, variable)
                    found[path] = found.get(path, False) or output or self._only_handed_on(path, variable)
        return sorted(path for path, output in found.items() if not output)

    def writes(self, path: Path, variable: str = "") -> bool:
        """The code writes files, and this one is named like a tally or is the target on a line that writes."""
        if self._writers and _TALLY.fullmatch(path.name):
            return True
        for lines, names in self._uses(path, variable):
            for line in filter(_WRITES.search, lines):
                # The name must come first: in `write(log, read(facts))`, only the log is written.
                if names(re.split(rb"\.write\(|\.write_|,", line.rpartition(b">")[2], maxsplit=1)[0]):
                    return True
        return False

    def _only_handed_on(self, path: Path, variable: str) -> bool:
        """Code that writes files names it, and no line reads it, as in `record(path, event)`."""
        lines = [line for lines, names in self._uses(path, variable) for line in lines if names(line)]
        code = (line.replace(os.fsencode(path), b"") for line in lines)  # A folder may be called `downloads`.
        return bool(lines) and path.suffix in _RECORDS and not any(map(_READS.search, code))

    def _uses(self, path: Path, variable: str) -> Iterator[tuple[list[bytes], Callable[[bytes], object]]]:
        """The lines of each writer that names this file, and a test for its name or a variable that holds it."""
        name = rb"(?<![\w.-])%s(?![\w.-])" % re.escape(os.fsencode(path.name))
        named = re.compile(name + (rb"|\b%s\b" % re.escape(os.fsencode(variable)) if variable else b""))
        for text in filter(named.search, self._writers):
            lines = text.splitlines()
            holders = {found[1] for line in filter(named.search, lines) if (found := _ASSIGNED.match(line))}
            yield lines, re.compile(b"|".join([named.pattern, *(rb"\b%s\b" % x for x in holders)])).search
