"""Runs the tests of `inside_the_namespace.py` against a real S3 server."""

import sys
from pathlib import Path

import pytest

from support.sharing.s3 import run_isolated


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
def test_machines_share_a_real_s3_server(tmp_path):
    tests = Path(__file__).with_name("inside_the_namespace.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--durations=5", tests]
    done = run_isolated([*command, f"--basetemp={tmp_path / 't'}"], tmp_path, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "4 passed" in done.stdout
