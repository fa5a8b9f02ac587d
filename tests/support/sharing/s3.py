"""A real S3 server, SeaweedFS, in a network namespace that has only loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from unittest.mock import patch

BUCKET = "evals"
VARIABLES = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "DUMMYKEYID",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-for-loopback",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def run_isolated(command, home, **options):
    """Run a command with no network but loopback, a new home folder, and only the dummy credentials."""
    assert shutil.which("weed"), "Install SeaweedFS, as .ci/run does."
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": str(home), **VARIABLES}
    inside = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return subprocess.run([*inside, *map(str, command)], env=env, **options)


@contextmanager
def s3_server(folder):
    """Yields the server's process once it takes objects. It checks each request's signature.

    Meanwhile the environment has its address and keys, whatever cleared them before.
    """
    with patch.dict(os.environ, VARIABLES), _running(folder) as server:
        yield server


@contextmanager
def _running(folder):
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"], "Start this with `run_isolated`."
    keys = {"accessKey": VARIABLES["AWS_ACCESS_KEY_ID"], "secretKey": VARIABLES["AWS_SECRET_ACCESS_KEY"]}
    (folder / "s3.json").write_text(
        json.dumps({"identities": [{"name": "a", "credentials": [keys], "actions": ["Admin"]}]})
    )
    options = ["-ip=127.0.0.1", f"-dir={folder}", "-master.volumeSizeLimitMB=500", "-volume.max=30"]
    options += ["-master.raftHashicorp", "-master.electionTimeout=1s", "-s3", f"-s3.config={folder / 's3.json'}"]
    options += [f"-s3.localSocket={folder / 's3.sock'}", f"-filer.localSocket={folder / 'filer.sock'}"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(["weed", "server", *options], stdout=log, stderr=log, cwd=folder)
    try:
        bucket, deadline = S3Store(BUCKET, client_options={"allow_http": True}), time.monotonic() + 120
        while True:
            with suppress(BaseError, OSError):
                bucket.put("ready", b"yes")  # An administrator's first upload makes the bucket.
                break
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.2)
        yield server
    finally:
        server.kill()
        server.wait()


def _is_up(interface):
    return bool(subprocess.run(["ip", "link", "show", interface, "up"], capture_output=True).stdout)
