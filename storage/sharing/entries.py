"""What a remote holds. Nothing in it is ever rewritten.

`log/` has the entries. Each is uploaded after every object that it names, so whatever an entry shows is whole. Its name
is a number, one more than the highest that its writer saw, and then its own hash: two writers never take one name, and
every machine sorts the names alike. Objects are named by their SHA-256.

All of it is data from elsewhere. Whatever becomes a path in the store must match a pattern here.
"""

import re
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from evalclimb.core.records import Split

from ..schema import FORMAT
from .facts import Fact, Rank

DIGEST = "[0-9a-f]{64}"
FINGERPRINT = "[0-9a-f]{16}"
RUN_ID = "[0-9A-Za-z][0-9A-Za-z_-]{0,63}"
ENTRY = re.compile(rf"(?P<number>[0-9]{{12}})-(?P<digest>{FINGERPRINT})\.json")

Digest = Annotated[str, Field(pattern=f"^{DIGEST}$")]

_BY_CONTENT = re.compile(
    rf"((cases|variants)/{FINGERPRINT}|notes/{FINGERPRINT}-requests)\.parquet|attachments/{DIGEST}(\.[^/\0]{{0,150}})?"
)
_RUN_NOTE = re.compile(r"notes/\d{8}-\d{6}-[0-9a-f]+-(?!applied|batches)[\w.-]{1,150}\.parquet", re.ASCII)
_SHAPES: dict[str, TypeAdapter[Any]] = {
    "read": TypeAdapter(list[str]),
    "pruned": TypeAdapter(list[str]),
    "stale": TypeAdapter(tuple[str, int]),
}
"""The values of the topics that are read with no type of their own."""


def is_run_file(name: str, run_id: str) -> bool:
    """Whether a run shares this file. What it wrote into one working tree, and its batches, stay on that machine."""
    if name.startswith(f"notes/{run_id}-"):  # Only with an id of our own form, so that it can name no other note.
        return bool(_RUN_NOTE.fullmatch(name)) and run_id.count("-") == 2
    return bool(re.fullmatch(rf"(runs|results|rounds)/{run_id}\.parquet|patches/{run_id}\.(patch|md)", name))


class Rows(BaseModel, frozen=True):
    """A Parquet file of the trials, grades or calls that a run paid for or used in one pool."""

    table: Literal["trials", "grades", "calls"]
    pool: Annotated[str, Field(pattern="^[0-9A-Za-z][0-9A-Za-z_-]{0,150}$")]
    digest: Digest


class SharedRun(BaseModel, frozen=True):
    """A finished run. Pruning deletes its `rows`, `blobs` and `whole_record`, and leaves its `files`."""

    run_id: Annotated[str, Field(pattern=f"^{RUN_ID}$")]
    files: dict[str, Digest]
    """By their paths in the store."""
    rows: list[Rows] = []
    blobs: list[Digest] = []
    whole_record: Digest | None = None
    """The run's record with the outputs that it quotes, if it quotes any."""

    @property
    def record(self) -> str:
        return f"runs/{self.run_id}.parquet"

    @model_validator(mode="after")
    def _own_files(self) -> Self:
        if self.record not in self.files or not all(is_run_file(name, self.run_id) for name in self.files):
            raise ValueError("a run names a file that is not its own")
        return self


class Origin(NamedTuple):
    """What tells an eval from another that was given the same remote by mistake."""

    file: str
    name: str | None = None
    folder: str | None = None
    """Its folder's path in the git repository."""

    def differs(self, other: "Origin") -> bool:
        return any(None not in pair and pair[0] != pair[1] for pair in zip(self, other, strict=True))


class Entry(BaseModel, frozen=True):
    format: int = FORMAT
    origin: Origin
    run: SharedRun | None = None
    files: dict[str, Digest] = {}
    """The cases, attachments and variants that the run and the facts name, by their paths in the store."""
    facts: list[Fact] = []
    splits: dict[str, Split] = {}

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for name, digest in self.files.items():
            if not _BY_CONTENT.fullmatch(name) or (name.startswith("attachments/") and digest not in name):
                raise ValueError("it names a file that no store has")
        for fact in self.facts:
            if shape := _SHAPES.get(fact.topic):
                shape.validate_python(fact.value)
        return self


def entry_name(number: int, content: bytes) -> str:
    return f"{number:012}-{sha256(content).hexdigest()[:16]}.json"


def file_key(digest: str) -> str:
    return f"files/{digest}"


def blob_key(digest: str) -> str:
    return f"blobs/{digest}"


def transcript_key(run_id: str, digest: str) -> str:
    return f"transcripts/{run_id}/{digest}"


class Seen(BaseModel):
    """What a store knows its remote to hold. It only saves work: without it, a sync comes to the same end."""

    entries: set[str] = set()
    runs: set[str] = set()
    facts: dict[str, Rank] = {}
    splits: dict[str, Split] = {}
    origins: set[Origin] = set()
