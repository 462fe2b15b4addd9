"""One sample's output from Salmon, kallisto or RSEM."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError
from data.matrix import read_matrix
from data.salmon import read_draws
from data.tables import column_key

PATTERNS = ("quant.sf", "abundance.tsv", "*.isoforms.results", "*.genes.results")
_COUNTS, _LENGTHS = ("numreads", "est_counts", "expected_count"), ("effectivelength", "eff_length", "effective_length")


class Quantification(NamedTuple):
    rows: pd.DataFrame  # as in `data.count_tables`
    counts: np.ndarray
    length: np.ndarray
    draws: np.ndarray | None  # (draw, row) of counts


def is_quantification(path: Path) -> bool:
    return any(path.match(pattern + ending) for pattern in PATTERNS for ending in ("", ".gz"))


def quantification_files(source: Path) -> list[Path]:
    """The file itself; or those of the first kind found in the folder or in its subfolders."""
    if not source.is_dir():
        return [source]
    for pattern in PATTERNS:
        found = [
            path for depth in ("", "*/") for ending in ("", ".gz") for path in source.glob(depth + pattern + ending)
        ]
        if found:
            return sorted(found)
    raise InputError(f"{source} holds no output of Salmon, kallisto or RSEM")


def _kallisto_draws(folder: Path) -> np.ndarray | None:
    if not (folder / "abundance.h5").exists():
        plain = [read_quantification(path).counts for path in sorted(folder.glob("bs_abundance_*.tsv"))]
        return np.array(plain) if plain else None
    import h5py

    with h5py.File(folder / "abundance.h5") as file:
        return np.array([draw[:] for draw in file["bootstrap"].values()]) if "bootstrap" in file else None


def read_quantification(path: Path) -> Quantification:
    matrix = read_matrix(path, "quantification")
    keys = [column_key(name) for name in matrix.header]
    columns = [keys.index(name) for names in (_COUNTS, _LENGTHS) for name in names if name in keys]
    if len(columns) != 2:
        raise InputError(
            f"{path} is not from Salmon, kallisto or RSEM: it has no columns of counts and effective lengths"
        )
    ids = matrix.text(0).rename("gene_id" if keys[0] == "gene_id" else "transcript_id")
    if ids.has_duplicates:
        raise InputError(f"{path} lists {ids[ids.duplicated()][0]} more than once")
    rows = pd.DataFrame({"gene_id": matrix.text(keys.index("gene_id")).array} if "gene_id" in keys[1:] else {}, ids)
    draws = _kallisto_draws(path.parent) if path.name.startswith("abundance") else read_draws(path.parent, len(ids))
    counts, length = matrix.numbers(columns).T
    return Quantification(rows, counts, length, draws)
