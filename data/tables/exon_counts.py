"""Tables that count a read in every exon bin that it touches: DEXSeq's, featureCounts' and TCGA's."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data.annotation import gff
from data.errors import InputError, first_few
from data.tables.feature_counts import PLACE_COLUMNS, Command, read_command, require_every_overlap
from data.tables.matching import match_runs, stem
from data.tables.matrix import Matrix
from data.tables.quantifiers import is_one_run
from data.tables.sample_tables import read_samples_table, sample_columns, sum_runs
from data.tables.scales import require_counts
from data.tables.sheet import files, read_sheet
from data.tables.writing import column_key

ROLE = "exon counts"
PLACE = ["contig", "start", "end", "strand"]
_COORDINATES = r"^(?P<contig>.+):(?P<start>\d+)-(?P<end>\d+)(?::(?P<strand>[+.*-]))?$"


class ExonCounts(NamedTuple):
    runs: pd.DataFrame  # the sheet
    bins: pd.DataFrame  # `PLACE`: 0-based and half-open, with the strand 1, -1 or 0
    counts: np.ndarray  # (library, bin)
    command: Command | None  # featureCounts', if the table has it


def _bin_ids(ids: pd.Index) -> pd.Index:
    return ids.str.replace('"', "").str.replace(r":E?0*(\d+)$", r":\1", regex=True)


def _flattened_bins(path: Path) -> pd.DataFrame:
    rows = pa.concat_tables(rows.filter(pc.equal(rows["feature"], b"exonic_part")) for rows in gff.read_rows(path))
    if not len(rows):
        raise InputError(f"DEXSeq's counts need their flattened GFF as `annotation`: {path} has no exonic_part rows")
    found = gff.attributes(rows["attributes"].combine_chunks(), ["gene_id", "exonic_part_number"])
    gene, part = (values.to_pandas() for values in found.values())
    bins = pa.table({name: rows[name].cast(pa.string()) for name in PLACE}).to_pandas()
    return bins.set_axis(_bin_ids(pd.Index(gene + ":" + part)))


def _locate(matrix: Matrix, annotation: Path) -> pd.DataFrame:
    """Each row's place as text, by the row's number. Rows with no known place are left out."""
    keys = {PLACE_COLUMNS.get(column_key(name)): column for column, name in enumerate(matrix.header)}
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


def _sheet_of(labels: list[str]) -> pd.DataFrame:
    """A sample for each. Those whose files have one name are called after their folders."""
    names = [stem(label) for label in labels]
    if len(set(names)) < len(names):
        names = [stem(str(PurePath(label).parent)) for label in labels]
    if len(set(names)) < len(names):
        raise InputError(f"the exon counts' labels do not tell samples apart ({first_few(labels)}): give `samples`")
    return read_sheet(pd.DataFrame({"sample": names}))


def _from_files(by_sample: list[list[Path]]) -> tuple[Matrix, np.ndarray]:
    """The first file, and the counts (bin, library), which are in each file's last column."""
    first = read_samples_table(by_sample[0][0], ROLE)
    ids = first.text(0)
    counts = np.zeros((len(ids), len(by_sample)), np.float32)
    for library, paths in enumerate(by_sample):
        for path in paths:
            matrix = first if path == by_sample[0][0] else read_samples_table(path, ROLE)
            if not matrix.text(0).equals(ids) or not is_one_run(matrix):
                raise InputError(f"{path} is truncated, or is not one run's counts of the bins of {by_sample[0][0]}")
            counts[:, library] += matrix.numbers([-1])[:, 0]
    return first, require_counts(counts, first.name, [])


def _read(runs: pd.DataFrame | None, paths: Sequence[Path]) -> tuple[pd.DataFrame, Matrix, np.ndarray]:
    """The sheet, a table that has the bins, and the counts (bin, library)."""
    if not paths and runs is not None:
        return runs, *_from_files(list(files(runs, "exon_counts").values()))
    paths = [file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]
    if not (paths := [path for path in paths if path.suffix != ".summary"]):
        raise InputError("`exon_counts` names no file")
    if len(paths) == 1 and any((matrix := read_samples_table(paths[0], ROLE, runs)).header):
        runs = _sheet_of([matrix.header[at] for at in sample_columns(matrix)]) if runs is None else runs
        return runs, matrix, sum_runs(matrix, runs)[0]
    labels = [path.absolute().as_posix() for path in paths]
    runs = _sheet_of(labels) if runs is None else runs
    return runs, *_from_files([[paths[at] for at in places] for places in match_runs(runs, labels, "`exon_counts`")])


def read_exon_counts(runs: pd.DataFrame | None, paths: Sequence[Path], annotation: Path) -> ExonCounts:
    """`paths` is one table of all samples, or DEXSeq's files or their folder; if empty, the sheet names them."""
    runs, matrix, counts = _read(runs, paths)
    bins = _locate(matrix, annotation)
    if command := read_command(matrix):
        require_every_overlap(command, matrix.name)
    edges = bins[["start", "end"]].apply(pd.to_numeric, errors="coerce")
    if edges.isna().any(axis=None):
        raise InputError(f"{matrix.name} has a start or end that is not a number")
    bins = bins.assign(
        start=edges.min(axis=1).astype(int) - 1,
        end=edges.max(axis=1).astype(int),
        strand=bins.strand.map({"+": 1, "-": -1}).fillna(0).astype(int),
    ).drop_duplicates(PLACE)  # featureCounts repeats an exon for each transcript that has it
    return ExonCounts(runs, bins[PLACE].reset_index(drop=True), counts[bins.index].T.astype(np.float32), command)
