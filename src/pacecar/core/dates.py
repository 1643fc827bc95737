"""Parses dates as people write them. A date that could be read two ways is refused."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterable

_CLOCK = r"(?:[ ,T]+(?P<clock>\d.*))?"
_NUMERIC = re.compile(rf"(?P<a>\d{{1,2}})(?P<mark>[-/.]) ?(?P<b>\d{{1,2}})(?P=mark) ?(?P<year>\d{{4}}|\d\d){_CLOCK}")
_YEAR_FIRST = re.compile(rf"(?P<year>\d{{4}})[-/.](?P<month>\d{{1,2}})[-/.](?P<day>\d{{1,2}}){_CLOCK}")
_MONTH, _DAY, _WEEKDAY = r"(?P<month>[a-z]{3,9})\.?", r"(?P<day>\d{1,2})(?:st|nd|rd|th|\.)?", r"(?:[a-z]{3,9},? )?"
_NAMED = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_WEEKDAY}{_MONTH} {_DAY},? (?P<year>\d{{4}}){_CLOCK}",
        rf"{_WEEKDAY}{_DAY}[- ]{_MONTH},?[- ](?P<year>\d{{4}}|\d\d){_CLOCK}",
        rf"{_WEEKDAY}{_MONTH} {_DAY} (?P<clock>[\d:]+(?: UTC| GMT)?) (?P<year>\d{{4}})(?P<zone> [-+]\d{{4}})?",
    )
]
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_EARLIEST, _LATEST = 631152000, 4102444800  # 1990 and 2100


def order_of(texts: Iterable[str]) -> str | None:
    """Return "dmy" or "mdy" if these dates prove one order and not the other."""
    found = [match for text in texts if (match := _NUMERIC.fullmatch(" ".join(text.split())))]
    found = [match for match in found if match["mark"] != "-" or len(match["year"]) > 2]
    proved = {order for match in found for order, key in (("dmy", "a"), ("mdy", "b")) if int(match[key]) > 12}
    return proved.pop() if len(proved) == 1 else None


def parse(value: object, order: str | None = None) -> float:
    """Return a date as Unix time. A date without a zone is in this machine's zone."""
    text = " ".join(str(value).split())
    with contextlib.suppress(_NoDate, OverflowError):
        if _EARLIEST <= (moment := _parse(text, order)) < _LATEST:
            return moment
    raise ValueError(f"{text[:60]!r} is not a date from 1990 to 2099. Write it like 2025-03-31 or 2025-03-31T02:00:00Z")


class _NoDate(Exception):
    pass


def _parse(text: str, order: str | None) -> float:
    if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{12,13}", text):
        return float(text) / (1000 if float(text) > 1e11 else 1)
    if match := _NUMERIC.fullmatch(text):
        a, b = int(match["a"]), int(match["b"])
        if not order and match["mark"] == "-" and len(match["year"]) == 2:
            raise ValueError(f"{text!r} could have its year first or last. Write it like 2025-03-31")
        order = order or order_of([text]) or ("dmy" if a == b or match["mark"] == "." else None)
        if order is None and max(a, b) <= 12:
            raise ValueError(f"{text!r} could have its day or its month first. Write it like 2025-03-31")
        return _moment(match["year"], *((b, a) if order == "dmy" else (a, b)), match["clock"])
    if match := _YEAR_FIRST.fullmatch(text):
        return _moment(match["year"], int(match["month"]), int(match["day"]), match["clock"])
    for match in filter(None, (form.fullmatch(text) for form in _NAMED)):
        months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(match["month"].lower())]
        clock = (match["clock"] or "") + (match.groupdict().get("zone") or "")
        return _moment(match["year"], months[0] if months else 0, int(match["day"]), clock)
    try:
        return datetime.datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise _NoDate from None


def _moment(year: str, month: int, day: int, clock: str | None) -> float:
    form = r"(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(z|utc|gmt|[-+][\d:]{2,5})?"
    if not (match := re.fullmatch(form, (clock or "0:00").lower())):
        raise _NoDate
    if match[3] and int(match[1]) > 12:
        raise _NoDate
    year = year if len(year) > 2 else f"{19 if year >= '69' else 20}{year}"  # as POSIX has it
    hour = int(match[1]) % 12 + 12 * (match[3] == "pm") if match[3] else int(match[1])
    zone = "Z" if match[4] in ("z", "utc", "gmt") else match[4] or ""
    try:
        whole = f"{year}-{month:02}-{day:02}T{hour:02}{match[2]}{zone}"
        return datetime.datetime.fromisoformat(whole).timestamp()
    except ValueError:
        raise _NoDate from None
