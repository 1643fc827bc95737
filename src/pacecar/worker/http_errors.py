"""What an HTTP client's exception says about trying again. It knows clients by their shape, and imports none."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

# Of httpx, aiohttp, requests, urllib3, openai and anthropic, and Python's own.
_PASSING = frozenset(
    {
        *("TimeoutError", "Timeout", "TimeoutException", "APITimeoutError", "ReadTimeoutError", "ConnectTimeoutError"),
        *("ConnectionError", "APIConnectionError", "ClientConnectionError", "NetworkError", "NewConnectionError"),
        *("RemoteProtocolError", "ProtocolError", "ClientPayloadError", "ChunkedEncodingError", "IncompleteRead"),
    }
)
_TRY_AGAIN = (408, 409, 425, 429)


def classify(error: BaseException) -> dict[str, Any]:
    """The `cause` and `retry_after` for an ending's detail, where it is such an exception."""
    with contextlib.suppress(Exception):  # any attribute of a stranger's object may raise
        for link in _chain(error):
            if status := _status(link):
                if status >= 500 or status in _TRY_AGAIN:
                    return {"cause": "infrastructure", "retry_after": _retry_after(link)}
                return {"cause": "config"}
            if any(kind.__name__ in _PASSING for kind in type(link).__mro__) and not isinstance(link, BrokenPipeError):
                return {"cause": "infrastructure"}
    return {}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Through deliberate wrappers only: an error raised while handling a timeout is a fault of its own."""
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return int(status)
    return None


def _retry_after(error: BaseException) -> float:
    found = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None) or {}
    headers = {str(name).lower(): value for name, value in found.items()}
    seconds = 0.0
    with contextlib.suppress(TypeError, ValueError):
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif ":" in str(given := headers.get("retry-after", 0)):
            from email.utils import parsedate_to_datetime

            seconds = parsedate_to_datetime(given).timestamp() - time.time()
        else:
            seconds = float(given)
    return seconds if 0 < seconds < math.inf else 0.0
