"""Many seeded climbs of one policy on one kind of world."""

import json
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

from .policies import POLICIES, Climb
from .worlds import KINDS, World, hopeless

FIRST_SEED = 100_000
"""The rules were tuned on seeds below this one."""


@dataclass(frozen=True)
class Runner:
    scale: float = 1.0
    peers: Path | None = None
    """Where to keep the peers' climbs, which no change to the product can alter."""

    def seeds(self, count: int, block: int = 0) -> range:
        start = FIRST_SEED * (1 + block)
        return range(start, start + max(round(count * self.scale), 2))

    @cache  # noqa: B019  Several tables read the same climbs, and a runner lives as long as the process.
    def climbs(
        self, policy: str, world: str, size: int, count: int, budget: int | None = None, real: bool = True
    ) -> list[Climb]:
        """`budget` is rounds, or for GEPA calls per case. All policies meet the same worlds."""
        seeds = self.seeds(count, list(KINDS).index(world))
        saved = self.peers and self.peers / f"{policy} {world} {size} {len(seeds)} {budget} {real}.json"
        if saved and saved.exists():
            return [Climb(*row) for row in json.loads(saved.read_text())]
        kind = KINDS[world] if real else hopeless(KINDS[world])
        climbs = [POLICIES[policy](World(kind, size, seed), budget) for seed in seeds]
        if saved and policy != "evalclimb":
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_text(json.dumps([astuple(climb) for climb in climbs]))
        return climbs
