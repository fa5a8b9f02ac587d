"""Replaces a report's folder only once the new report is whole."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

from .cases import CASE_FILES

PATCH_FILE = "climb.patch"
_PARTS = ("calls", *CASE_FILES, PATCH_FILE, "index.html")


@contextmanager
def replacing_report(folder: Path) -> Generator[Path]:
    """A scratch folder that replaces the report in `folder` once it is whole. Other files there are left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for killed in folder.glob(".writing-*"):
        rmtree(killed)
    with TemporaryDirectory(dir=folder, prefix=".writing-") as name:
        scratch = Path(name)
        yield scratch
        for part in _PARTS:
            if (folder / part).exists():
                (folder / part).rename(scratch / f"old-{part}")
            if (scratch / part).exists():
                (scratch / part).rename(folder / part)
