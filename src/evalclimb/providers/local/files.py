"""Finding a local model's weights: downloaded and converted once, then served from the user's cache folder."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from evalclimb.core.errors import BadInput
from evalclimb.core.fingerprint import fingerprint
from evalclimb.providers.local.gguf_file import CHECKPOINT_FILES, convert

_EXAMPLE = "local:HuggingFaceTB/SmolLM2-360M-Instruct"


def require_extra() -> None:
    if not all(map(find_spec, ("gguf", "huggingface_hub", "openvino_genai"))):
        raise BadInput(
            "A local model needs evalclimb's `local` extra. Install evalclimb again as `evalclimb[local]`; "
            "in a checkout, run: pip install '.[local]'"
        )


def model_file(source: str) -> Path:
    """The GGUF file for a Hugging Face id or a folder. One that is already there needs no network."""
    require_extra()
    folder_key, target = source and weights_key(source), _cached(source)
    cache = target.parent
    try:
        if not target.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_suffix(".lock")):
                if not target.exists():
                    _convert(Path(source).expanduser() if folder_key else _download(source), target, source)
    except OSError as error:
        raise BadInput(
            f"Cannot write local:{source} to {cache}: {error.strerror}. Make room there, or set XDG_CACHE_HOME."
        ) from None
    return target


def _cached(source: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalclimb" / "models"
    return cache / f"{(source and weights_key(source)) or quote(source.replace('/', '--'), safe='')}.q8_0.gguf"


def speed_file(source: str) -> Path:
    """Holds the seconds that the model took for a token when it was last loaded."""
    return _cached(source).with_suffix(".speed")


def weights_key(source: str) -> str | None:
    """For a model that is a folder, a key that changes with its weights, so that old ones never answer for new ones."""
    if not (folder := Path(source).expanduser()).is_dir():
        return None
    files = sorted(path for pattern in CHECKPOINT_FILES for path in folder.glob(pattern))
    return fingerprint([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def _download(source: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download  # pyright: ignore[reportUnknownVariableType]

    try:
        return Path(snapshot_download(source, allow_patterns=CHECKPOINT_FILES))
    except Exception as error:  # The hub's errors share no base: some are its own, some its HTTP library's.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadInput(
            f"Cannot get the model local:{source}: it is no folder, and Hugging Face did not give it ({cause}). "
            f"Check the network and the name, which looks like {_EXAMPLE}."
        ) from None


def _convert(checkpoint: Path, target: Path, source: str) -> None:
    # The lock makes one name for the unfinished file safe, and the next try overwrites what a kill left behind.
    partial = target.with_suffix(".partial")
    print(f"Converting {source} for the CPU, once.", file=sys.stderr)
    try:
        convert(checkpoint, partial)
        partial.replace(target)
    except (FileNotFoundError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        missing = Path(error.filename).name if isinstance(error, FileNotFoundError) else error
        cause = f"it has no {missing}" if isinstance(error, FileNotFoundError | KeyError) else error
        raise BadInput(f"Cannot run local:{source}: {cause}. Take a SmolLM2 model, such as {_EXAMPLE}.") from None
    finally:
        partial.unlink(missing_ok=True)
