"""Runs the tests of `inside_the_namespace.py` with no network but loopback, and an environment built from nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
def test_claude_code_as_the_app_and_the_proposer(tmp_path):
    tests = Path(__file__).with_name("inside_the_namespace.py")
    inside = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests, f"--basetemp={tmp_path / 't'}"]
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = subprocess.run([*inside, *command], env=env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "7 passed" in done.stdout
