"""Tables as isopyro writes them, in which names stay text; and the names of columns."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

FORMULA = r"[=+\-@]"  # a spreadsheet computes a cell that starts with one of these
TOTALS = r"(grand |sub)?totals?:?"  # the label of a spreadsheet's last row


def column_key(name: str) -> str:
    """A column's name without regard to case, or to the spaces, hyphens or points between its words."""
    return re.sub(r"[\s_.-]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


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
