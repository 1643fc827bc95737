"""Reads and writes files of rows, in the format that the suffix names. A malformed row is refused, never skipped."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import json
import re
import reprlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pacecar.analysis import csv_rows, parquet_rows
from pacecar.analysis.encoding import UTF_8, decode, detect_encoding, not_utf8_warning, unix_line_ends
from pacecar.analysis.series import as_number
from pacecar.analysis.splitting import split_json
from pacecar.core import journal, strict_json
from pacecar.core.errors import ConfigError, warn
from pacecar.core.terminal import one_line, strip_escapes

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
TABLES = (*_SEPARATORS, *PARQUET)
SUFFIXES = (".json", *_JSON_LINES, *TABLES)
# Any suffix that is not listed says nothing of the format, like .txt or .tmp.
_UNSUPPORTED = re.compile(r"\.(xls[xmb]?|ods|arrow|feather|avro|orc|h5|hdf5|pkl|pickle|np[yz]|zip|tar|tgz|bz2|xz|zst)")
_WRAPPERS = ("data", "rows", "examples", "samples", "items", "runs", "results")  # as in {"data": [...]}
_BETWEEN_VALUES, _BETWEEN_ITEMS = re.compile("[ \t\n\ufeff]*"), re.compile("[ \t\n,]*")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@])")  # with apostrophes, so that `unescape` can tell which to remove

Rows = list[tuple[int, Any]]


def suffix_of(path: Path) -> str:
    """Return the suffix that names a file's format, such as `.csv` for `a.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_file_name(name: str) -> bool:
    """Return whether a name stands for a file of rows, where it could also stand for a batch."""
    known = suffix_of(Path(name)) in (*SUFFIXES, ".eval")
    return name.endswith((".jsonl", ".json")) or (known and Path(name).expanduser().is_file())


def read(path: Path, one_column: bool = True) -> Rows:
    """Return a file's rows, each with its line. `one_column` says whether a table of only one could be meant."""
    data, suffix = _bytes(path), suffix_of(path)
    if not data.startswith(b'{"'):  # pacecar 0.1 wrote JSONL under any suffix
        _check_supported(path, "read")
        if suffix in PARQUET:
            return list(enumerate(parquet_rows.parse(data, path), 1))
    text = _text(data, path)
    if suffix.startswith(".json") or text.lstrip().startswith('{"' if suffix in _SEPARATORS else tuple('{["')):
        return _parse_json(unix_line_ends(text), path)
    return csv_rows.parse(text, path, _SEPARATORS.get(suffix, ","), one_column)


def stream(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield the rows of a table of several columns, as `read` gives them. Ordinary CSV and JSONL are not held whole."""
    lines, suffix = _Lines(path.expanduser()), suffix_of(path)
    if not _is_ordinary(lines, suffix):
        yield from read(path, one_column=False)
    elif suffix in _SEPARATORS:
        yield from csv_rows.stream(lines, path, _SEPARATORS[suffix], one_column=False)
    else:
        yield from ((number, json.loads(line)) for number, line in enumerate(lines, 1) if line.strip("\r\n"))


@dataclass
class _Lines:
    """The lines of a UTF-8 file, which each loop over them reads afresh."""

    path: Path

    def __iter__(self) -> Iterator[str]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rt", encoding="utf-8-sig", newline="") as file:
            yield from file


def _is_ordinary(lines: _Lines, suffix: str) -> bool:
    """Say whether a file can be taken line by line. `read` copes with any other, or says what is wrong with it."""
    if suffix not in (*_SEPARATORS, *_JSON_LINES) or not lines.path.is_file():  # a pipe can be read only once
        return False
    try:
        start = "".join(islice(lines, 10))[:4096]
        if detect_encoding(start.encode()) != UTF_8 or csv_rows.NAMED_SEPARATOR.match(start):
            return False
        if suffix in _SEPARATORS:
            is_table = bool(start.strip()) and not start.lstrip().startswith(('{"', "\ufeff"))
            return is_table and not any(line.endswith(("\r", "\x1a")) for line in lines)
        return all(line in ("\n", "\r\n") or (line[-1] != "\r" and type(json.loads(line)) is dict) for line in lines)
    except (OSError, EOFError, zlib.error, ValueError, RecursionError):
        return False


def read_text(path: Path) -> str:
    return _text(_bytes(path), path)


def _check_supported(path: Path, done: str) -> None:
    if _UNSUPPORTED.fullmatch(suffix := suffix_of(path)):
        formats = ".jsonl, .json, .csv or .tsv, with or without .gz, or .parquet"
        raise ConfigError(f"{path}: rows cannot be {done} as {suffix}. Use {formats}.")


def _bytes(path: Path) -> bytes:
    try:
        data = path.expanduser().read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ConfigError(f"{path} is a damaged or incomplete gzip file: {error}. Copy it again.") from None
    except OSError as error:
        raise ConfigError(f"The rows in {path} cannot be read: {error.strerror}.") from None


def _text(data: bytes, path: Path) -> str:
    # A prompt with guessed letters would be another prompt. Only a spreadsheet's CSV is taken for Windows-1252.
    from_spreadsheet = suffix_of(path) in _SEPARATORS and not data.startswith(codecs.BOM_UTF8)
    text, encoding = decode(data, path, allow_windows_1252=from_spreadsheet)
    if encoding != UTF_8:
        warn(f"{path}: {not_utf8_warning(encoding)}.")
    return text


def _parse_json(text: str, path: Path) -> Rows:
    """Parse one list of rows, or rows one after another, which covers JSON Lines however they are laid out."""
    by_line = suffix_of(path) in _JSON_LINES
    rows = list(_values(text, path, by_line, _BETWEEN_VALUES))
    if len(rows) == 1:
        line, whole = rows[0]
        if isinstance(whole, list) and (not by_line or all(_is_record(row) for row in whole)):
            rows = list(_values(text[: text.rindex("]")], path, by_line, _BETWEEN_ITEMS, text.index("[") + 1))
        elif isinstance(whole, dict) and not by_line:
            rows = [(line, row) for row in _rows_of_object(whole, path)]
    for line, row in rows:
        if isinstance(row, dict) != isinstance(rows[0][1], dict):
            raise ConfigError(f"{path}:{line}: this row is {reprlib.repr(row)}, which is not like the first row.")
    return rows


def _is_record(value: Any) -> bool:
    """Return whether a list's item is a row. A chat message is not: a list of messages is one row."""
    return isinstance(value, dict) and "role" not in value


def _rows_of_object(whole: dict[str, Any], path: Path) -> list[Any]:
    """Return the rows of a file that is one object: a table as pandas writes it, a wrapped list, or a single row."""
    parts = list(whole.values())
    if parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        if parts[0] and all(label.isdigit() for label in parts[0]):  # orient="columns", the default
            return [{column: cells[label] for column, cells in whole.items()} for label in parts[0]]
        if all(label.isdigit() for label in whole):  # orient="index"
            return parts
    if len(lists := [whole[key] for key in _WRAPPERS if isinstance(whole.get(key), list)]) == 1:
        rows, names = lists[0], whole.get("columns")
        if isinstance(names, list) and all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]  # orient="split"
        return list(rows)
    if len(parts) > 1 and all(isinstance(part, list | dict) for part in parts):
        warn(f"{path} is one object, and was read as one row. If it holds several, save it as a list of rows.")
    return [whole]


def _values(text: str, path: Path, by_line: bool, gap: re.Pattern[str], at: int = 0) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value from `at` on, with its line."""
    line, counted = 1, 0
    try:
        for start, value in split_json(text, json.JSONDecoder(), gap, at).items():
            line, counted = line + text.count("\n", counted, start), start
            yield line, value
    except (ValueError, RecursionError) as error:
        start = vars(error)["start"]
        place, why = getattr(error, "pos", start), getattr(error, "msg", "it is nested too deep or too large")
        line = text.count("\n", 0, start if by_line else place) + 1  # a line that is cut short shows only on the next
        near = one_line(text[max(start, place - 30) : place + 30].partition("\n")[0], 60)
        raise ConfigError(f"{path}:{line}: this row is not valid JSON: {why}, near `{near}`.") from None


def write(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Write a whole file. For a suffix in TABLES, cells are text, numbers or None. An unknown suffix gets JSONL."""
    _check_supported(path, "written")
    if (suffix := suffix_of(path)) in PARQUET:
        data = parquet_rows.render(rows, path)
    elif suffix in _SEPARATORS:
        write_csv(rows, out := io.StringIO(), [], _SEPARATORS[suffix])
        text = out.getvalue()
        data = text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark to see that it is UTF-8
    elif suffix == ".json":
        data = ("[\n" + ",\n".join(map(strict_json.dumps, rows)) + "\n]\n").encode()
    else:
        data = "".join(strict_json.dumps(row) + "\n" for row in rows).encode()
    journal.replace(path.expanduser(), gzip.compress(data, 6, mtime=0) if path.suffix.lower() == ".gz" else data)


def write_csv(rows: Sequence[dict[str, Any]], out: TextIO, names_if_empty: list[str], separator: str = ",") -> None:
    names = sorted({name: None for row in rows for name in row}, key=lambda name: name.startswith("time."))
    plain = csv.writer(out, delimiter=separator, lineterminator="\n")
    quoting = csv.writer(out, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for values in (names or names_if_empty, *(map(row.get, names) for row in rows)):
        cells = [f"'{value}" if _is_formula(value) else value for value in map(_without_escapes, values)]
        # A spreadsheet may also start a cell, and so a formula, after one of these, which `csv` leaves unquoted.
        splits = any(isinstance(cell, str) and re.search("[\r\t;,]", cell.replace(separator, "")) for cell in cells)
        (quoting if splits else plain).writerow(cells)


def _without_escapes(value: Any) -> Any:
    """A CSV file is often printed to a terminal, which would act on them."""
    return "\r".join(map(strip_escapes, value.split("\r"))) if isinstance(value, str) else value


def _is_formula(value: Any) -> bool:
    """Return whether a cell is text that needs an apostrophe before it, since a spreadsheet would run it."""
    return isinstance(value, str) and bool(_FORMULA.match(value)) and as_number(value) is None


def unescape(cell: str) -> str:
    """Remove the apostrophe that `write_csv` put before a cell."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell
