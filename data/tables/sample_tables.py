"""Tables with a column of counts for each sample or run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data.errors import InputError
from data.tables import feature_counts
from data.tables.grid import grid_of, read_grid
from data.tables.matching import match_runs, sample_spotter
from data.tables.matrix import Matrix, as_matrix, find_header, transposed
from data.tables.scales import require_counts
from data.tables.sheet import MAX_SAMPLES
from data.tables.writing import column_key


def read_samples_table(source: Path | pd.DataFrame, role: str, runs: pd.DataFrame | None = None) -> Matrix:
    """The samples' names, if they are known, tell its header, and whether it has them in rows."""
    is_sample = sample_spotter(pd.DataFrame() if runs is None else runs)
    needed = 1 if runs is None else (runs["sample"].nunique() + 1) // 2

    def named(row: Sequence[str]) -> int:
        found = len(set(filter(is_sample, row)))
        return found if found >= needed else 0

    if isinstance(source, pd.DataFrame):
        in_rows = not named(list(map(str, source.columns))) and named(list(map(str, source.index[:MAX_SAMPLES])))
        return as_matrix(grid_of(source.T if in_rows else source, f"the {role}"), 0, is_sample)
    grid = read_grid(source, role, named)
    matrix = as_matrix(grid, find_header(grid, named), is_sample)
    is_short = len(matrix.cells[0]) < min(MAX_SAMPLES, len(matrix.header))
    return transposed(matrix) if is_short and not named(matrix.header) and named(list(matrix.text(0))) else matrix


def sample_columns(matrix: Matrix) -> list[int]:
    """The columns of numbers, but for the ids and for those that describe a row."""
    keys = map(column_key, matrix.header)
    return [at for at, key in enumerate(keys) if at and key not in feature_counts.COLUMNS and matrix.is_numeric(at)]


def side_by_side(matrices: Sequence[Matrix]) -> Matrix:
    """Tables of the same rows, in any order, as one."""
    first, *others = matrices
    header, cells = list(first.header), list(first.cells)
    for other in others:
        ids = other.text(0)
        if ids.has_duplicates or len(ids) != len(cells[0]) or ((order := ids.get_indexer(first.text(0))) < 0).any():
            raise InputError(f"{other.name} is truncated, or lists other ids than {first.name}")
        header += [other.header[at] for at in sample_columns(other)]
        cells += [other.cells[at].take(order) for at in sample_columns(other)]
    return first._replace(header=header, cells=cells)


def sum_runs(matrix: Matrix, runs: pd.DataFrame) -> tuple[np.ndarray, list[int]]:
    """The counts (row, library) of a sheet's samples, and the columns that they come from."""
    if not any(matrix.header):
        raise InputError(f"{matrix.name} has no header that names its {len(matrix.header) - 1} columns")
    described = (*feature_counts.COLUMNS, "gene_id", "gene_name")
    candidates = [at for at, name in enumerate(matrix.header) if at and name and column_key(name) not in described]
    matched = match_runs(runs, [matrix.header[at] for at in candidates], matrix.name)
    columns = [candidates[at] for places in matched for at in places]
    values = require_counts(matrix.numbers(columns), matrix.name, [matrix.header[at] for at in columns])
    sizes = np.array([len(places) for places in matched])
    return values if sizes.max() == 1 else np.add.reduceat(values, sizes.cumsum() - sizes, axis=1), columns
