"""Data for a page's script. A page that is opened from the disk may not fetch a file, but it may run one."""

import json
from pathlib import Path

import orjson

from evalclimb.core.text import clean


def json_bytes(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # An integer past 64 bits, or half a surrogate pair.
        return clean(json.dumps(value, ensure_ascii=False)).encode()


def write_data(folder: Path, name: str, value: object) -> None:
    """Write cases/NAME.js, which leaves the value on the element that loads it."""
    (folder / "cases").mkdir(exist_ok=True)
    with (folder / "cases" / f"{name}.js").open("wb") as file:
        file.writelines((b"document.currentScript.data=", json_bytes(value)))
