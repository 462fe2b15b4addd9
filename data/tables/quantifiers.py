"""One run's file from Salmon, kallisto, RSEM, oarfish, STAR, HTSeq or featureCounts, known by what it holds."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.tables.feature_counts import mates_counted
from data.tables.grid import read_grid
from data.tables.ids import describe_rows
from data.tables.matrix import Matrix, as_matrix, find_header
from data.tables.salmon import read_draws
from data.tables.sample_tables import sample_columns
from data.tables.writing import column_key

# In a folder, the files of the first of these kinds that it has. The others' names tell nothing.
PATTERNS = ("quant.sf", "abundance.tsv", "*.isoforms.results", "*.genes.results", "*.quant", "*ReadsPerGene.out.tab")
_TABLES = r"(?i)[^.].*\.(txt|tsv|csv|tab|sf|counts?|htseq|out)(\.gz)?"
_COUNTS = ("numreads", "num_reads", "est_counts", "expected_count")
_EFFECTIVE_LENGTHS = ("effectivelength", "eff_length", "effective_length")
_STRANDS = ("unstranded", "stranded_first", "stranded_second")  # STAR's columns, as the GDC names them
# The share of reads on one strand that makes a library stranded: halfway between an unstranded one's and a stranded
# one's. Within the margin of that, a library is read like the study's first, so that like libraries are read alike.
STRANDED, MARGIN = 0.75, 0.15


class Quantification(NamedTuple):
    rows: pd.DataFrame  # as in `data.tables.count_tables`
    counts: np.ndarray
    length: np.ndarray | None = None  # effective; NaN where the program could not tell
    bases: np.ndarray | None = None  # the whole length
    draws: np.ndarray | None = None  # (draw, row) of counts
    strand: int | None = None  # which of STAR's `_STRANDS` the counts are


def quantification_files(source: Path) -> list[Path]:
    """The file itself; or those of the first kind found in the folder or in its subfolders."""
    if not source.is_dir():
        return [source]
    for pattern in PATTERNS:
        patterns = (depth + pattern + ending for depth in ("", "*/") for ending in ("", ".gz"))
        if found := [path for variant in patterns for path in source.glob(variant)]:
            return sorted(found)
    if found := [path for depth in ("*", "*/*") for path in source.glob(depth) if re.fullmatch(_TABLES, path.name)]:
        return sorted(found)
    raise InputError(f"{source} holds no counts that are known by their names: name the files themselves")


def quantification_file(source: Path) -> Path:
    """Of one run."""
    if len(found := quantification_files(source)) > 1:
        raise InputError(f"{source} holds several runs' counts ({first_few(found)}): give each a row of the sheet")
    return found[0]


def _count_columns(matrix: Matrix) -> list[int]:
    """One run's column of counts, or STAR's three. There are none if the table has several samples."""
    keys = [column_key(name) for name in matrix.header]
    if named := [keys.index(name) for name in _COUNTS if name in keys]:
        return named[:1]
    if set(_STRANDS) <= set(keys):
        return [keys.index(name) for name in _STRANDS]
    columns = sample_columns(matrix)
    return columns if len(columns) == 1 or (len(columns) == len(_STRANDS) and "N_unmapped" in matrix.skipped) else []


def is_one_run(matrix: Matrix) -> bool:
    return bool(_count_columns(matrix))


def _strand(counts: np.ndarray, usual: int | None) -> int:
    """Which of STAR's columns (row, 3) suits the library."""
    by_strand = counts[:, 1:].sum(axis=0)
    fuller = 1 + int(by_strand.argmax())
    needed = STRANDED + (0 if usual is None else -MARGIN if usual == fuller else MARGIN)
    return fuller if by_strand.max() > needed * by_strand.sum() else 0


def _kallisto_draws(folder: Path) -> np.ndarray | None:
    if not (folder / "abundance.h5").exists():
        plain = [read_quantification(path).counts for path in sorted(folder.glob("bs_abundance_*.tsv"))]
        return np.array(plain) if plain else None
    import h5py

    with h5py.File(folder / "abundance.h5") as file:
        return np.array([draw[:] for draw in file["bootstrap"].values()]) if "bootstrap" in file else None


def _draws(path: Path, rows: int) -> np.ndarray | None:
    """Those that the program left beside the file."""
    name = path.name.removesuffix(".gz")
    if name == "quant.sf":
        return read_draws(path.parent, rows)
    try:
        draws = _kallisto_draws(path.parent) if name == "abundance.tsv" else None
        if name.endswith(".quant") and (replicates := path.with_name(name[:-5] + "infreps.pq")).exists():
            draws = pd.read_parquet(replicates).to_numpy(float).T
    except (OSError, ValueError) as error:
        raise InputError(f"the draws beside {path} are truncated: {error}") from error
    if draws is not None and draws.shape[1] != rows:
        raise InputError(f"the draws beside {path} are of other transcripts")
    return draws


def _lengths(matrix: Matrix) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    """Where a transcript is shorter than the fragments, RSEM writes 0, and Salmon and kallisto its whole length."""
    keys = [column_key(name) for name in matrix.header]
    if not (named := [keys.index(name) for name in _EFFECTIVE_LENGTHS if name in keys]):
        return None, None
    length = matrix.values(named[:1])[:, 0]
    bases = matrix.values([keys.index("length")])[:, 0] if "length" in keys else np.full_like(length, np.nan)
    defined = np.isfinite(length) & (length >= 1) & (length != bases)
    return np.where(defined, length, np.nan), np.fmax(bases, 1)


def read_quantification(path: Path, usual_strand: int | None = None) -> Quantification:
    """`usual_strand` is the `strand` of the study's first file."""
    grid = read_grid(path, "count file")
    matrix = as_matrix(grid, find_header(grid))
    if not (columns := _count_columns(matrix)):
        found = first_few(filter(None, matrix.header)) or f"{len(matrix.header)} with no names"
        raise InputError(f"{path} is not one run's counts, in any format that is known: its columns are {found}")
    if is_estimate := column_key(matrix.header[columns[0]]) in _COUNTS:
        matrix = matrix._replace(decimal_mark=None)  # as these programs write it
    if path.name.startswith("quant.genes."):
        matrix = matrix._replace(header=["gene_id", *matrix.header[1:]])
    rows = describe_rows(matrix, columns, are_transcripts=is_estimate)
    counts = matrix.numbers(columns) / mates_counted(matrix)
    strand = _strand(counts, usual_strand) if len(columns) > 1 else None
    if None not in (strand, usual_strand) and strand != usual_strand:
        logging.getLogger("isopyro").warning(
            "%s is stranded unlike the first sample's, and is read in its own way.", path
        )
    length, bases = _lengths(matrix)
    return Quantification(rows, counts[:, strand or 0], length, bases, _draws(path, len(rows)), strand)
