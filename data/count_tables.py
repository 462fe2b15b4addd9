"""Counts by transcript or gene: from a fit, one table, or each sample's Salmon, kallisto or RSEM output."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.matrix import Matrix, read_matrix
from data.naming import match_samples
from data.quantifiers import is_quantification, quantification_files, read_quantification
from data.sheet import QUANTIFICATIONS, files
from data.tables import column_key

if TYPE_CHECKING:
    import xarray as xr

_TRANSCRIPT_COLUMN = r"transcript|isoform|^tx|^target_id$"
_TRANSCRIPT_ID = r"^(?:ENS[A-Z]*T\d|[NX][MR]_\d|FBtr\d)"
_GENE_COLUMNS, _NAME_COLUMNS = ("gene_id", "geneid", "gene"), ("gene_name", "symbol", "gene_symbol", "name")


class CountTable(NamedTuple):
    """Arrays are (row, library)."""

    # Indexed by transcript_id or gene_id. It may have gene_id, gene_name, and `support`: the squared ratio of
    # an isoform's abundance to its sd, over all libraries.
    rows: pd.DataFrame
    counts: np.ndarray
    length: np.ndarray | None = None  # effective, in bases
    variance: np.ndarray | None = None  # of each log count, if it is more than Poisson's
    covariance: np.ndarray | None = None  # of each log count with its gene's total of count / length

    def take(self, rows: np.ndarray | slice = slice(None), columns: np.ndarray | slice = slice(None)) -> "CountTable":
        arrays = (None if values is None else values[rows][:, columns] for values in self[1:])
        return CountTable._make([self.rows.iloc[rows], *arrays])

    def beside(self, other: "CountTable") -> "CountTable":
        """With the libraries of another table of the same rows."""
        arrays = (None if own is None else np.c_[own, more] for own, more in zip(self[1:], other[1:], strict=True))
        return CountTable._make([self.rows, *arrays])


def from_fit(fit: "xr.DataTree", samples: Sequence[str]) -> CountTable:
    from data.store import transcript_names  # xarray is slow to import, and tables do without it

    unpooled = fit["unpooled"].dataset
    if missing := [sample for sample in samples if sample not in unpooled.indexes["library"]]:
        raise InputError(
            f"the fit has no sample called {first_few(missing)}; it has {first_few(unpooled.library.values)}"
        )
    rows = transcript_names(fit).set_index("transcript_id").assign(support=fit["transcripts"].support.values)
    columns = unpooled.indexes["library"].get_indexer(samples)
    return CountTable(rows, *(unpooled[name].values[columns].T for name in CountTable._fields[1:]))


def _describe_rows(header: list[str], text: "dict[int, pd.Index]", source: str) -> pd.DataFrame:
    """From the columns that are not samples. The first has the ids."""
    keys = {column_key(header[column]): values for column, values in text.items() if column}
    named = re.search(_TRANSCRIPT_COLUMN, column_key(header[0]))
    if not named and (own := [key for key in keys if re.fullmatch(r"(transcript|isoform|tx)_?(id|name)?", key)]):
        return _describe_rows(["transcript_id", "gene_id"], {0: keys[own[0]], 1: text[0]}, source)
    if text[0].has_duplicates:
        raise InputError(f"{source} lists {first_few(text[0][text[0].duplicated()])} more than once")
    if text[0].str.fullmatch(r"(?i)\d{1,2}-(mar|sep|dec|oct)(-\d+)?").any():
        raise InputError(
            f"{source} has ids that a spreadsheet turned into dates, such as 1-Mar: export it again as text"
        )
    gene, name = (next((keys[key] for key in names if key in keys), None) for names in (_GENE_COLUMNS, _NAME_COLUMNS))
    by_gene = "gene" in column_key(header[0])
    are_transcripts = named or (not by_gene and (gene is not None or text[0].str.contains(_TRANSCRIPT_ID).mean() > 0.5))
    columns = {"gene_id": gene if are_transcripts else None, "gene_name": name}
    index = text[0].rename("transcript_id" if are_transcripts else "gene_id")
    return pd.DataFrame({key: values.array for key, values in columns.items() if values is not None}, index)


def from_matrix(matrix: Matrix, runs: pd.DataFrame) -> CountTable:
    if matrix.header[0] in set(runs["sample"]):  # the ids are not in the first column
        order = sorted(range(len(matrix.header)), key=matrix.is_numeric)
        matrix = Matrix(matrix.name, [matrix.header[at] for at in order], [matrix.cells[at] for at in order])
    columns = [1 + column for column in match_samples(runs, matrix.header[1:], matrix.name)]
    others = {
        column: matrix.text(column)
        for column in range(len(matrix.header))
        if column not in columns and (column == 0 or not matrix.is_numeric(column))
    }
    return CountTable(_describe_rows(matrix.header, others, matrix.name), matrix.numbers(columns))


def from_frame(frame: pd.DataFrame, runs: pd.DataFrame) -> CountTable:
    frame = frame if isinstance(frame.index, pd.RangeIndex) and frame.dtypes.iloc[0] == "str" else frame.reset_index()
    header = [str(name) for name in frame.columns]
    columns = [1 + column for column in match_samples(runs, header[1:], "the count table")]
    counts = frame.iloc[:, columns].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise InputError("the count table has a value that is missing, negative or not a number")
    others = {
        column: pd.Index(frame.iloc[:, column].astype("str")) for column in range(len(header)) if column not in columns
    }
    return CountTable(_describe_rows(header, others, "the count table"), counts)


def _with_genes(rows: pd.DataFrame, tx2gene: Path | None) -> pd.DataFrame:
    """Ids match as written, or less their versions and whatever follows a bar."""
    if tx2gene is None:
        return rows
    matrix = read_matrix(tx2gene, "tx2gene table", has_header=False)

    def bare(ids: pd.Index) -> pd.Index:
        return ids.str.replace(r"(\.\d+)?(\|.*)?$", "", regex=True)

    columns = [matrix.text(column) for column in range(min(len(matrix.cells), 3))]
    own = int(np.argmax([bare(column).isin(bare(rows.index)).sum() for column in columns]))
    ids = columns.pop(own)
    mapping = pd.DataFrame(dict(zip(["gene_id", "gene_name"], columns, strict=False)))
    exact, loose = (mapping.groupby(key.array).first() for key in (ids, bare(ids)))
    found = exact.reindex(rows.index).fillna(loose.reindex(bare(rows.index)).set_axis(rows.index))
    if found.gene_id.isna().mean() > 0.5:
        raise InputError(
            f"{matrix.name} lacks most of the transcripts, such as {first_few(rows.index[found.gene_id.isna()])}"
        )
    return found.fillna(dict.fromkeys(found.columns, rows.index.to_series())).rename_axis("transcript_id")


def _from_quantifications(paths: list[Path], tx2gene: Path | None) -> CountTable:
    first = read_quantification(paths[0])
    rows = _with_genes(first.rows, tx2gene)
    gene = pd.factorize(rows.gene_id)[0] if "gene_id" in rows else np.arange(len(rows))
    columns: list[np.ndarray] = []
    for own in (read_quantification(path) if index else first for index, path in enumerate(paths)):
        order = own.rows.index.get_indexer(rows.index)
        if len(own.rows) != len(rows) or (order < 0).any():
            raise InputError(f"{paths[len(columns)]} is truncated, or has other transcripts than {paths[0]}")
        counts = own.counts[order]
        length = own.length[order].clip(1)
        moments = [np.full(len(rows), np.nan)] * 2
        if own.draws is not None and len(own.draws) > 1:
            draws = own.draws[:, order]
            mean = draws.mean(axis=0)
            total = np.array([np.bincount(gene, draw / length)[gene] for draw in draws])
            relative = (draws - mean) / (mean + 1e-9)
            moments = [(relative * other).sum(axis=0) / (len(draws) - 1) for other in (relative, total)]
            moments[0] *= mean / (counts + 1e-9)  # draws need not centre on the estimate: carry their overdispersion
        columns.append(np.array([counts, length, *moments], np.float32))
    counts, length, variance, covariance = np.stack(columns, axis=2)
    return CountTable(rows, counts, length, *([] if np.isnan(variance).all() else [variance, covariance]))


def read_counts(sources: Sequence[Path] | pd.DataFrame, runs: pd.DataFrame, tx2gene: Path | None) -> CountTable:
    """`sources` is a table of all samples, or their own files or folders; if empty, the sheet names those."""
    if isinstance(sources, pd.DataFrame):
        table = from_frame(sources, runs)
    elif not sources:
        column = next((name for name in QUANTIFICATIONS if name in runs), QUANTIFICATIONS[0])
        return _from_quantifications([quantification_files(own[0])[0] for own in files(runs, column).values()], tx2gene)
    elif len(sources) == 1 and not sources[0].is_dir() and not is_quantification(sources[0]):
        table = from_matrix(read_matrix(sources[0], "count table"), runs)
    else:
        paths = [path for source in sources for path in quantification_files(source)]
        own = match_samples(runs, [path.absolute().as_posix() for path in paths], "--counts")
        return _from_quantifications([paths[index] for index in own], tx2gene)
    return table._replace(rows=_with_genes(table.rows, tx2gene))
