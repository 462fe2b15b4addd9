"""Tables with an id in each row and numbers in most columns, as programs and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data.errors import InputError
from data.tables.grid import TOP_LINES, Grid
from data.tables.numerals import is_number, parse_numbers
from data.tables.writing import FORMULA, TOTALS, as_written

# HTSeq's and STAR's rows for the reads that were not counted.
TALLIES = (
    r"_+[A-Za-z_]+|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique|"
    r"N_(unmapped|multimapping|noFeature|ambiguous)"
)
NOT_FEATURES = rf"^({TALLIES}|(?i:{TOTALS})|#.*|:?--+:?|)$"  # also totals, remarks and Markdown's rules
_ID_HEADING = r"(?i)^(id|gene|entrez)$|(gene|entrez|transcript).?id$"  # over ids that may be numbers


class Matrix(NamedTuple):
    """The first column has the rows' ids."""

    name: str  # of the file, for messages
    header: list[str]  # empty names, if it has none
    cells: list[pa.ChunkedArray]  # text, a column at a time
    decimal_mark: str | None  # as in `Grid`
    title: str = ""  # all that stood above the header
    skipped: tuple[str, ...] = ()  # the ids of the first rows that were left out

    def text(self, column: int) -> pd.Index:
        return pd.Index(pc.replace_substring_regex(self.cells[column], f"^'({FORMULA})", r"\1").to_pandas())

    def is_numeric(self, column: int) -> bool:
        return _is_numeric(self.cells[column])

    def values(self, columns: Sequence[int]) -> np.ndarray:
        """Those columns (row, column), with NaN for a cell that is no number."""
        cells = pa.chunked_array([chunk for column in columns for chunk in self.cells[column].chunks])
        return parse_numbers(cells, self.name, self.decimal_mark, counts=True).reshape(len(columns), -1).T

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """As `values`, but they must be finite and not negative."""
        values = self.values(columns)
        if not (sound := np.isfinite(values) & (values >= 0)).all():
            row, at = np.argwhere(~sound)[0]
            cell = self.cells[columns[at]][row].as_py()
            hint = ": is it truncated?" if not cell else ": are these logarithms?" if values[row, at] < 0 else ""
            raise InputError(
                f"{self.name}: {self.cells[0][row]} has {cell!r} under {self.header[columns[at]] or 'its counts'}, "
                f"where a number of 0 or more is needed{hint}"
            )
        return values


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    filled = list(filter(None, cells[:TOP_LINES].to_pylist()))
    return 2 * sum(map(is_number, filled)) > len(filled)


def _first_numbers(grid: Grid) -> tuple[int, int]:
    """The first row that is as wide as the table and has numbers; and that width."""
    width = Counter(len(row) for row in grid.top[::-1] if len(row) > 1).most_common(1)
    if not width:
        raise InputError(f"{grid.name} is not a table: its lines have no tabs, commas or semicolons")
    full = (at for at, row in enumerate(grid.top) if len(row) == width[0][0] and any(map(is_number, row)))
    return next(full, len(grid.top)), width[0][0]


def find_header(grid: Grid, score: Callable[[list[str]], int] = lambda _: 0) -> int:
    """The row above the numbers whose cells `score` best, else the fullest; the lowest of equals. -1 if there is none.

    The first row of numbers is one too, if it scores: samples may be called 1, 2 and 3.
    """
    first, width = _first_numbers(grid)
    rows = [(score(row), len(set(row) - {""}), at) for at, row in enumerate(grid.top[: first + 1])]
    rows = [(named, min(filled, width - 1), at) for named, filled, at in rows if named or (at < first and filled > 1)]
    return max(rows, default=(-1,))[-1]


def _top(cells: pa.ChunkedArray) -> list[str]:
    """The first cells, less those of rows that are no features."""
    return [cell for cell in cells[:TOP_LINES].to_pylist() if not re.match(NOT_FEATURES, cell)]


def _numbers_the_rows(header: list[str], cells: list[pa.ChunkedArray], labels: list[int]) -> bool:
    """Whether the first column is the one that R and pandas add, which has gaps if rows were left out.

    Entrez ids have gaps too. So another of the `labels` must be fit for ids; and if the gaps are wide, not be symbols.
    """
    numbers = _top(cells[0])
    if header[0] or not labels or not all(map(str.isdigit, numbers)):
        return False
    if any(numbers == [str(start + at) for at in range(len(numbers))] for start in (0, 1)):
        return True
    dense = 2 * len(cells[0]) > max(map(int, numbers))
    ids = (_top(cells[at]) for at in labels if dense or not re.search("(?i)symbol|gene.?name", header[at]))
    return any(len(set(kind)) == len(kind) for kind in ids)


def _ids_first(header: list[str], cells: list[pa.ChunkedArray], is_sample: Callable[[str], object]) -> list[int]:
    """The order of the columns, less one of row numbers."""
    named = (at for at in range(1, len(header)) if header[at] and not is_sample(header[at]))
    labels = [at for at in named if not _is_numeric(cells[at]) or re.search(_ID_HEADING, header[at])]
    order, numbers = list(range(len(header))), _top(cells[0])
    if _numbers_the_rows(header, cells, labels):
        order = order[1:]
    elif (
        (not is_sample(header[0]) and (not _is_numeric(cells[0]) or len(set(numbers)) == len(numbers)))
        or not header[0]
        or re.search(_ID_HEADING, header[0])
    ):
        return order
    first = labels[0] if labels else order[-1]
    return [first, *(column for column in order if column != first)]


def _is_feature(header: list[str], cells: list[pa.ChunkedArray]) -> np.ndarray:
    """Not a tally, a remark, the header again, or a first row that gives the columns' units."""
    ids = cells[0]
    kept = ~np.asarray(pc.or_(pc.match_substring_regex(ids, NOT_FEATURES), pc.equal(ids, header[0])))
    if len(alone := np.flatnonzero(kept & np.asarray(pc.equal(cells[1], "")))):
        kept[alone] = np.any([np.asarray(pc.not_equal(line.take(alone), "")) for line in cells[1:]], axis=0)
    if len(rows := np.flatnonzero(kept)) > 1:
        first, second = ([line[row].as_py() for line in cells[1:]] for row in rows[:2])
        is_value = [is_number(cell) or cell.lower() in ("na", "nan", "n/a") for cell in first]
        kept[rows[0]] = any(is_value) or not any(map(is_number, second))
    return kept


def as_matrix(grid: Grid, header_row: int, is_sample: Callable[[str], object] = lambda _: False) -> Matrix:
    """The table under a row of `grid`, or all of it if that is -1. As in R's tables, the ids may have no heading."""
    header, cells = grid.below(header_row)
    if len(cells) < 2 or not len(cells[0]):
        raise InputError(f"{grid.name} has no rows under its header")
    if len(header) > 2 and header[0] and all(header[:-1]) and not header[-1] and _is_numeric(cells[-1]):
        header = ["", *header[:-1]]  # a spreadsheet has filled up R's short header
    order = _ids_first(header, cells, is_sample)
    header, cells = [as_written(header[at]) for at in order], [cells[at] for at in order]
    if not (kept := _is_feature(header, cells)).any():
        raise InputError(f"{grid.name} has no rows under its header")
    title = "\n".join(" ".join(row) for row in grid.top[: max(header_row, 0)])
    skipped = tuple(cells[0].filter(~kept)[:TOP_LINES].to_pylist())
    cells = [line.filter(kept) for line in cells] if skipped else cells
    return Matrix(grid.name, header, cells, grid.decimal_mark, title, skipped)


def transposed(matrix: Matrix) -> Matrix:
    """With its header as the ids, and its ids as the header."""
    rows = np.array([line.to_numpy() for line in matrix.cells[1:]], object).T
    cells = [pa.chunked_array([line], pa.string()) for line in (matrix.header[1:], *rows)]
    return matrix._replace(header=["", *matrix.text(0)], cells=cells)
