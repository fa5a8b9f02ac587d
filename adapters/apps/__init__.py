"""The user's app, of any kind: reading it from disk, and running a variant of it."""

from ...core.errors import BadInput
from ...core.fingerprint import fingerprint
from ...core.protocols import App
from ...core.records import Eval, Variant
from .files import editable_files, name_in, read_text
from .model import ModelApp

__all__ = ["app_notes", "editable_files", "edits_code", "open_app", "read_variant"]


def read_variant(eval: Eval) -> Variant:
    """The app as it is on disk."""
    app = eval.settings.app
    if not app.model:
        raise BadInput(f"`{app.kind}` apps are not supported yet.")
    editable = editable_files(eval) if eval.settings.hillclimb.editable else []
    files = {name: read_text(eval, name, "hillclimb.editable") for name in editable}
    for setting, name in (("system_prompt", app.system_prompt), ("user_prompt", app.user_prompt)):
        if name:
            files[name_in(eval, name)] = read_text(eval, name, f"app.{setting}")
    rest = app.model_dump(exclude_defaults=True, exclude={*type(app.api).model_fields, "override"})
    return Variant(files, app.api, fingerprint(rest))


def open_app(eval: Eval, variant: Variant) -> App:
    return ModelApp(eval, variant)


def app_notes(eval: Eval) -> list[str]:
    return []


def edits_code(eval: Eval) -> bool:
    return eval.settings.app.kind in ("python", "command") and bool(editable_files(eval))
