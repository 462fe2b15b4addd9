"""Delimited text, read as people save it and written so that names stay text."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from data.errors import InputError, require_file

SEPARATORS = "\t,;| "
PREAMBLE_LINES = 200
MAX_TABLE_BYTES = 1 << 31
FORMULA = r"[=+\-@]"  # a spreadsheet computes a cell that starts with one of these


def column_key(name: str) -> str:
    """A column's name without regard to case, spaces or hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_text(path: Path, role: str) -> str:
    """A UTF-8 file, plain or compressed."""
    try:
        with pa.input_stream(require_file(path, role)) as stream:
            content = b"".join(_limited(stream, f"{role} {path}"))
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{role} {path} is not UTF-8 text: save it as CSV UTF-8") from error
    except OSError as error:
        raise InputError(f"{role} {path} is truncated or unreadable: {error}") from error


def _limited(stream: IO[bytes], name: str) -> Iterator[bytes]:
    for _ in range(MAX_TABLE_BYTES >> 24):
        if not (block := stream.read(1 << 24)):
            return
        yield block
    raise InputError(f"{name} is over the limit of {MAX_TABLE_BYTES >> 30} GiB of text")


def split_rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    """Each line's cells, less the spaces around them and any empty ones at the end."""
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def find_line(lines: list[str], wanted: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """The first line near the top whose cells are `wanted` under some separator, and that separator."""
    for number, line in enumerate(lines[:PREAMBLE_LINES]):
        for separator in SEPARATORS:
            if separator in line and len(line) < csv.field_size_limit() and wanted(*split_rows([line], separator)):
                return number, separator
    return None


def as_written(name: str) -> str:
    """Undo the apostrophe with which `write_table` keeps a name from being taken for a formula."""
    return re.sub(f"^'(?={FORMULA})", "", name)


def _as_text(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pc.any(pc.match_substring_regex(values, f"^{FORMULA}")).as_py():
        return pc.replace_substring_regex(values, f"^({FORMULA})", r"'\1")
    return values


def rounded(values: np.ndarray, digits: int = 6) -> np.ndarray:
    """To that many significant digits, so that the shortest text that gives each value is short."""
    with np.errstate(divide="ignore", invalid="ignore"):
        places = digits - 1 - np.floor(np.log10(np.abs(values, dtype=float)))
        scale = 10 ** np.clip(np.nan_to_num(places), 0, 300)
    return np.round(values * scale) / scale


def write_table(target: Path | IO[bytes], table: pd.DataFrame | Mapping[str, Any], header: bool = True) -> None:
    """Tab-separated, with missing values empty, and quotes only if some name has a tab, quote or line break."""
    columns = [pa.array(column, from_pandas=True) for _, column in table.items()]
    names = _as_text(pa.array([str(name) for name in table], pa.string()))
    awkward = pc.any(pc.match_substring_regex(names, '["\t\r\n]')).as_py()
    for index, column in enumerate(columns):
        if pa.types.is_floating(column.type):
            values = rounded(column.to_numpy(zero_copy_only=False))
            columns[index] = pa.array(values, from_pandas=True)
        elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            columns[index] = _as_text(column)
            awkward = awkward or pc.any(pc.match_substring_regex(column, '["\t\r\n]')).as_py()
    quoting = "needed" if awkward else "none"
    options = arrow_csv.WriteOptions(
        include_header=header, delimiter="\t", batch_size=1 << 14, quoting_style=quoting, quoting_header=quoting
    )
    arrow_csv.write_csv(pa.table(columns, names.to_pylist()), target, options)
