"""Which deployments belong to a `serve`, and the removal of those whose eval it no longer serves.

Each deployment's version says which `serve` made it. Any other deployment is someone else's, and is left alone.
"""

import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from evalclimb.core.errors import BadInput
from evalclimb.core.files import locked, prefect_home

from ..server.address import private_folder, write_private
from .alerts import automation_name
from .deployments import flow_of
from .failures import UNFINISHED, end_dead_runs, flow_runs

_PAGE = 200


class Maker(NamedTuple):
    """One start of `serve`."""

    home: str
    """Stands for its Prefect home. A host's name will not do, since it changes with the network or the container."""
    pid: int
    """It is 0 on a server of its own, which only one `serve` has at a time."""
    started: int

    @property
    def version(self) -> str:
        return f"serve-{self.home}-{self.pid}-{self.started}"

    @property
    def alive(self) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        return False


def this_serve(own_server: bool) -> Maker:
    note, process = private_folder(prefect_home()) / "id", psutil.Process()
    with locked(note.with_suffix(".lock")):
        if not note.exists():
            write_private(note, secrets.token_hex(6))
    home = note.read_text()
    return Maker(home, 0, 0) if own_server else Maker(home, process.pid, round(process.create_time()))


def _maker(deployment: DeploymentResponse) -> Maker | None:
    found = re.fullmatch(r"serve-(\w+)-(\d+)-(\d+)", deployment.version or "")
    return found and Maker(found[1], int(found[2]), int(found[3]))


def retire(serve: Maker, wanted: Sequence[dict[str, Any]]) -> list[str]:
    """Remove what earlier starts of this `serve` deployed and it now does not. Returns the names of those evals.

    On a server that others share, an earlier start is one on this machine that has ended, and that had one of the same
    eval files. Call this before deploying, which overwrites the versions.
    """
    names = {f"{flow_of(one).replace('_', '-')}/{one['name']}": one for one in wanted}
    files = {one["parameters"].get("eval_path") for one in wanted} - {None}
    with get_client(sync_client=True) as client:
        kept = {one.id for one in _replaced(client, serve, names)}
        made = [(one, maker) for one in _deployments(client) if (maker := _maker(one)) and maker.home == serve.home]
        sharing = {maker for one, maker in made if one.parameters.get("eval_path") in files and maker.pid}
        earlier = {maker for maker in sharing if not maker.alive} if serve.pid else {serve}
        dropped = [one for one, maker in made if maker in earlier and one.id not in kept]
        evals = sorted({one.name for one in dropped if "eval_path" in one.parameters})
        for name in evals:
            _remove_alerts(client, name, {one.id for one in dropped})
        for one in dropped:
            end_dead_runs(flow_runs([one.id], UNFINISHED))
            client.delete_resource_owned_automations(f"prefect.deployment.{one.id}")
            client.delete_deployment(one.id)  # Its schedules and scheduled runs go with it. Past runs stay.
    return evals


def _replaced(
    client: SyncPrefectClient, serve: Maker, wanted: dict[str, dict[str, Any]]
) -> Iterator[DeploymentResponse]:
    """The deployments that this `serve` is about to overwrite. It refuses to overwrite one that is in other hands."""
    for name, described in wanted.items():
        try:
            found = client.read_deployment_by_name(name)
        except ObjectNotFound:
            continue
        maker, advice = _maker(found), "Give the eval another `name`"
        if found.work_pool_name:
            raise BadInput(
                f"The deployment {name} exists, in the work pool {found.work_pool_name}, and `serve` would replace "
                f"it. {advice}, or delete that deployment."
            )
        if maker and maker.home == serve.home and maker.alive and found.parameters != described["parameters"]:
            raise BadInput(f"Another `evalclimb serve` has the deployment {name}, for another eval. {advice}.")
        yield found


def _deployments(client: SyncPrefectClient) -> Iterator[DeploymentResponse]:
    tagged = DeploymentFilter(tags=DeploymentFilterTags(all_=["evalclimb"]))
    for offset in count(step=_PAGE):
        if not (page := client.read_deployments(deployment_filter=tagged, limit=_PAGE, offset=offset)):
            return
        yield from page


def _remove_alerts(client: SyncPrefectClient, name: str, going: Collection[object]) -> None:
    """The automation stays for as long as any other deployment is of an eval with this name."""
    if not any(name in one.tags and one.id not in going for one in _deployments(client)):
        for automation in client.read_automations_by_name(automation_name(name)):
            client.delete_automation(automation.id)
