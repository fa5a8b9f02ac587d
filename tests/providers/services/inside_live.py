"""The live suite itself, run against loopback. `test_isolated.py` runs this file."""

import os
import subprocess
import sys
from pathlib import Path

from support.provider import KEY
from support.services.obliging import obliging
from support.services.server import MODELS


def live_suite(services, models, *options):
    env = {"EVALCLIMB_LIVE_MODELS": " ".join(models), "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": services.url}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).parents[2] / "live"]
    return subprocess.run([*command, *options], env=os.environ | env, capture_output=True, text=True).stdout


def test_it_passes_on_services_that_work(services):
    services.behave = obliging
    output = live_suite(services, ["claude-sonnet-5", *MODELS.values()], "-m", "live")
    assert "106 passed, 2 skipped" in output.splitlines()[-1], output


def test_it_fails_on_a_model_that_does_not(services):
    services.behave = lambda request: "No."
    assert "17 failed, 1 passed" in live_suite(services, [MODELS["foundry"]], "-m", "live", "--tb=no")


def test_it_runs_only_when_it_is_asked_for(services):
    assert "deselected" in live_suite(services, MODELS.values()) and not services.seen
