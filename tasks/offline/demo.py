"""Puts the example in a folder, ready to climb. Nothing that the user wrote there is overwritten."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from evalclimb.core.default_models import DEMO, PROPOSER, beside
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import write_whole
from evalclimb.core.records import Json
from evalclimb.core.results import RunResult
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.loading import load_eval
from evalclimb.providers import is_local
from evalclimb.providers.local.files import require_extra
from evalclimb.settings_file import edit_settings, parse_settings, read_settings

from ...storage.runs import list_runs
from ..runtime.console import current_console
from .apply import undo
from .browse import open_store

BUDGET_USD = 5
TICKETS = 192
"""So many of the example's tickets keep the demo under four minutes on two cores that have no AVX-512."""
_EVAL_FILES = ("eval.yaml", "prompt.md", "cases.jsonl")
_STAMP = "# Written by `evalclimb demo`."


def choose_model(model: str | None) -> str:
    """The model that the demo runs on. It is a local one, which costs nothing, unless `model` names another."""
    if model is not None and not model.strip():
        raise BadInput("Give --model a model's id, such as claude-haiku-4-5.")
    chosen = model or DEMO
    if is_local(chosen):
        require_extra()
    return chosen


def set_up(folder: str | Path, model: str) -> Path:
    """Copy what is missing, point the eval at `model`, and return the path of its settings."""
    folder = Path(folder).expanduser().resolve()
    path, source = folder / "eval.yaml", files("evalclimb.examples") / "support_router"
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give the demo a folder.")
    if not (path.is_file() and _STAMP.encode() in path.read_bytes()):
        for name in _EVAL_FILES:
            if (folder / name).exists():
                raise BadInput(f"{folder / name} is not the demo's, so nothing was written. Give another folder.")
    for name in (*_EVAL_FILES, "README.md"):
        if not (folder / name).exists():
            stamp = f"{_STAMP}\n" if name == path.name else ""
            lines = (source / name).read_text("utf-8").splitlines(keepends=True)
            write_whole(folder / name, stamp + "".join(lines[:TICKETS] if name == "cases.jsonl" else lines))
    _switch(path, model)
    _rewind(path)
    return path


def with_one_round(path: Path) -> Eval:
    """The demo's eval for --quick. Its file stays as it is."""
    eval = load_eval(path)
    climb = eval.settings.hillclimb.model_copy(update={"rounds": 1})
    return eval.changed(settings=eval.settings.model_copy(update={"hillclimb": climb}))


def remember(path: Path, result: RunResult) -> None:
    """Note the demo's climb, so that the next demo may take its patch back."""
    open_store(path)[0].notes.demo().write(result.run_id)


def _choices(model: str) -> Json:
    """The settings that go with a model."""
    if is_local(model):
        return {"model": model, "proposer": {"glossary": model}, "max_tokens": 32}
    # Claude may think before it answers, so it gets the usual room.
    return {"model": model, "proposer": {"model": (beside([PROPOSER], [model]) or [model])[0]}, "max_tokens": None}


def _chosen(settings: EvalSettings) -> Json:
    proposer = settings.hillclimb.proposer.model_dump(exclude_defaults=True)
    return {"model": settings.app.model, "proposer": proposer, "max_tokens": settings.app.max_tokens}


def _switch(path: Path, model: str) -> None:
    settings, wanted = read_settings(path), _choices(model)
    if settings.app.model == model:
        return
    if not settings.app.model or _chosen(settings) != _choices(settings.app.model):
        raise BadInput(
            f"You changed the app or the proposer in {path}, so the demo leaves it alone. Climb it as it is with "
            f"`evalclimb hillclimb {path.parent}`, or give the demo another folder."
        )

    def change(data: Json) -> None:
        data["app"].update(model=model, max_tokens=wanted["max_tokens"])
        if wanted["max_tokens"] is None:
            del data["app"]["max_tokens"]
        data.setdefault("hillclimb", {})["proposer"] = wanted["proposer"]
        if not is_local(model) and "budget_usd" not in settings.model_fields_set:
            data["budget_usd"] = BUDGET_USD

    text = edit_settings(path.read_bytes().decode(), change)
    parse_settings(text, path.name)
    write_whole(path, text)


def _rewind(path: Path) -> None:
    """Take back the last demo's patch, so that this one starts from the same prompt."""
    store, name = open_store(path)
    applied = [run.run_id for run in list_runs(store, name, "hillclimb") if store.notes.applied(run.run_id).read()]
    if applied and applied[-1] == store.notes.demo().read():
        with suppress(BadInput):  # The user has edited the prompt since, and the climb starts from that.
            current_console().say(f"Took the last demo's patch out of {', '.join(undo(path))}.")
