"""The sections for unattended runs: `nightly`, `triggered_climb` and `dask`."""

from collections.abc import Iterable
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import NonNegativeFloat, PositiveInt, field_validator

from evalclimb.core.settings.base import OneOrMany, Section, Share

Alarm = Literal["regression", "drift", "model_changed"]


class NightlySettings(Section):
    cron: str = "0 3 * * *"
    timezone: str = "UTC"
    min_drop: Share = 0.03
    """A smaller drop is no alarm, however sure it is."""
    metrics: Annotated[list[str], OneOrMany] | None = None
    """The metrics that alarms and `--no-regression` cover, besides the score. By default, all of them."""
    notify: Annotated[list[str], OneOrMany] = []
    """Prefect notification blocks, each as `type/name`."""

    def watched(self, metrics: Iterable[str]) -> list[str]:
        """The metrics that are covered, of an eval that has these."""
        return list(dict.fromkeys(metrics if self.metrics is None else self.metrics))

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"`{name}` is not a time zone. Write one such as UTC or Europe/Paris.") from None
        return name

    @field_validator("notify")
    @classmethod
    def _block_slugs(cls, slugs: list[str]) -> list[str]:
        if not all(slug.count("/") == 1 and all(slug.split("/")) for slug in slugs):
            raise ValueError("takes Prefect blocks as type/name, such as slack-webhook/evals, and never an address.")
        return slugs


class TriggerSettings(Section):
    """With this section, and only with it, a climb may start with nobody at a terminal."""

    budget_usd: NonNegativeFloat
    after: list[Alarm] = ["regression"]
    """The nightly alarms that start a climb."""


class DaskSettings(Section):
    address: str
    shards: PositiveInt | None = None
    """How many shards run at once. By default, one for each worker."""
