"""The sample sheet: a row per sample, with its files and any covariates, all kept as the text written."""

import csv
from pathlib import Path

import pandas as pd

from data.errors import InputError, first_few
from data.tables import as_written, column_key, find_line, read_text, split_rows

MAX_SAMPLES = 10_000
MAX_SHEET_BYTES = 1 << 24
SYNONYMS = {"genome_bam": "bam", "sample_id": "sample", "sample_name": "sample"}
QUANTIFICATIONS = ("quant", "salmon", "kallisto", "rsem")
FILES = ("bam", "exon_counts", *QUANTIFICATIONS)
STANDARD = ("sample", "condition", *FILES)
# Columns that may differ between the runs of one sample. All but the files are nf-core/rnaseq's.
PER_RUN = (*FILES, "fastq_1", "fastq_2", "transcriptome_bam", "percent_mapped", "seq_platform",
           "seq_center", "strandedness", "run", "lane")  # fmt: skip


def _column_names(header: list[str]) -> list[str]:
    keys = [column_key(name) for name in header]
    keys = [SYNONYMS[key] if SYNONYMS.get(key, key) not in keys else key for key in keys]
    return [key if key in STANDARD + PER_RUN else name for key, name in zip(keys, header, strict=True)]


def _parse(path: Path) -> pd.DataFrame:
    if path.is_file() and path.stat().st_size > MAX_SHEET_BYTES:
        raise InputError(f"sample sheet {path} is over the limit of {MAX_SHEET_BYTES >> 20} MiB")
    lines = read_text(path, "sample sheet").splitlines(keepends=True)

    def is_header(cells: list[str]) -> bool:
        names = _column_names(cells)
        return "sample" in names and not cells[0].startswith("#")

    def is_usual_header(cells: list[str]) -> bool:
        return is_header(cells) and len(set(_column_names(cells)) & set(STANDARD)) > 1

    found = find_line(lines, is_usual_header) or find_line(lines, is_header)
    if found is None:
        raise InputError(f"sample sheet {path} has no header row with a column called sample and one beside it")
    try:
        header, *rows = split_rows(lines[found[0] :], found[1])
    except csv.Error as error:
        raise InputError(f"sample sheet {path} has a quote that is never closed") from error
    rows = [row for row in rows if row and row != header and not (row[0].startswith("#") and len(row) < len(header))]
    if long := [row for row in rows if len(row) > len(header)]:
        raise InputError(f"sample sheet {path}: the row {long[0]} has more cells than the header's {len(header)}")
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    return pd.DataFrame(rows, columns=_column_names(header)).drop(columns="", errors="ignore")


def read_sheet(source: Path | str | pd.DataFrame) -> pd.DataFrame:
    """A row per run. Files' paths are made relative to the sheet; a DataFrame's are left as they are."""
    if isinstance(source, pd.DataFrame):
        runs = source.reset_index() if source.index.name == "sample" else source
        runs = runs.astype("str").fillna("").set_axis(_column_names(list(map(str, runs.columns))), axis=1)
        name, folder = "the sample sheet", Path()
    else:
        runs = _parse(Path(source))
        name = f"sample sheet {source}"
        folder = Path(source).parent
    if runs.columns.has_duplicates:
        raise InputError(f"{name} has the column {runs.columns[runs.columns.duplicated()][0]} twice")
    if "sample" not in runs or runs.empty:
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


def files(runs: pd.DataFrame, column: str) -> dict[str, list[Path]]:
    """Each sample's files, each once."""
    if column not in runs:
        raise InputError(f"the sample sheet has no column called {column}; it has {', '.join(runs.columns)}")
    if len(blank := runs["sample"][runs[column] == ""]):
        raise InputError(f"the sample sheet gives no {column} for {first_few(blank)}")
    paths = runs.groupby("sample", sort=False)[column].unique()
    return {
        str(sample): list({Path(file).resolve(): Path(file) for file in own}.values()) for sample, own in paths.items()
    }
