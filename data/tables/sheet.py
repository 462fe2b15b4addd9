"""The sample sheet: a row per sample, with its files and any covariates, all kept as the text written."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from data.errors import InputError, first_few
from data.tables.grid import Grid, read_grid
from data.tables.numerals import is_number
from data.tables.writing import TOTALS, as_written, column_key

MAX_SAMPLES = 10_000
MAX_SHEET_BYTES = 1 << 24
SYNONYMS = {"sample": r"samples|sample_?(id|name)s?", "bam": r"genome_bam|bams|bam_?(file|path)s?"}
QUANTIFICATIONS = ("quant", "salmon", "kallisto", "rsem", "oarfish", "star", "htseq", "featurecounts")
FILES = ("bam", "exon_counts", *QUANTIFICATIONS)
STANDARD = ("sample", "condition", *FILES)
# Columns that may differ between the runs of one sample. All but the files are nf-core/rnaseq's.
PER_RUN = (*FILES, "fastq_1", "fastq_2", "transcriptome_bam", "percent_mapped", "seq_platform",
           "seq_center", "strandedness", "run", "lane")  # fmt: skip
_FIRST_COLUMN = r"|x|id|names?|library|run|unnamed:_0"  # what the samples' names may stand under, if it comes first


def _column_names(header: list[str]) -> list[str]:
    """The standard columns under their standard names, and the others as they are written."""
    keys = [column_key(name.lstrip("#")) for name in header]
    for standard, others in SYNONYMS.items():
        if standard not in keys and (found := [at for at, key in enumerate(keys) if re.fullmatch(others, key)]):
            keys[found[0]] = standard
    return [key if key in STANDARD + PER_RUN else name for key, name in zip(keys, header, strict=True)]


def _standard_columns(row: list[str]) -> int:
    return len(set(_column_names(row)) & set(STANDARD))


def _find_header(grid: Grid) -> int:
    """The first of the rows with the most standard columns. One that starts with # serves only if no other does."""

    def rank(row: list[str]) -> tuple[bool, int, int]:
        return len(row) > 1 and "sample" in _column_names(row) and row[0][:1] != "#", _standard_columns(row), len(row)

    ranks = list(map(rank, grid.top))
    if not max(ranks)[1]:  # the samples' column may have no name, and then the rows below are one wider
        return next(at for at, row in enumerate(grid.top) if len(row) >= max(max(map(len, grid.top)) - 1, 1))
    return ranks.index(max(ranks))


def _is_remark(rows: pd.DataFrame) -> pd.Series:
    """A row that starts with #, unless that is part of a name: as in every row, or in #1 where no other is a number."""
    first, is_full = rows.iloc[:, 0], (rows != "").sum(axis=1) > 1
    marked = first.str.startswith("#")
    numbered = first.str.fullmatch(r"#\d+[A-Za-z]?") & is_full
    are_most = numbered[is_full].mean() > 0.5
    if marked[is_full].all() and not are_most:
        spaced = first.str.match(r"#[#\s]")
        return marked & (~is_full | (spaced & ~spaced[is_full].all()))
    return marked & ~(numbered & (are_most or not first[~marked & is_full].str.match(r"\d").any()))


def _is_decoration(rows: pd.DataFrame) -> pd.Series:
    """An empty row, Markdown's rules and fences, units; and below the last sample, totals and sentences."""
    first, filled = rows.iloc[:, 0], (rows != "").sum(axis=1)
    lines = rows.apply(lambda column: column.str.fullmatch(r"|:?-+:?|```.*|[(\[].*[)\]]")).all(axis=1)
    labelled = first.str.fullmatch(TOTALS, case=False)
    totals = labelled & (labelled.sum() == 1) & (rows.map(is_number).sum(axis=1) == filled - 1)
    below = (filled.mask(lines | totals, 0)[::-1].cummax() <= 1) & (filled.max() > 1)
    return lines | (below & (totals | first.str.contains(r"\S+\s+\S+\s+\S+|: ")))


def _without_thousands_points(column: pd.Series) -> pd.Series:
    """Where decimals have a comma, 1.000 is a thousand."""
    grouped = column.str.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+")
    are_thousands = (grouped | column.str.isdigit()).all() and column[grouped].str.endswith("0").any()
    return column.str.replace(".", "") if are_thousands and column.name != "sample" else column


def _parse(path: Path) -> pd.DataFrame:
    grid = read_grid(path, "sample sheet", lambda row: _standard_columns(row) > 1, MAX_SHEET_BYTES)
    header, cells = grid.below(header_row := _find_header(grid))
    rows = pd.DataFrame({at: column.to_pandas() for at, column in enumerate(cells)})
    rows = rows[~(_is_decoration(rows) | (rows == header).all(axis=1))]
    rows = rows[~_is_remark(rows)].reset_index(drop=True)
    # Cells beyond the header's last separator may have been pushed there by a separator within a cell.
    beyond = rows.loc[:, [at >= grid.widths[header_row] and not header[at] for at in rows.columns]]
    if len(longer := rows[(beyond != "").any(axis=1)]):
        raise InputError(f"{grid.name}: the row {list(longer.iloc[0])} has more cells than the header")
    if grid.decimal_mark:
        last = max(at for at, name in enumerate(header) if name)
        rows[last] = rows[last].str.replace(r"\s+#\s*[^\d\s].*", "", regex=True)  # a remark at the end of a line
    rows = rows.loc[:, (rows != "").any().to_numpy() | [bool(name) for name in header]]
    rows = rows.set_axis(_column_names([header[at] for at in rows.columns]), axis=1)
    return rows.apply(_without_thousands_points) if grid.decimal_mark == "," else rows


def _with_samples(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """With a column called sample, and none that has no name."""
    if "sample" not in runs:
        if not len(runs.columns) or not re.fullmatch(_FIRST_COLUMN, column_key(runs.columns[0])):
            raise InputError(f"{name} has no header with a column called sample; it has {first_few(runs.columns)}")
        runs = runs.set_axis(["sample", *runs.columns[1:]], axis=1)
    return runs.drop(columns="", errors="ignore")


def read_sheet(source: Path | str | pd.DataFrame) -> pd.DataFrame:
    """A row per run. Files' paths are made relative to the sheet; a DataFrame's are left as they are."""
    if isinstance(source, pd.DataFrame):
        labelled = source.index.name or source.index.inferred_type == "string"
        in_index = labelled and "sample" not in _column_names(list(map(str, source)))
        runs = source.reset_index(names="sample") if in_index else source
        runs = runs.astype("str").fillna("").set_axis(_column_names(list(map(str, runs.columns))), axis=1)
        name, folder = "the sample sheet", Path()
    else:
        runs = _parse(Path(source))
        name = f"sample sheet {source}"
        folder = Path(source).parent
    runs = _with_samples(runs, name)
    if runs.columns.has_duplicates:
        raise InputError(f"{name} has the column {runs.columns[runs.columns.duplicated()][0]} twice")
    if runs.empty:
        raise InputError(f"{name} lists no samples")
    if (runs["sample"] == "").any():
        raise InputError(f"{name} has a row with no sample name: {list(runs[runs['sample'] == ''].iloc[0])}")
    if runs["sample"].nunique() > MAX_SAMPLES:
        raise InputError(f"{name} has over the limit of {MAX_SAMPLES:,} samples")
    runs = runs.assign(sample=runs["sample"].map(as_written))
    for column in runs.columns.intersection(FILES):
        runs[column] = [file and str(folder / Path(file).expanduser()) for file in runs[column]]
    for column in runs.columns.difference(["sample", *PER_RUN]):
        if len(clashes := runs.groupby("sample")[column].unique().loc[lambda values: values.map(len) > 1]):
            raise InputError(
                f"{name} repeats the sample {clashes.index[0]} with conflicting values of {column} "
                f"({first_few(clashes.iloc[0])}): a repeated sample must be another run of the same library"
            )
    return runs


def covariates(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per sample, with the columns that are the same in all its runs and are not files."""
    by_sample = runs.drop(columns=list(FILES), errors="ignore").groupby("sample", sort=False)
    return by_sample.first().loc[:, (by_sample.nunique() <= 1).all()]


def files(runs: pd.DataFrame, column: str, locate: Callable[[Path], Path] = Path) -> dict[str, list[Path]]:
    """Each sample's files, each once. `locate` finds the file that a cell stands for. No two samples may share one."""
    if column not in runs:
        raise InputError(f"the sample sheet has no column called {column}; it has {', '.join(runs.columns)}")
    if len(blank := runs["sample"][runs[column] == ""]):
        raise InputError(f"the sample sheet gives no {column} for {first_few(blank)}")
    by_sample: dict[str, list[Path]] = {}
    owners: dict[Path, str] = {}
    for sample, path in zip(runs["sample"], map(locate, map(Path, runs[column])), strict=True):
        if path.resolve() not in owners:
            by_sample.setdefault(sample, []).append(path)
        if (owner := owners.setdefault(path.resolve(), sample)) != sample:
            raise InputError(f"the samples {owner} and {sample} have the same file, {path}")
    return by_sample
