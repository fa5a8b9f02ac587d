"""Runs the tests that start a cloud's SDK, in a network namespace that has only loopback."""

import sys
from pathlib import Path

import pytest

from support.sharing.s3 import run_isolated


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a network namespace")
@pytest.mark.parametrize("name", ["inside_calls.py", "inside_flows.py", "inside_live.py"])
def test_against_loopback_services(tmp_path, name):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name(name)]
    done = run_isolated([*command, f"--basetemp={tmp_path / 't'}"], tmp_path, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "skipped" not in done.stdout
