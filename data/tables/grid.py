"""The one reader of tables: any delimited text or workbook, as cells of text."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4 import UnicodeDammit
from pyarrow import csv as arrow_csv
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from data.errors import InputError, require_file

TOP_LINES, TOP_CHARACTERS = 200, 1 << 20  # within which a table's separator and header are sought
MAX_TABLE_BYTES = 1 << 31
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)")
_UNSEEN = "\0\ufeff\u200b"  # characters that exports and pasting leave, and that no one can see


class Dialect(NamedTuple):
    separator: str
    blanks: str = ""  # the runs of them that stand for one separator, in a table that was lined up by hand

    def evened(self, text: str) -> str:
        if not self.blanks:
            return text
        return re.sub(self.blanks, self.separator, re.sub(r"(?<![^\r\n])[ \t]+|[ \t]+(?![^\r\n])", "", text))

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def widths(self, lines: list[str]) -> list[int]:
        return [len(row) for line in lines for row in self.rows([self.evened(line)])]


_MARKED = [Dialect(separator) for separator in "\t;,|"]
_LINED_UP = [Dialect("\t", r" *\t[ \t]*| {2,}"), Dialect(" ", r"[ \t]+")]


class Grid(NamedTuple):
    """All the rows of a file, its title and header too. Cells have no blanks around them, and short rows are filled."""

    name: str  # of the file, for messages
    columns: list[pa.ChunkedArray]
    top: list[list[str]]  # the first rows again, less the empty cells at their ends
    widths: list[int]  # of those rows as they were written
    decimal_mark: str | None  # the one that its separator suggests; None for a workbook, whose numbers are plain

    def below(self, header: int) -> tuple[list[str], list[pa.ChunkedArray]]:
        """The names in that row, or none if it is -1, and the cells under them. Wholly empty columns are left out.

        R writes a table's row names under no heading, so that all its rows are one wider than its header.
        """
        names = self.top[header] if header >= 0 else []
        widths = {len(row) for row in self.top[header + 1 :] if len(row) > 1}
        if names and names[0] and widths == {self.widths[header] + 1}:
            names = ["", *names]
        columns = [column[header + 1 :] for column in self.columns]
        kept = [
            (name, cells)
            for name, cells in zip_longest(names, columns, fillvalue="")
            if name or pc.any(pc.not_equal(cells, "")).as_py()
        ]
        return [name for name, _ in kept], [cells for _, cells in kept]


def _limited(stream: IO[bytes], name: str, limit: int) -> Iterator[bytes]:
    for _ in range((limit >> 20) + 1):
        if not (block := stream.read(1 << 20)):
            return
        yield block
    raise InputError(f"{name} is over the limit of {limit >> 20:,} MiB of text")


def _read_text(path: Path, name: str, limit: int) -> str:
    with pa.input_stream(path) as stream:
        content = b"".join(_limited(stream, name, limit))
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _top_lines(text: str) -> Iterator[re.Match[str]]:
    for number, line in enumerate(islice(_LINE.finditer(text), TOP_LINES)):
        yield line
        if number > 2 and line.end() > TOP_CHARACTERS:
            return


def _dialect(lines: list[str]) -> Dialect:
    """The one that gives the most lines one width. Runs of blanks serve only where they make the tabs' rows even."""

    def evenness(dialect: Dialect) -> int:
        return max(Counter(width for width in dialect.widths(lines) if width > 1).values(), default=0)

    marked = max(_MARKED, key=evenness)
    if marked.separator != "\t" and 2 * sum(marked.separator in line for line in lines) > len(lines):
        return marked
    tabbed = [line for line in lines if "\t" in line.strip()]
    return max([marked, *(pattern for pattern in _LINED_UP if len(set(pattern.widths(tabbed))) <= 1)], key=evenness)


def _columns(rows: list[list[str]]) -> list[pa.ChunkedArray]:
    return [pa.chunked_array([cells], pa.string()) for cells in zip_longest(*rows)]


def _split_exactly(text: str, dialect: Dialect) -> list[pa.ChunkedArray]:
    """Rows of any widths. A line is added, which stays empty unless an open quote takes it in."""
    *rows, last = dialect.rows(line[0] for line in _LINE.finditer(text + "\n\n"))
    if last:
        raise csv.Error("it has a quote that is never closed")
    for row in rows if '"' in text else ():
        if any("\n" in cell and cell.count(dialect.separator) >= len(row) - 1 > 1 for cell in row):
            raise csv.Error(f"a quote in the row of {row[0]} takes in the next row")
    return _columns(rows[:-1])


def _split_quickly(text: str, dialect: Dialect) -> list[pa.ChunkedArray]:
    """Rows that are all as wide as the first, as programs write them. Any others raise Arrow's error."""
    names = [str(column) for column in range(len(next(dialect.rows(line[0] for line in _LINE.finditer(text)))))]
    return arrow_csv.read_csv(
        pa.py_buffer(text.encode()),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        arrow_csv.ParseOptions(delimiter=dialect.separator),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).columns


def _stacked(upper: list[pa.ChunkedArray], lower: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """One block of columns over another. The narrower is filled up with nulls."""

    def chunks(block: list[pa.ChunkedArray], at: int) -> list[pa.Array]:
        return block[at].chunks if at < len(block) else [pa.nulls(len(block[0]) if block else 0, pa.string())]

    return [pa.chunked_array(chunks(upper, at) + chunks(lower, at)) for at in range(max(len(upper), len(lower)))]


def _split(text: str, top: int, dialect: Dialect) -> list[pa.ChunkedArray]:
    """The first `top` characters hold the title and header, whose rows may have other widths than the rest."""
    upper, lower = (dialect.evened(part) for part in (text[:top], text[top:]))
    if lower.strip() and f'{dialect.separator} "' not in lower:
        try:
            return _stacked(_split_exactly(upper, dialect), _split_quickly(lower, dialect))
        except (pa.ArrowInvalid, csv.Error):
            pass
    return _split_exactly(upper + lower, dialect)


def _grid(name: str, columns: list[pa.ChunkedArray], decimal_mark: str | None) -> Grid:
    """From columns that are null where a row is too short to reach them."""
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    top = [list(row) for row in zip(*(column[:TOP_LINES].to_pylist() for column in columns), strict=True)]
    widths = [len(row) - row.count(None) for row in top]
    for row in top:
        while row and not row[-1]:
            row.pop()
    return Grid(name, [column.fill_null("") for column in columns], top, widths, decimal_mark)


def grid_of(frame: pd.DataFrame, name: str) -> Grid:
    """As if it had been saved, with its index first and its columns' names in the first row."""

    def column(label: object, values: pd.Series | pd.Index) -> pa.ChunkedArray:
        cells = pa.array(values if pd.api.types.is_numeric_dtype(values) else values.astype("str"), from_pandas=True)
        return pa.chunked_array(
            [pa.array([str(label)]), *pa.chunked_array(cells.cast(pa.string()).fill_null("")).chunks]
        )

    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    return _grid(
        name, [column(level.name or "", level) for level in levels] + [column(*item) for item in frame.items()], None
    )


def _from_text(path: Path, name: str, limit: int) -> Grid:
    text = _read_text(path, name, limit) + "\n"
    for character in _UNSEEN:
        text = text.replace(character, "")
    lines = list(_top_lines(text))
    dialect = _dialect([line[0] for line in lines if line[0].strip()])
    return _grid(name, _split(text, lines[-1].end(), dialect), "," if dialect.separator == ";" else ".")


def _as_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _worksheet_rows(book: CalamineWorkbook, title: str) -> list[list[str]]:
    """A cell that is merged with those below it stands in each of their rows."""
    sheet = book.get_sheet_by_name(title, load_merged_cells=True)
    rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _from_workbook(path: Path, name: str, is_header: Callable[[list[str]], object]) -> Grid:
    """The first visible worksheet that has such a header, or else the longest."""
    with CalamineWorkbook.from_path(path) as book:
        shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        rows = {title: _worksheet_rows(book, title) for title in shown}
    grids = {title: _grid(name, _columns(rows[title]), None) for title in shown}
    fitting = [title for title, grid in grids.items() if any(map(is_header, grid.top))]
    if len(fitting) > 1:
        logging.getLogger("isopyro").warning("Of %s, the worksheet %s is read, and not %s.", name, *fitting[:2])
    return grids[fitting[0] if fitting else max(shown, key=lambda title: len(rows[title]))]


def read_grid(
    path: Path, role: str, is_header: Callable[[list[str]], object] = lambda _: False, limit: int = MAX_TABLE_BYTES
) -> Grid:
    """Text, plain or compressed, of at most `limit` bytes; or a workbook, in which `is_header` tells the worksheet."""
    name = f"{role} {require_file(path, role)}"
    if path.stat().st_size > limit:
        raise InputError(f"{name} is over the limit of {limit >> 20:,} MiB")
    is_workbook = path.suffix.lower() in WORKBOOKS
    try:
        grid = _from_workbook(path, name, is_header) if is_workbook else _from_text(path, name, limit)
    except (OSError, csv.Error, CalamineError) as error:
        raise InputError(f"{name} is truncated or is not a table: {error}") from error
    if not any(grid.top):
        raise InputError(f"{name} is empty")
    return grid
