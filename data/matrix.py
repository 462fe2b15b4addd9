"""Tables with an id in each row and numbers in most columns, as programs and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from data.errors import InputError
from data.tables import FORMULA, PREAMBLE_LINES, as_written, read_text, split_rows

SEPARATORS = "\t;,| "
# HTSeq's and STAR's tallies of reads that were not counted, and a spreadsheet's totals.
NOT_FEATURES = r"^(_+[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand )?totals?:?)|#.*|)$"
_THOUSANDS = r"^[1-9]\d{{0,2}}({}\d{{3}})+$"


class Matrix(NamedTuple):
    name: str  # of the file, for messages
    header: list[str]
    cells: list[pa.ChunkedArray]  # text, a column at a time

    def text(self, column: int) -> pd.Index:
        cells = pc.utf8_trim_whitespace(self.cells[column])
        return pd.Index(pc.replace_substring_regex(cells, f"^'({FORMULA})", r"\1").to_pandas())

    def is_numeric(self, column: int) -> bool:
        cells = self.cells[column][:PREAMBLE_LINES]
        return pc.mean(pc.match_substring_regex(cells, r"^\s*-?\d[\d\s.,'eE+-]*$")).as_py() > 0.5

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Those columns (row, column), which must be finite and not negative."""
        cells = pa.chunked_array([chunk for column in columns for chunk in self.cells[column].chunks])
        try:
            values = _plain(cells, self.name).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            values = pd.to_numeric(_without_marks(cells, self.name).to_pandas(), errors="coerce").to_numpy(float)
        values = values.reshape(len(columns), -1)
        if len(bad := np.argwhere(~(np.isfinite(values) & (values >= 0)))):
            column, row = columns[bad[0, 0]], int(bad[0, 1])
            raise InputError(
                f"{self.name}: {self.cells[0][row]} has {self.cells[column][row].as_py()!r} "
                f"under {self.header[column]}, where a number of 0 or more is needed"
            )
        return values.T


def _refuse_if_ambiguous(cells: pa.ChunkedArray, mark: str, name: str) -> None:
    """1.234 is ambiguous if no other cell shows whether the mark parts thousands or decimals."""
    marked = cells.filter(pc.match_substring(cells, mark))
    grouped = pc.all(pc.match_substring_regex(marked, _THOUSANDS.format(re.escape(mark)))).as_py()
    if len(marked) and grouped and not pc.any(pc.match_substring_regex(cells, r"^\d{4}")).as_py():
        raise InputError(f"{name}: {marked[0]} could have a thousands separator or a decimal mark: save plain numbers")


def _plain(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    _refuse_if_ambiguous(cells.take(np.linspace(0, len(cells) - 1, min(len(cells), 20_000), dtype=int)), ".", name)
    return cells


def _without_marks(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Numbers with no spaces or thousands separators, and a point as their decimal mark."""
    cells = pc.replace_substring_regex(cells, "[\\s'\u00a0\u202f]", "")
    if pc.any(pc.match_substring_regex(cells, r",\d{3}[,.]")).as_py():
        return pc.replace_substring(cells, ",", "")
    if pc.any(pc.match_substring(cells, ",")).as_py():
        _refuse_if_ambiguous(cells, ",", name)
        return pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    return cells


def _layout(lines: list[str]) -> tuple[str, list[list[str]], int]:
    """The separator under which most lines have one width, their cells, and that width."""
    best: tuple[int, str, list[list[str]], int] = 0, "\t", [], 0
    for separator in (mark for mark in SEPARATORS if any(mark in line for line in lines)):
        rows = [next(split_rows([line], separator), []) for line in lines]
        for width, count in Counter(len(row) for row in rows[::-1] if len(row) > 1).most_common(1):
            best = max(best, (count, separator, rows, width), key=lambda entry: entry[0] + 2 * (entry[1] != " "))
    return best[1:]


def read_matrix(path: Path, role: str, has_header: bool = True) -> Matrix:
    """Skip titles, remarks, empty rows and totals. As in R's tables, the ids' column may have no name."""
    name, text = f"{role} {path}", read_text(path, role)
    lines = re.split(r"\r\n?|\n", text, maxsplit=PREAMBLE_LINES)
    separator, rows, width = _layout(lines[:PREAMBLE_LINES])
    if not width:
        raise InputError(f"{name} is not a table: its lines have no tabs, commas or semicolons")
    first = next(number for number, row in enumerate(rows) if len(row) == width)
    header = [""] * width
    if has_header:
        above = rows[first - 1] if first else []
        unnamed = len(above) == width - 1 > 1 and all(re.fullmatch(r"[\d.,eE+-]+", cell) for cell in rows[first][-1:])
        header, first = (["", *above], first) if unnamed else (rows[first], first + 1)
    body = "\n".join(lines[first:]).lstrip("\n")
    body = re.sub(r"(?m)^ +| +$| +(?= )", "", body) if separator == " " else body

    def skip_or_fail(row: csv.InvalidRow) -> str:
        return "skip" if row.text.startswith("#") or len(next(split_rows([row.text], separator), [])) < 2 else "error"

    sample = next((line for line, row in zip(lines[first:], rows[first:], strict=False) if len(row) == width), None)
    if sample is None:
        raise InputError(f"{name} has no rows under its header")
    spare = 0 if separator == " " else len(sample.rstrip(" ")) - len(sample.rstrip(separator + " "))
    names = [str(column) for column in range(width + spare)]
    try:
        table = csv.read_csv(
            pa.py_buffer(body.encode()),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            csv.ParseOptions(delimiter=separator, invalid_row_handler=skip_or_fail),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names[:width]),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} is truncated or has rows of unequal length: {error}") from error
    header = [as_written(cell) for cell in header]
    cells = table.columns
    if width > 2 and not header[0] and cells[0].to_pandas().isin(["", *map(str, range(len(table) + 1))]).all():
        header, cells = (header[1:], cells[1:]) if not Matrix(name, header, cells).is_numeric(1) else (header, cells)
    ids = pc.utf8_trim_whitespace(cells[0])
    remark = pc.and_(*(pc.equal(pc.utf8_trim_whitespace(cells[column]), "") for column in (1, -1)))
    skipped = pc.or_(pc.or_(pc.match_substring_regex(ids, NOT_FEATURES), pc.equal(ids, header[0])), remark)
    if pc.all(skipped).as_py() is not False:
        raise InputError(f"{name} has no rows under its header")
    return Matrix(name, header, [own.filter(pc.invert(skipped)) for own in cells] if pc.any(skipped).as_py() else cells)
