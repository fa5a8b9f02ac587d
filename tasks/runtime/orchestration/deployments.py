"""An eval's deployments, described once: `serve` applies them, and `prefect.yaml` is written from them."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml
from prefect.schedules import Cron

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.loading import locate
from evalclimb.settings_file import read_settings

from ..server.environment import NO_TELEMETRY
from .events import CLIMB_LABEL, CLIMB_REQUESTED, resource_id
from .reporter import slug

WORK_POOL = "evalclimb"
_FLOWS = "evalclimb.flows.deployed"


def deployments(name: str, eval_path: str, settings: EvalSettings) -> list[dict[str, Any]]:
    """The deployments as `prefect.yaml` has them. They have no concurrency limit, as each run takes a lock."""

    def one(flow: str, description: str, **more: Any) -> dict[str, Any]:
        return {
            "name": slug(name),
            "entrypoint": f"{_FLOWS}.{flow}",
            "description": description,
            "tags": ["evalclimb", slug(name)],
            "parameters": {"eval_path": eval_path},
            **more,
        }

    def trigger(title: str, event: str, labels: dict[str, str]) -> dict[str, Any]:
        match = {"prefect.resource.id": resource_id(name), **labels}
        parameters = {"eval_path": eval_path, "yes": True}  # Nobody is waiting to answer questions.
        return {
            "type": "event",
            "name": f"{slug(name)}: {title}",
            "expect": [event],
            "match": match,
            "parameters": parameters,
        }

    triggers = [
        trigger("climb after a nightly alarm", "evalclimb.*", {CLIMB_LABEL: "wanted"}),
        trigger("climb on request", CLIMB_REQUESTED, {}),
    ]
    schedule = {"cron": settings.nightly.cron, "timezone": settings.nightly.timezone, "slug": "nightly"}
    climbs = "It does not start until the eval has `triggered_climb`."
    if settings.triggered_climb:
        climbs = _limit(settings.for_triggered_climb())
    climbs = f"The patch is saved, and never applied. {climbs}"
    night = f"Runs every case afresh, and compares the score with earlier nights. {_limit(settings)}"
    return [
        one("nightly", night, schedules=[schedule]),
        one("hillclimb", f"Improves the app and says whether to merge. {climbs}", triggers=triggers),
        one("pipeline", f"Samples, validates the grader, scores the app and climbs. {climbs}"),
    ]


def _limit(settings: EvalSettings) -> str:
    limit = "unlimited" if settings.budget_usd is None else f"${settings.budget_usd:g}"
    return f"A run spends at most {settings.budget_setting}: {limit} when this was deployed."


def flow_of(described: dict[str, Any]) -> str:
    """The name of a deployment's function in `flows/deployed.py`."""
    return described["entrypoint"].rpartition(".")[2]


def require_schedule(eval: Eval) -> None:
    """Refuse a `nightly.cron` that Prefect would."""
    nightly = eval.settings.nightly
    try:
        Cron(nightly.cron, nightly.timezone)
    except ValueError:
        raise BadInput(
            f'{eval.path}: nightly.cron `{nightly.cron}` is no schedule. For 03:00 daily, write "0 3 * * *".'
        ) from None


def interview(folder: Path, name: str) -> dict[str, Any]:
    """`build-eval` as a deployment, for building a further eval from the UI."""
    return {
        "name": name,
        "entrypoint": f"{_FLOWS}.build_eval",
        "description": "Builds an eval, and pauses at each question. Start it as a custom run, to name the folder.",
        "tags": ["evalclimb"],
        "parameters": {"folder": str(folder)},
        "concurrency_limit": {"limit": 1, "collision_strategy": "CANCEL_NEW"},
    }


def write_prefect_yaml(eval_path: str | Path) -> Path:
    """Write a `prefect.yaml` that deploys this eval's flows to a work pool. It goes beside the eval."""
    path = locate(eval_path)
    settings = read_settings(path)
    target, name = path.with_name("prefect.yaml"), settings.name_at(path)
    pool = {"name": WORK_POOL, "job_variables": {"env": NO_TELEMETRY}}
    content = {
        "name": slug(name),
        "deployments": [one | {"work_pool": deepcopy(pool)} for one in deployments(name, path.name, settings)],
    }
    header = (
        f"# Start a worker that can see this folder:  prefect worker start --pool {WORK_POOL} --type process\n"
        "# Then, from this folder:  prefect deploy --all --no-prompt\n"
    )
    text = header + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    if target.exists() and target.read_bytes() != text.encode():
        raise BadInput(f"{target} exists already. Move it aside, write a new one, and merge their `deployments`.")
    target.write_text(text, encoding="utf-8")
    return target
