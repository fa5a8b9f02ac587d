"""How a project's programs reach their providers: what the user has declared, and what the programs were seen to do.

A program that is given a stand-in for its key, and then calls an address of its own, would be refused there. So one
that connects past the proxy is started again with the real key.
"""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from evalclimb.apps.isolation.file_kinds import DOTENV
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.core.eval import Eval

_KEY_REFUSED = re.compile(
    r"\b401\b|unauthori[sz]ed|(incorrect|invalid).api.key|KeyError: 'choices'|SignatureDoesNotMatch|InvalidSignature"
    r"|InvalidToken|UnrecognizedClient|sk-evalc",
    re.IGNORECASE,
)
_OWN_RESOURCE = re.compile("base_?url and resource are mutually exclusive|ANTHROPIC_FOUNDRY_RESOURCE", re.IGNORECASE)
"""The errors of code that gives Foundry's client a resource, which then takes no address."""


@dataclass
class Project:
    """How the programs of one role reach their providers. All variants of an app share it."""

    dotenv: dict[str, set[str]] = field(default_factory=dict[str, set[str]])
    """Each value that a `.env` file gives a variable."""
    declared: Collection[str] | None = None
    """`app.direct`."""
    direct: set[str] = field(default_factory=set[str])
    """The providers whose calls do not go through the proxy."""
    needs_keys: set[str] = field(default_factory=set[str])
    """The providers for which a program gets the real key."""
    stand_ins: set[str] = field(default_factory=set[str])
    """The providers for whose key a program has been given a stand-in."""
    baseline_ran: bool = False

    @classmethod
    def of(cls, snapshot: Snapshot, declared: Collection[str] | None = None) -> "Project":
        return cls(_dotenv(snapshot), declared, set(declared or ()))

    @property
    def state(self) -> tuple[int, int]:
        """It changes when a program that is running has been given other variables than a new one would get."""
        return len(self.direct), len(self.needs_keys)

    @property
    def withheld(self) -> set[str]:
        """The providers whose real keys a program may yet turn out to need. Those of AWS open all its services."""
        held = self.stand_ins - self.needs_keys
        return held if self.declared is None else held & {"bedrock"}

    def learn(self, went_outside: bool, failure: str) -> None:
        """Take in how a program ended."""
        if went_outside or _KEY_REFUSED.search(failure):
            self.needs_keys |= self.withheld
        if _OWN_RESOURCE.search(failure):
            self.direct.add("foundry")

    def values(self, name: str, env: Mapping[str, str]) -> Collection[str]:
        """What a program may take a variable to be. The environment comes first, as it does for dotenv libraries."""
        return [env[name]] if env.get(name) else self.dotenv.get(name, ())


_projects = WeakKeyDictionary[Snapshot, Project]()


def project_of(eval: Eval, snapshot: Snapshot) -> Project:
    """The app's."""
    if snapshot not in _projects:
        _projects[snapshot] = Project.of(snapshot, eval.settings.app.direct)
    return _projects[snapshot]


def _dotenv(snapshot: Snapshot) -> dict[str, set[str]]:
    layout, found = snapshot.layout, dict[str, set[str]]()
    paths = {snapshot.root / name for name in (*layout.copied, *layout.data) if name.endswith(DOTENV)}
    paths |= {folder / name for folder in (snapshot.home, *snapshot.home.parents) for name in DOTENV}
    for path in filter(os.path.isfile, paths):
        from dotenv import dotenv_values

        with suppress(OSError, ValueError):
            for name, value in dotenv_values(path).items():
                found.setdefault(name, set()).update([value] if value else [])
    return found
