"""The `remote` setting: the bucket or folder through which machines share one history."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator

_FORMS = "s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH, or the path of a folder"
SECRETS = {
    "s3": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "gs": ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_BEARER_TOKEN"),
    "az": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN"),
}
"""The environment variables that hold the credentials of each kind of bucket."""


def _checked(remote: str) -> str:
    """No message quotes the value, which may hold a credential."""
    if not remote.strip() or not remote.isprintable():
        raise ValueError(f"should be {_FORMS}")
    if not re.match(r"[A-Za-z][\w+]*:/", remote):
        return remote
    scheme, _, rest = remote.partition("://")
    if scheme not in (*SECRETS, "file"):
        raise ValueError(f"should be {_FORMS}. For another server that speaks S3, set AWS_ENDPOINT_URL")
    if scheme != "file" and re.search(r"[@?#]|^[^/]*:", rest):
        raise ValueError("names only the bucket and the path. Give credentials and the endpoint in the environment")
    if (scheme == "file") == bool(rest.partition("/")[0]) or {".", ".."} & {*rest.split("/")}:
        raise ValueError(f"should be {_FORMS}")
    return remote.rstrip("/")


RemoteSetting = Annotated[str, AfterValidator(_checked)]


def remote_secrets(remote: str | None) -> tuple[str, ...]:
    """The variables that open this remote, and with it every case's answer."""
    return SECRETS.get(remote.partition("://")[0], ()) if remote and "://" in remote else ()


def remote_folder(remote: str | None, eval_folder: Path) -> Path | None:
    """The folder that the setting names. None for a bucket, and for no remote."""
    if remote and remote.startswith("file://"):
        return Path(unquote(urlsplit(remote).path)).resolve()
    return (eval_folder / Path(remote).expanduser()).resolve() if remote and "://" not in remote else None
