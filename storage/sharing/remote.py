"""A bucket or a folder, as named objects that are written whole. This is the only module that reaches a remote."""

import re
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from evalclimb.core.errors import BadInput, Unfinished
from evalclimb.core.files import replacing

if TYPE_CHECKING:
    from obstore.store import ClientConfig, ObjectStore, RetryConfig

T = TypeVar("T")
R = TypeVar("R")

MANY = 20
"""A sync of more runs than this takes long enough to be announced."""
_AT_ONCE = 8
_ANSWER_SECONDS = 5
"""How long a listing may stay silent. Each sync begins with one, so this bounds the wait for a dead server."""
_TRANSFER_SECONDS = 60
"""The same for an object, or for 5 MB of a large one."""


class Unreachable(Unfinished):
    """The remote refused a request, or did not answer it."""


class Damaged(Unfinished):
    """Something in the remote is missing, or is not what evalclimb wrote."""


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The first failure, or Ctrl-C, cancels what has not begun."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def require_library() -> None:
    try:
        import obstore  # noqa: F401  # pyright: ignore[reportUnusedImport]
    except ImportError:
        raise BadInput("`remote` needs one more package. Run: pip install 'evalclimb[remote]'") from None


class Remote:
    def __init__(self, place: str | Path) -> None:
        """Credentials and endpoints come from the environment, and stay in the library."""
        self.place = place
        self._lister, self._objects = self._open(_ANSWER_SECONDS, 1), self._open(_TRANSFER_SECONDS, 3)

    def _open(self, seconds: int, retries: int) -> "ObjectStore":
        from obstore.store import LocalStore, from_url

        silence = timedelta(seconds=seconds)
        # Only an endpoint that the user has set can be plain HTTP.
        options: ClientConfig = {"allow_http": True, "read_timeout": silence, "timeout": timedelta(hours=1)}
        retry: RetryConfig = {"max_retries": retries, "retry_timeout": silence}
        with self._asking():
            if isinstance(self.place, Path):
                return LocalStore(self.place, automatic_cleanup=False)
            return from_url(self.place, client_options=options, retry_config=retry)

    def names(self, folder: str) -> list[str]:
        """The names of the objects in a folder."""
        with self._asking(FileNotFoundError):
            found = self._lister.list(folder).collect()  # pyright: ignore[reportUnknownMemberType]
        return sorted(one["path"].removeprefix(f"{folder}/") for one in found)

    def has(self, key: str) -> bool:
        with self._asking(), suppress(FileNotFoundError):
            return bool(self._objects.head(key))
        return False

    def put(self, key: str, content: bytes | Path) -> None:
        with self._asking(FileNotFoundError):
            self._objects.put(key, content, max_concurrency=2)

    def download(self, key: str, digest: str, path: Path) -> None:
        """Write an object to `path`, if its SHA-256 begins with `digest`."""
        with replacing(path) as file:
            found = sha256()
            for chunk in self._chunks(key):
                found.update(chunk)
                file.write(chunk)
            if not found.hexdigest().startswith(digest):
                raise Damaged(f"{key} does not match its hash")

    def _chunks(self, key: str) -> Generator[bytes]:
        try:
            with self._asking():
                yield from map(bytes, self._objects.get(key).stream(min_chunk_size=1 << 20))
        except FileNotFoundError:
            raise Damaged(f"{key} is missing") from None

    def delete(self, key: str) -> None:
        with self._asking(), suppress(FileNotFoundError):
            self._objects.delete(key)

    @contextmanager
    def _asking(self, *also: type[Exception]) -> Generator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, ValueError, PermissionError, *also) as error:
            raise Unreachable(_cause(str(error))) from None


def _cause(error: str) -> str:
    """The library's message on one line. A URL's query may hold a token, and a server's reply may quote a key."""
    said, _, debug = error.partition("Debug source:")
    codes = re.findall(r"<Code>(\w+)</Code>", said) or re.findall(r"ConnectionRefused|TimedOut|dns error", debug)
    text = re.sub(r"\?\S*|(?<=//)[^/\s]*@", "", re.split(r"<|\{", said)[0])
    return " ".join([*text.split(), *codes[:1]])[:400].rstrip(":. ")
