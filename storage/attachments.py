"""Files that come with cases, and the images and documents inside requests. Each is kept once, under its hash."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from evalclimb.core.errors import Unfinished
from evalclimb.core.files import replacing, write_whole
from evalclimb.core.records import Attachment, Case

from .store import Store

_SMALL = 16_384
_BASE64 = re.compile(rf'"data":"([A-Za-z0-9+/=]{{{_SMALL},}})"')
REFERENCE = "blobs/[0-9a-f]{64}"
"""What stands in a stored call for a long base64 text: the path of its file in the store."""


def keep_attachments(store: Store, cases: Sequence[Case]) -> tuple[Case, ...]:
    """The cases with their attachments read from the store's copies, which no edit in mid-run can reach."""
    return tuple(
        replace(case, attachments=tuple(_kept(store, one) for one in case.attachments)) if case.attachments else case
        for case in cases
    )


def copy_name(attachment: Attachment) -> str:
    """The path of an attachment's copy in the store."""
    return f"attachments/{attachment.digest}{Path(attachment.name).suffix}"


def _kept(store: Store, attachment: Attachment) -> Attachment:
    copy = store.root / copy_name(attachment)
    if not copy.exists():
        content = Path(attachment.path).read_bytes()
        if sha256(content).hexdigest() != attachment.digest:
            raise Unfinished("An attachment changed while the run was starting. Run the command again.")
        with replacing(copy) as file:
            file.write(content)
    return replace(attachment, path=str(copy))


def without_blobs(root: Path, calls: str) -> str:
    """Calls as JSON, with each long base64 text moved to a file of its own."""

    def moved(found: re.Match[str]) -> str:
        name = f"blobs/{sha256(found[1].encode()).hexdigest()}"
        if not (root / name).exists():
            write_whole(root / name, found[1])
        return f'"data":"{name}"'

    return _BASE64.sub(moved, calls) if len(calls) > _SMALL else calls


def with_blob(root: Path, source: dict[str, object]) -> dict[str, object]:
    """Puts the base64 text back into an object of a stored call."""
    if isinstance(name := source.get("data"), str) and re.fullmatch(REFERENCE, name) and (root / name).exists():
        source["data"] = _read(root / name)
    return source


@lru_cache(maxsize=16)
def _read(blob: Path) -> str:
    return blob.read_text()


def remove_blobs(store: Store, used: Collection[str]) -> list[str]:
    """Delete every blob but these, and return the hashes of those that went."""
    unused = [path for path in store.root.glob("blobs/*") if f"blobs/{path.name}" not in used]
    for path in unused:
        path.unlink()
    return [path.name for path in unused]
