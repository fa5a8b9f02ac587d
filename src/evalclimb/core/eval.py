"""An eval: its cases, and the settings of its app, grader and proposer."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Protocol, Self, TypedDict, Unpack, cast
from urllib.parse import quote

from pydantic import ValidationError

from evalclimb.core.errors import BadInput
from evalclimb.core.protocols import Grader, Proposer
from evalclimb.core.records import Attachment, Case, Json
from evalclimb.core.settings.app import AppSettings
from evalclimb.core.settings.base import Section, explain
from evalclimb.core.settings.cases import CaseSource
from evalclimb.core.settings.climb import ClimbSettings, ProposerSettings
from evalclimb.core.settings.eval import EvalSettings, Price
from evalclimb.core.settings.grader import GraderSettings
from evalclimb.core.settings.nightly import DaskSettings, NightlySettings, TriggerSettings
from evalclimb.core.settings.simulated_user import SimulatedUserSettings

_Keys = Mapping[str, Any]
_Grader = Callable[..., Any] | Grader | Section | _Keys | str
_CASE_FIELDS = [field.name for field in fields(Case) if field.init and field.name != "copy"]


class _AppObject(Protocol):
    """An `App`, but its `answer` may take `files` too, and it needs no `close`."""

    def answer(self, *args: Any, **kwargs: Any) -> Any: ...


class _UserObject(Protocol):
    def speak(self, scenario: Any, messages: list[Json], /) -> Any: ...


class OtherSettings(TypedDict, total=False):
    """The keys of `eval.yaml` that `Eval` takes beside its own arguments."""

    root: str | os.PathLike[str]
    simulated_user: Callable[..., Any] | _UserObject | SimulatedUserSettings | _Keys | str | None
    repeats: int
    concurrency: int
    timeout: float
    budget_usd: float | None
    prices: Mapping[str, Price | _Keys]
    batch: bool
    seed: int
    hillclimb: ClimbSettings | _Keys
    nightly: NightlySettings | _Keys
    triggered_climb: TriggerSettings | _Keys | None
    dask: DaskSettings | _Keys | None
    keep_transcripts_days: float | None
    remote: str | os.PathLike[str] | None
    reports_url: str | None


@dataclass(frozen=True, init=False, repr=False)
class Eval:
    """Cases, the app to run on them, the grader that scores its answers, and the proposer that may improve it."""

    path: Path
    """The file of settings. For an eval made in Python there is no such file, but its name keys the eval's runs."""
    settings: EvalSettings
    cases: tuple[Case, ...]
    hidden: tuple[Path, ...]
    """Absolute paths that hold answers: the eval's own file, the cases, their sources, the grader and the store."""
    has_file: bool
    """Whether the settings come from the file at `path`."""
    loaded: bool
    """Whether `load_eval` has read the files that the eval names, and given each case an id."""

    def __init__(
        self,
        *,
        cases: Iterable[Case | _Keys] | str | os.PathLike[str] | CaseSource | _Keys,
        app: Callable[..., Any] | _AppObject | AppSettings | _Keys,
        grader: _Grader | Sequence[_Grader],
        proposer: Callable[..., Any] | Proposer | ProposerSettings | _Keys | None = None,
        name: str | None = None,
        folder: str | os.PathLike[str] = ".",
        **settings: Unpack[OtherSettings],
    ) -> None:
        """`folder` holds the store, and other paths start from it. Raises `BadInput` for a wrong argument."""
        home = _folder(folder)
        path = home / f"{quote(str(name or home.name), safe=' ')}.eval"
        if len(path.name) > 150:
            raise BadInput("`name` is too long for the name of a file. Shorten it.")
        in_file = isinstance(cases, str | os.PathLike | Mapping | CaseSource)
        listed = () if in_file else _listed_cases(cases)
        given: Json = {"name": name, "cases": cases if in_file else path.name, "app": app, "grader": grader, **settings}
        if proposer is not None:
            given["hillclimb"] = _with_proposer(settings.get("hillclimb", {}), proposer)
        try:
            checked = EvalSettings.model_validate(_plain(given))
        except ValidationError as error:
            raise BadInput(f"Eval: {explain(error)}") from None
        # The script that lists the cases holds their answers, as a file of cases does.
        script = sys._getframe(1).f_globals.get("__file__") if listed else None  # pyright: ignore[reportPrivateUsage]
        hidden = (Path(script).resolve(),) if script and Path(script).is_file() else ()
        vars(self).update(path=path, settings=checked, cases=listed, hidden=hidden, has_file=False, loaded=False)

    @classmethod
    def of(
        cls, path: Path, settings: EvalSettings, cases: tuple[Case, ...] = (), hidden: tuple[Path, ...] = ()
    ) -> Self:
        """The eval of a file of settings, from parts that have been checked already."""
        eval = cls.__new__(cls)
        vars(eval).update(path=path, settings=settings, cases=cases, hidden=hidden, has_file=True, loaded=True)
        return eval

    def changed(self, **fields: Any) -> Self:
        """A copy with other values in these fields."""
        other = copy(self)
        vars(other).update(fields)
        return other

    def __repr__(self) -> str:
        """Quotes no case, since logs and tracebacks may show it."""
        return f"Eval(name={self.name!r}, folder={str(self.folder)!r})"

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return self.settings.name_at(self.path)

    @property
    def app(self) -> Any:
        """The user's function or object, or else the settings of a built-in app."""
        return self.settings.app if (own := self.settings.app.function) is None else own

    @property
    def grader(self) -> GraderSettings:
        """The settings of the grader, or of each in a list."""
        return self.settings.grader

    @property
    def proposer(self) -> Any:
        """The user's function or object, or else the settings of a built-in proposer."""
        settings = self.settings.hillclimb.proposer
        return settings if settings.function is None else settings.function


def _folder(given: object) -> Path:
    folder = Path(cast("str", given)).expanduser().resolve() if isinstance(given, str | os.PathLike) else None
    if folder is None or not folder.is_dir():
        raise BadInput(f"`folder` is {given!r}, which is not a folder. Make it, or name one that exists.")
    return folder


def _with_proposer(climb: Any, proposer: object) -> Any:
    if isinstance(climb, ClimbSettings):
        climb = {key: getattr(climb, key) for key in climb.model_fields_set}
    if not isinstance(climb, Mapping):
        return climb
    if "proposer" in climb:
        raise BadInput("The proposer is given twice, as `proposer` and in `hillclimb`. Remove one.")
    return {**cast("_Keys", climb), "proposer": proposer}


def _plain(value: Any) -> Any:
    """A copy of nested settings as YAML would give them: paths as text, and tuples as lists."""
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in cast("_Keys", value).items()}
    if type(value) in (list, tuple):
        return [_plain(part) for part in value]
    return os.fspath(cast("Path", value)) if isinstance(value, os.PathLike) else value


def _listed_cases(given: Any) -> tuple[Case, ...]:
    """Copies of the cases, so that the eval cannot change. `load_eval` checks their fields as it does a file's."""
    if hasattr(given, "to_dicts") or hasattr(given, "to_records"):  # A data frame of polars, or of pandas.
        given = given.to_dicts() if hasattr(given, "to_dicts") else given.to_dict("records")
    items: list[Any] = list(cast("Iterable[Any]", given)) if isinstance(given, Iterable) else []
    if not items:
        raise BadInput("`cases` must be a list with at least one `Case(input=..., expected=...)`, or a file's path.")
    cases = tuple(_case(item, f"Case {number} of `cases`") for number, item in enumerate(items, 1))
    numbers: dict[str, int] = {}
    for number, case in enumerate(cases, 1):
        if case.id and (first := numbers.setdefault(case.id, number)) != number:
            raise BadInput(f"Cases {first} and {number} both have the id `{case.id}`. Give each its own id, or none.")
    return cases


def _case(given: Any, place: str) -> Case:
    if isinstance(given, Case):
        given = {name: getattr(given, name) for name in _CASE_FIELDS}
    if not isinstance(given, Mapping):
        raise BadInput(f"{place} is a {type(given).__name__}. Write `Case(input=..., expected=...)`, or a dict.")
    row: Json = {"input": None}
    for key, value in cast("_Keys", given).items():
        if key not in _CASE_FIELDS:  # Other keys are passed over, as a file's other columns are.
            if (near := get_close_matches(str(key).lower(), _CASE_FIELDS, 1, 0.8)) and near[0] not in given:
                raise BadInput(f"{place}: `{key}` is not a field of a case. Did you mean `{near[0]}`?")
        elif value is not None:
            try:
                row[key] = json.loads(json.dumps(value, allow_nan=False, default=_FALLBACKS.get(key, _from_numpy)))
            except (TypeError, ValueError, RecursionError) as error:
                raise BadInput(f"{place}: `{key}` is not JSON ({error}). Use text, numbers, lists and dicts.") from None
    if row["input"] is None and not row.get("attachments"):
        raise BadInput(f"{place} has no `input`. Give it one, or rename the key that holds it.")
    row["id"] = str(row.get("id", "")).strip()
    return Case(**row)


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


_FALLBACKS: dict[str, Callable[[Any], Any]] = {
    "tags": sorted,
    "attachments": lambda one: one.path if isinstance(one, Attachment) else str(Path(one)),
}
"""How a field's values that are not JSON are written: a set of tags, and an attachment's path."""
