"""Numbers as people and spreadsheets write them, with either decimal mark and any separator of thousands."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data.errors import InputError

SAMPLED_CELLS = 20_000  # from which a table of plain numbers is judged
MANY_MARKED = 10  # cells, whose habits outweigh what the file's separator suggests


def is_number(cell: str) -> bool:
    """Whether it looks like one, under any convention."""
    return bool(re.fullmatch(r"[-+]?((\d{1,3}([\s.,'\u2019]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", cell))


def _any(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _parts_thousands(cells: pa.ChunkedArray, mark: str, name: str, usual: str | None, counts: bool) -> bool:
    """Whether `mark` does, and so is no decimal mark. The arguments are those of `parse_numbers`."""
    point, other = re.escape(mark), re.escape("." if mark == "," else ",")
    marked = cells.filter(pc.match_substring(cells, mark))
    grouped = rf"^[-+]?[1-9]\d{{0,2}}({point}\d{{3}})+({other}\d+)?$"
    if not pc.all(pc.match_substring_regex(marked, grouped)).as_py():
        return False
    if _any(marked, f"{point}.*[.,]") or _any(cells, rf"{other}(\d\d?|\d{{4,}})$"):
        return True
    if mark == (usual or ".") and not (usual and counts):
        return False
    # Decimals keep their last zeros only where every number has them: 1,250 beside 500 is no fraction.
    padded = _any(marked, "0$") and len(marked) < len(cells)
    if (padded and len(marked) >= MANY_MARKED) or (mark != usual and (padded or not _any(marked, "[1-9].?$"))):
        return True
    if _any(cells, r"^\d{4}") or (mark == usual and len(marked) == len(cells) >= MANY_MARKED):
        return False
    raise InputError(f"{name}: {marked[0]} could have a thousands separator or a decimal mark: write plain numbers")


def parse_numbers(cells: pa.ChunkedArray, name: str, usual: str | None = ".", counts: bool = False) -> np.ndarray:
    """Each cell's number, or NaN. All the cells together show what a comma or a point means.

    `usual` is the likelier decimal mark, or None if a point is certain to be one. It is not trusted alone among
    `counts`, which are seldom fractions.
    """
    try:
        values = cells.cast(pa.float64()).to_numpy()
        sample = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), SAMPLED_CELLS), dtype=int))
        if not _parts_thousands(sample, ".", name, usual, counts):
            return values
    except pa.ArrowInvalid:
        pass
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\u2212", "-")
    cells = pc.replace_substring_regex(cells, "[ '\u2019](\\d{3})\\b", r"\1")
    for mark in [mark for mark in ".," if _parts_thousands(cells, mark, name, usual, counts)]:
        cells = pc.replace_substring(cells, mark, "")
    cells = pc.replace_substring(cells, ",", ".")
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return pd.to_numeric(cells.to_pandas(), errors="coerce").to_numpy(float)
