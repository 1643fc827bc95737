"""A request's parameters, and links. Every page is one step from the root, so links are relative and need no prefix."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

from pacecar.core.errors import ConfigError


class Missing(ConfigError):
    """What was asked for does not exist: an HTTP 404."""


class Query:
    """The parameters of a URL, or the fields of a POST. An empty value counts as not given."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        self.pairs = [(key, value.replace("\0", "")) for key, value in pairs]

    def all(self, key: str) -> list[str]:
        return [value for name, value in self.pairs if name == key and value]

    def text(self, key: str) -> str:
        return next(reversed(self.all(key)), "")

    def need(self, key: str) -> str:
        if not (value := self.text(key)):
            raise ConfigError(f"This needs `{key}`.")
        return value

    def is_on(self, key: str) -> bool:
        """Read a checkbox, or JSON's true."""
        return self.text(key).lower() in ("on", "true")

    def number(self, key: str, default: int, least: int = 1, most: int = 2**31 - 1) -> int:
        if not (text := self.text(key)):
            return default
        if not re.fullmatch(r"-?[0-9]{1,10}", text) or not least <= int(text) <= most:
            raise ConfigError(f"`{key}` is a whole number from {least:,} to {most:,}, not {text!r}.")
        return int(text)

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """Return the value, which must be one of the choices, or an empty string if it is not given."""
        if (text := self.text(key)) and text not in choices:
            raise ConfigError(f"`{key}` is one of {', '.join(choices)}, not {text!r}.")
        return text

    def changed(self, page: str, /, **changes: Any) -> str:
        """Return a link to a page with these parameters changed. None removes a parameter."""
        return url(page, **{key: self.all(key) for key, _ in self.pairs} | changes)


def url(page: str, /, **parameters: Any) -> str:
    given = {key: value for key, value in parameters.items() if value not in (None, "", [])}
    return (page or "./") + (f"?{urlencode(given, doseq=True, safe=':', errors='replace')}" if given else "")


def task_url(batch: str, index: int) -> str:
    """Return a link to a task's page, or for a negative index to its batch's."""
    return url("batch", id=batch) if index < 0 else url("task", batch=batch, index=index)


def is_web_link(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"https?://[^\s\x00-\x1f]+", text))
