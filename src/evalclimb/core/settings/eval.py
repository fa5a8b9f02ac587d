"""The top level of `eval.yaml`."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from evalclimb.core.settings.app import AppSettings
from evalclimb.core.settings.base import Section
from evalclimb.core.settings.cases import CaseSource
from evalclimb.core.settings.climb import ClimbSettings
from evalclimb.core.settings.grader import GraderSettings, each_grader
from evalclimb.core.settings.nightly import DaskSettings, NightlySettings, TriggerSettings
from evalclimb.core.settings.remote import RemoteSetting
from evalclimb.core.settings.simulated_user import SimulatedUserSettings
from evalclimb.core.settings.unnamed import named_models, with_defaults


def _web_address(url: str) -> str:
    """No message quotes the value, which may hold a credential."""
    if url.isprintable() and re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?", url):
        return url
    raise ValueError("should be an address such as https://evals.example.com/desk, with no login, `?` or `#`")


class Price(Section):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None


class EvalSettings(Section):
    name: str | None = None
    root: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The folder that is copied and may be edited. By default the top of the git repository, else the eval's folder."""
    cases: CaseSource
    app: AppSettings
    grader: GraderSettings
    simulated_user: SimulatedUserSettings | None = Field(default=None, exclude_if=lambda value: value is None)
    """Plays the cases whose input has a `scenario`."""
    repeats: PositiveInt = 3
    concurrency: PositiveInt = 64
    timeout: PositiveFloat = 300
    """Seconds for one trial, not counting waits for the provider's rate limit."""
    budget_usd: NonNegativeFloat | None = 20
    """The most that one run may spend. None lifts the limit."""
    prices: dict[str, Price] = {}
    batch: bool = False
    """Run baselines and nightlies through Message Batches."""
    seed: NonNegativeInt = 0
    hillclimb: ClimbSettings = ClimbSettings()
    nightly: NightlySettings = NightlySettings()
    triggered_climb: TriggerSettings | None = None
    dask: DaskSettings | None = None
    keep_transcripts_days: PositiveFloat | None = None
    """By default, nothing is ever deleted."""
    remote: RemoteSetting | None = None
    """The bucket or folder through which finished runs are shared."""
    reports_url: Annotated[str, AfterValidator(_web_address)] | None = None
    """Where people reach `.evalclimb/reports`, if it is published or behind a proxy. Links then go there."""
    _budget_setting: str = "`budget_usd`"

    @property
    def budget_setting(self) -> str:
        """What the user must raise for a higher limit, as a message names it."""
        return self._budget_setting

    def for_triggered_climb(self) -> Self:
        """The settings under the lower of `triggered_climb.budget_usd` and any `budget_usd` that the user has set."""
        own = self.budget_usd if "budget_usd" in self.model_fields_set else None
        if not self.triggered_climb or (own is not None and own < self.triggered_climb.budget_usd):
            return self
        held = self.model_copy(update={"budget_usd": self.triggered_climb.budget_usd})
        held._budget_setting = "`triggered_climb.budget_usd`" + " and `budget_usd`" * (own == held.budget_usd)
        return held

    def name_at(self, path: Path) -> str:
        """The name of the eval whose settings are in this file."""
        return self.name or path.parent.name

    @property
    def in_process(self) -> list[str]:
        """Which of the roles are the user's own code, run in our process."""
        own = {
            "app": self.app.function is not None,
            "grader": any(one.in_process for one in each_grader(self.grader)),
            "proposer": self.hillclimb.proposer.function is not None,
            "simulated user": bool(self.simulated_user and self.simulated_user.function is not None),
        }
        return [role for role, is_own in own.items() if is_own]

    @property
    def named_models(self) -> list[str]:
        return named_models(self.app, self.grader, self.hillclimb, self.simulated_user)

    @property
    def user_model(self) -> str | None:
        """The model that plays the simulated user, if one does."""
        return self.simulated_user.called_model if self.simulated_user else None

    @model_validator(mode="after")
    def _defaults_at_named_providers(self) -> Self:
        vars(self).update(with_defaults(self.app, self.grader, self.hillclimb, self.simulated_user))
        return self

    @model_validator(mode="after")
    def _dask_needs_files(self) -> Self:
        if self.dask and self.in_process:
            raise ValueError(
                f"`dask` runs trials on other machines, but the {self.in_process[0]} is a function of this process. "
                "Remove `dask`, or put the function in a file and name it as eval.yaml would."
            )
        return self

    @model_validator(mode="after")
    def _conversations_need_both_sides(self) -> Self:
        if not self.simulated_user:
            for name, value in (
                ("end_state", self.app.end_state),
                ("http.session", self.app.http and self.app.http.session),
            ):
                if value:
                    raise ValueError(f"`app.{name}` is for conversations. Add `simulated_user`, or remove it.")
        elif self.app.recorded:
            raise ValueError(
                "A `recorded` app cannot answer a `simulated_user`. Remove that, or name an app that runs."
            )
        elif self.batch:
            raise ValueError(
                "`batch` does not combine with `simulated_user`, as every turn would wait up to a day for a batch of "
                "its own. Remove `batch`."
            )
        return self

    @model_validator(mode="after")
    def _batch_needs_claude(self) -> Self:
        if self.batch and not self.app.model:
            raise ValueError("`batch` needs an app with a Claude `model`. Remove it.")
        return self
