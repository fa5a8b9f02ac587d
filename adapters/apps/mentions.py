"""What an app's code says about files and variables, read as plain text so that any language will do."""

import os
import re
from pathlib import Path

MANIFEST = re.compile(
    r"\.env.*|.*[.-]lock(\.\w+)?|requirements.*|(package|tsconfig)\.json|pyproject\.toml|go\.(mod|sum)"
)
_TALLY = re.compile(r"(.*[_.-])?(logs?|calls|counts?|counter|seen|traces?|cache|pids?)(\.(txt|jsonl?|db|sqlite))?")
_WRITES = re.compile(
    rb"""["'][aw][b+]*["']|write_(text|bytes)|(write|append)File|WriteStream|FileHandler|O_APPEND|INSERT """
    rb"""|>>| > ?["$/]"""
)
_ASSIGNED = re.compile(rb"\s*(?:(?:const|let|var|export) +)?(\w+) *:?=")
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

    def writes(self, path: Path) -> bool:
        """The code writes files, and this one is named like a tally or is the target on a line that writes."""
        if self._writers and _TALLY.fullmatch(path.name):
            return True
        named = re.compile(rb"(?<![\w.-])%s(?![\w.-])" % re.escape(os.fsencode(path.name)))
        for text in filter(named.search, self._writers):
            lines = text.splitlines()
            variables = {found[1] for line in filter(named.search, lines) if (found := _ASSIGNED.match(line))}
            for line in filter(_WRITES.search, lines):
                # The name must come first: in `write(log, read(facts))`, only the log is written.
                target = re.split(rb"\.write\(|\.write_|,", line.rpartition(b">")[2], maxsplit=1)[0]
                if named.search(target) or not variables.isdisjoint(target.translate(_WORDS).split()):
                    return True
        return False
