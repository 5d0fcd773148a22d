"""Atomic HTTP downloads with retries and integrity checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import tenacity

from parcelwise import __version__
from parcelwise.core.errors import InputError
from parcelwise.core.files import PathLike, open_atomic_output
from parcelwise.datasets.sources.integrity import IntegrityError, check_sha256
from parcelwise.datasets.sources.storage import report_write_errors

# The connect and read timeouts. NeuroVault's workers may take 120 s per request.
_TIMEOUT_SECONDS = (20, 150)
_MAX_BACKOFF_SECONDS = 120
_CHUNK_BYTES = 2**18
_USER_AGENT = f"parcelwise/{__version__}"


class TransferError(Exception):
    """A failed request. The message states the cause and never includes the URL.

    Attributes
    ----------
    status : int or None
        The HTTP status, if the response was an error.
    """

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status

    @property
    def is_retryable(self) -> bool:
        """Whether the same request could succeed later."""
        return self.status is None or self.status in (408, 429) or self.status >= 500


@dataclass(frozen=True)
class RetryPolicy:
    """Up to ``attempts`` attempts, with exponential backoff starting at ``backoff`` seconds."""

    attempts: int = 6
    backoff: float = 2.0

    def call_with_retries[T](
        self, transfer: Callable[[], T], count_completed: Callable[[], int] = lambda: 0
    ) -> T:
        """Return what ``transfer`` returns, or raise its last `TransferError`.

        If ``transfer`` makes many requests and resumes where it failed, ``count_completed`` returns
        the number of its completed files. Attempts are then counted for each file.
        """
        completed_count, failure_count = count_completed(), 0

        def count_failure(_: tenacity.RetryCallState) -> None:
            nonlocal completed_count, failure_count
            count = count_completed()
            failure_count = 1 if count > completed_count else failure_count + 1
            completed_count = max(count, completed_count)

        # urllib3's retries cover only the headers, not a truncated response body.
        return tenacity.Retrying(
            after=count_failure,
            stop=lambda _: failure_count >= self.attempts,
            wait=lambda _: min(self.backoff * 2 ** (failure_count - 1), _MAX_BACKOFF_SECONDS),
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, TransferError) and error.is_retryable
            ),
            reraise=True,
        )(transfer)


def redact_url(url: str) -> str:
    """Return ``url`` without the parts that may contain a password or a token."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def check_url(url: str) -> None:
    """Raise `InputError` unless ``url`` is HTTP(S). The message omits it, as it may be secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("A download URL is not of the form https://host/path. Correct it.")


def to_transfer_error(error: requests.RequestException) -> TransferError:
    """Convert to a `TransferError`, because the messages of requests include the full URL."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return TransferError(f"the server returned HTTP {status}", status)
    causes = (
        (requests.exceptions.SSLError, "the TLS connection failed"),
        (requests.Timeout, "the request timed out"),
        (requests.ConnectionError, "the server could not be reached"),
        (requests.exceptions.ChunkedEncodingError, "the response was truncated"),
        (requests.JSONDecodeError, "the response was not JSON"),
    )
    messages = (message for error_type, message in causes if isinstance(error, error_type))
    return TransferError(next(messages, type(error).__name__))


@contextmanager
def _open_response(url: str, accept: str) -> Iterator[requests.Response]:
    headers = {"Accept": accept, "User-Agent": _USER_AGENT}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            yield response
    except requests.RequestException as error:
        raise to_transfer_error(error) from None


def get_json(url: str, retry_policy: RetryPolicy) -> Any:
    """Return the parsed response, or raise `TransferError`."""

    def request_json() -> Any:
        with _open_response(url, "application/json") as response:
            return response.json()

    return retry_policy.call_with_retries(request_json)


def download_file(
    url: str,
    target: Path,
    check_file: Callable[[Path], None],
    retry_policy: RetryPolicy,
    max_bytes: int | None = None,
) -> None:
    """Write ``url`` to ``target`` if it passes ``check_file``, or raise `TransferError`."""

    def attempt_download() -> None:
        with report_write_errors(target.parent), open_atomic_output(target) as temp_path:
            with _open_response(url, "*/*") as response, temp_path.open("wb") as stream:
                for chunk in response.iter_content(_CHUNK_BYTES):
                    stream.write(chunk)
                    if max_bytes is not None and stream.tell() > max_bytes:
                        raise TransferError(f"the file has more than {max_bytes:,} bytes")
            try:
                check_file(temp_path)
            except IntegrityError as error:
                raise TransferError(f"the file {error}") from None

    retry_policy.call_with_retries(attempt_download)


def is_cached(path: Path, check_file: Callable[[Path], None]) -> bool:
    """Whether ``path`` is readable and passes ``check_file``."""
    try:
        check_file(path)
    except IntegrityError, OSError:
        return False
    return True


def fetch_file(url: str, target: PathLike, sha256: str | None = None, **retry_options: Any) -> Path:
    """Download ``url`` to ``target`` unless it is cached, and return the absolute path.

    Without ``sha256``, any non-empty ``target`` is valid. ``retry_options`` are the fields of
    `RetryPolicy`.
    """
    target = Path(target).absolute()

    def check_file(path: Path) -> None:
        if not path.stat().st_size:
            raise IntegrityError("is empty")
        if sha256:
            check_sha256(path, sha256)

    if not is_cached(target, check_file):
        check_url(url)
        try:
            download_file(url, target, check_file, RetryPolicy(**retry_options))
        except TransferError as error:
            raise InputError(
                f"Could not download {redact_url(url)}: {error}. Check the URL and the "
                f"network and run again, or download the file manually and save it as {target}."
            ) from None
    return target
