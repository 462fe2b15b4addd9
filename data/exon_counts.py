"""Tables that count a read in every exon bin that it touches: DEXSeq's, featureCounts' and TCGA's."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data import gff
from data.errors import InputError, first_few
from data.matrix import Matrix, read_matrix
from data.naming import match_samples, stem
from data.sheet import files, read_sheet
from data.tables import column_key

PLACE = ["contig", "start", "end", "strand"]
_COORDINATES = r"^(?P<contig>.+):(?P<start>\d+)-(?P<end>\d+)(?::(?P<strand>[+.*-]))?$"
_PLACE_COLUMNS = {"chr": "contig", "chrom": "contig", "start": "start", "end": "end", "strand": "strand"}


class ExonCounts(NamedTuple):
    runs: pd.DataFrame  # the sheet
    bins: pd.DataFrame  # `PLACE`: 0-based and half-open, with the strand 1, -1 or 0
    counts: np.ndarray  # (library, bin)


def _bin_ids(ids: pd.Index) -> pd.Index:
    return ids.str.replace('"', "").str.replace(r":E?0*(\d+)$", r":\1", regex=True)


def _flattened_bins(path: Path) -> pd.DataFrame:
    rows = pa.concat_tables(rows.filter(pc.equal(rows["feature"], b"exonic_part")) for rows in gff.read_rows(path))
    if not len(rows):
        raise InputError(f"DEXSeq's counts need their flattened GFF as --annotation: {path} has no exonic_part rows")
    gene, part = (gff.attribute(rows["attributes"], key).to_pandas() for key in ("gene_id", "exonic_part_number"))
    bins = pa.table({name: rows[name].cast(pa.string()) for name in PLACE}).to_pandas()
    return bins.set_axis(_bin_ids(pd.Index(gene + ":" + part)))


def _locate(matrix: Matrix, annotation: Path) -> pd.DataFrame:
    """Each row's place as text, by the row's number. Rows with no known place are left out."""
    keys = {_PLACE_COLUMNS.get(column_key(name)): column for column, name in enumerate(matrix.header)}
    if all(name in keys for name in PLACE):
        bins = pd.DataFrame({name: matrix.text(keys[name]) for name in PLACE})
        if bins.start.str.contains(";").any():
            raise InputError(f"{matrix.name} counts by gene: run featureCounts with -f -O to count by exon")
        return bins
    ids = matrix.text(0)
    bins = pd.Series(ids).str.extract(_COORDINATES).dropna(subset="start")
    if bins.empty:
        bins = _flattened_bins(annotation).groupby(level=0).first().reindex(_bin_ids(ids))
        bins = bins.reset_index(drop=True).dropna()
    if bins.empty:
        raise InputError(
            f"the ids of {matrix.name} ({first_few(ids)}) are neither coordinates nor bins of {annotation}"
        )
    return bins


def _from_table(runs: pd.DataFrame | None, matrix: Matrix) -> tuple[pd.DataFrame, np.ndarray]:
    names = [column_key(name) for name in matrix.header]
    columns = [at for at, name in enumerate(names) if at and name not in (*_PLACE_COLUMNS, "length")]
    if runs is None:
        columns = [column for column in columns if matrix.is_numeric(column)]
        runs = read_sheet(pd.DataFrame({"sample": [stem(matrix.header[column]) for column in columns]}))
    own = match_samples(runs, [matrix.header[column] for column in columns], matrix.name)
    return runs, matrix.numbers([columns[index] for index in own]).T


def _files_by_sample(runs: pd.DataFrame | None, paths: Sequence[Path]) -> tuple[pd.DataFrame, list[list[Path]]]:
    if not paths and runs is not None:
        return runs, list(files(runs, "exon_counts").values())
    paths = [file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]
    if runs is None:
        runs = read_sheet(pd.DataFrame({"sample": [stem(path.name) for path in paths]}))
    return runs, [[paths[index]] for index in match_samples(runs, [path.name for path in paths], "--exon-counts")]


def _from_files(by_sample: list[list[Path]]) -> tuple[Matrix, np.ndarray]:
    first = read_matrix(by_sample[0][0], "exon counts", has_header=False)
    ids = first.text(0)
    counts = np.zeros((len(by_sample), len(first.cells[0])), np.float32)
    for library, paths in enumerate(by_sample):
        for path in paths:
            matrix = read_matrix(path, "exon counts", has_header=False)
            if not matrix.text(0).equals(ids):
                raise InputError(f"{path} is truncated, or lists other bins than {by_sample[0][0]}")
            counts[library] += matrix.numbers([-1])[:, 0]
    return first, counts


def read_exon_counts(runs: pd.DataFrame | None, paths: Sequence[Path], annotation: Path) -> ExonCounts:
    """`paths` is one table of all samples, or DEXSeq's files or their folder; if empty, the sheet names them."""
    matrix = read_matrix(paths[0], "exon counts") if len(paths) == 1 and not paths[0].is_dir() else None
    if matrix is not None and not (len(matrix.header) == 2 and matrix.header[1].isdigit()):  # as is one DEXSeq file
        runs, counts = _from_table(runs, matrix)
    else:
        runs, by_sample = _files_by_sample(runs, paths)
        matrix, counts = _from_files(by_sample)
    bins = _locate(matrix, annotation)
    edges = bins[["start", "end"]].apply(pd.to_numeric, errors="coerce")
    if edges.isna().any(axis=None):
        raise InputError(f"{matrix.name} has a start or end that is not a number")
    bins = bins.assign(
        start=edges.min(axis=1).astype(int) - 1,
        end=edges.max(axis=1).astype(int),
        strand=bins.strand.map({"+": 1, "-": -1}).fillna(0).astype(int),
    ).drop_duplicates(PLACE)  # featureCounts repeats an exon for each transcript that has it
    return ExonCounts(runs, bins[PLACE].reset_index(drop=True), counts[:, bins.index].astype(np.float32))
