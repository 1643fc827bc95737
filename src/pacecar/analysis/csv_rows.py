"""Parses a table of rows. Cells stay text, to the last space, since `007` or an indent may be just what an answer is.

Prompts are full of separators, so a separator is judged by whether the whole file fits it, and never by counting.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pacecar.core.errors import ConfigError, warn
from pacecar.core.units import plural

_SEPARATORS = ",;\t|"
_MAX_CELL_LENGTH = 2**31 - 1
_LAST_HEADER_ROW = 10
NAMED_SEPARATOR = re.compile(r'(?i)"?sep=([^"\r\n])"?\1*(?=[\r\n])')  # Excel's first line
_NAME = re.compile(r"(?=.*[^\W\d])[^\s=?!]+(?: [^\s=?!]+)*")  # of a column: has a letter, and is no code or question


@dataclass
class _Table:
    """A file as it reads with one separator."""

    separator: str
    above: list[list[str]]  # the rows above the header, from the first that is not blank
    header: list[str]
    line: int  # the header's
    rows: int = 0
    empty_rows: int = 0
    unnamed: set[int] = field(default_factory=set)  # the numbers of columns that have cells but no name
    error: tuple[int, str] | None = None  # the first line that does not fit, and why


def parse(text: str, path: Path, usual: str, one_column: bool) -> list[tuple[int, dict[str, str]]]:
    """Return the rows, each with its line. `usual` is the separator that the file's suffix stands for."""
    if re.match(r"[^\r\n]*\r\r\n", text):  # `csv` on Windows, without newline=""
        text = text.replace("\r\n", "\n")
    separators = _SEPARATORS
    if named := NAMED_SEPARATOR.match(text):
        text, usual, separators = text[named.end() :], named[1], named[1]
    return list(stream(io.StringIO(text, newline="").readlines(), path, usual, one_column, separators))


def stream(
    lines: Iterable[str], path: Path, usual: str, one_column: bool, separators: str = _SEPARATORS
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the rows, once all of them are known to fit. It goes over `lines` several times, and keeps none."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    used = (one for one in separators if any(one in line for line in lines))
    tables = [table for one in used if (table := _read(lines, one, find_header=True))]
    table = _choose(tables, usual, lines, path, one_column)
    if table is None:
        return
    if table.error:
        line, why = table.error
        fix = f"Give every column a cell, and put one that holds {table.separator!r}, a quote or a line break in quotes"
        raise ConfigError(f"{path}:{line}: this row is malformed: {why}. {fix}.")
    if repeated := [name for name, count in Counter(map(str.strip, table.header)).items() if name and count > 1]:
        raise ConfigError(f"{path}:{table.line}: two columns are called {repeated[0]!r}. Rename one.")
    if table.empty_rows:
        warn(f"{path}: left out {plural(table.empty_rows, 'row')} in which every cell is empty.")
    if table.unnamed:
        warn(f"{path}:{table.line}: left out column {min(table.unnamed)}, which has no name in this header.")
    yield from _rows(lines, table)


def _choose(tables: list[_Table], usual: str, lines: Iterable[str], path: Path, one_column: bool) -> _Table | None:
    """Choose among the readings with several columns, or else take the first line for the header, whatever it holds."""
    untitled = [table for table in tables if not table.above]
    if fitting := [table for table in untitled if not table.error]:
        if len(fitting) > 1 and fitting[0].rows:
            first, second = (table.separator for table in fitting[:2])
            fix = f"Add a first line that says which, such as `sep={first}`"
            raise ConfigError(f"{path}: its columns could be separated by {first!r} or by {second!r}. {fix}.")
        return fitting[0]
    plain = _read(lines, usual, find_header=False)
    for table in sorted(tables, key=lambda table: (bool(table.error), -table.rows)):
        if plain and _is_below_title(table, plain, lines, path, one_column):
            return table
    # What is left has one column, or is malformed. A separator that is only in the header is part of a name.
    meant = [table for table in untitled if any(table.separator in line for line in islice(lines, table.line, None))]
    if plain and plain.error:
        meant += [plain, *(table for table in tables if table.error)]
    return max(meant, key=lambda table: table.rows, default=plain)


def _is_below_title(table: _Table, plain: _Table, lines: Iterable[str], path: Path, one_column: bool) -> bool:
    """Return whether the rows above a table's header are a title, and not the start of a single column."""
    titles = [row for row in table.above if "".join(row).strip()]
    if not titles or table.rows + 1 < 2 * len(titles):
        return False
    if not one_column or len(titles[0]) == len(table.header):  # a spreadsheet pads a title with empty cells
        return True
    below = next(islice(lines, table.line, None), "")
    set_apart = not table.above[-1] and bool(below.strip())  # by a blank line, which `csv` never writes
    has_names = all(_NAME.fullmatch(cell) for cell in table.header if cell)
    if (set_apart and (has_names or plain.error)) or (has_names and plain.error and " " in titles[0][0].strip()):
        return True
    if (set_apart or has_names) and not table.error:
        raise ConfigError(
            f"{path}:{plain.line}: this line could name a single column, or be a title above columns that "
            f"{table.separator!r} separates. For one column, put each cell in quotes. If it is a title, remove it."
        )
    return False


def _read(lines: Iterable[str], separator: str, find_header: bool) -> _Table | None:
    """Read up to the first row that does not fit. With `find_header`, the header is the first row of several cells."""
    above: list[list[str]] = []
    reader, start = csv.reader(lines, delimiter=separator), 0
    for header in reader:
        filled = [bool(cell.strip()) for cell in header]
        after_index = filled == [False, True] and not above  # pandas gives its index no name
        if sum(filled) > find_header or after_index:
            break
        above += [header] if above or any(filled) else []
        start = reader.line_num
        if len(above) == _LAST_HEADER_ROW:
            return None
    else:
        return None
    table = _Table(separator, above, header, start + 1)
    table.rows = sum(1 for _ in _rows(lines, table))
    return table


def _rows(lines: Iterable[str], table: _Table) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the rows up to the first that does not fit, and note in the table what is left out."""
    header, start = table.header, table.line - 1
    # People type "a, b". Only the header can show it, since a space in any other cell may be an indent.
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:] if name) and any(header[1:])
    reader = csv.reader(islice(lines, start, None), delimiter=table.separator, strict=True, skipinitialspace=padded)
    line = table.line
    try:
        names = [name.strip() for name in next(reader)]
        needed = max((place for place, name in enumerate(names, 1) if name), default=0)
        unnamed = [at for at, name in enumerate(names) if at and not name]  # a first one is an index, and no loss
        line = start + reader.line_num + 1
        for cells in reader:
            if not cells or (len(cells) < needed and not "".join(cells).strip()):
                pass
            elif len(cells) > 1 and not any(cells):  # as a spreadsheet saves its empty rows
                table.empty_rows += 1
            elif len(cells) < needed or "".join(cells[len(names) :]).strip():
                raise csv.Error(f"it has {plural(len(cells), 'cell')} and the header {len(names)}")
            else:
                yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}
                table.unnamed.update(at + 1 for at in unnamed if at < len(cells) and cells[at].strip())
            line = start + reader.line_num + 1
    except csv.Error as error:
        table.error = line, str(error)
