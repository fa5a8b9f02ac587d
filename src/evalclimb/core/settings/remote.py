"""The `remote` setting: the bucket or folder through which machines share one history."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator

_SCHEMES = ("s3", "gs", "az", "file")
_FORMS = "s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH, or the path of a folder"


def _checked(remote: str) -> str:
    """No message quotes the value, which may hold a credential."""
    if not remote.strip() or not remote.isprintable():
        raise ValueError(f"should be {_FORMS}")
    if not re.match(r"[A-Za-z][\w+]*:/", remote):
        return remote
    scheme, _, rest = remote.partition("://")
    if scheme not in _SCHEMES:
        raise ValueError(f"should be {_FORMS}. For another server that speaks S3, set AWS_ENDPOINT_URL")
    if scheme != "file" and re.search(r"[@?#]|^[^/]*:", rest):
        raise ValueError("names only the bucket and the path. Give credentials and the endpoint in the environment")
    if (scheme == "file") == bool(rest.partition("/")[0]) or {".", ".."} & {*rest.split("/")}:
        raise ValueError(f"should be {_FORMS}")
    return remote.rstrip("/")


RemoteSetting = Annotated[str, AfterValidator(_checked)]


def remote_folder(remote: str | None, eval_folder: Path) -> Path | None:
    """The folder that the setting names. None for a bucket, and for no remote."""
    if remote and remote.startswith("file://"):
        return Path(unquote(urlsplit(remote).path)).resolve()
    return (eval_folder / Path(remote).expanduser()).resolve() if remote and "://" not in remote else None
