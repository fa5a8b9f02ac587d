"""Runs a grader's or a proposer's command once, in a sandbox and an empty workspace of its own."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from evalclimb.apps.isolation.environment import with_venv, without_secrets
from evalclimb.apps.isolation.processes import Finished, Launch
from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.apps.isolation.proxy.server import Proxy
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.apps.isolation.sandbox import Sandbox
from evalclimb.apps.isolation.workers import Worker
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.isolation.workspaces.workspace import Workspace
from evalclimb.core.eval import Eval
from evalclimb.core.protocols import Model
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.settings.remote import remote_secrets


class CommandRunner:
    def __init__(
        self,
        eval: Eval,
        snapshot: Snapshot,
        timeout: float,
        readable: Collection[Path] = (),
        metered: bool = True,
        overrides: ApiSettings | None = None,
    ) -> None:
        """`readable` are the hidden files that the command may read, such as a grader's own script.

        Unless it is `metered`, its calls to the Claude API do not go through the proxy.
        """
        self.env = with_venv(eval, without_secrets((*eval.hidden, *snapshot.hidden)))
        for name in remote_secrets(eval.settings.remote):  # They open every held-out case.
            self.env.pop(name, None)
        self._project = Project.of(snapshot)
        self._snapshot, self._timeout, self._readable, self._metered = snapshot, timeout, readable, metered
        self._overrides = overrides or ApiSettings()

    async def run(
        self,
        argv: Sequence[str],
        workspace: Workspace,
        protected: Sequence[Path],
        stdin: str,
        model: Model,
        env: Mapping[str, str] | None = None,
    ) -> tuple[Finished, ProxySession]:
        """How the command ended, and the record of its calls to the model. It cannot write the `protected` files.

        `env` takes the place of the variables that it would inherit.
        """
        hidden = tuple(path for path in self._snapshot.hidden if path not in self._readable)
        sandbox, env = Sandbox(hidden, workspace.top, protected), {**(env or self.env), **workspace.environment}
        launch = Launch(argv, workspace.home, env, sandbox, self._snapshot.rules)
        proxy = Proxy(self._overrides, account_data=False, project=self._project, claude=self._metered)
        worker = Worker(proxy)
        try:
            async with worker.proxy_session(model) as session:
                finished = await worker.run(launch, stdin, self._timeout)
        finally:
            await proxy.close()
        self._snapshot.check()
        return finished, session
