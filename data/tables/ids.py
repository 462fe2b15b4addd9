"""What a table's rows are: genes or transcripts, by which ids, and of which genes."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.tables.grid import read_grid
from data.tables.matrix import Matrix
from data.tables.writing import column_key

# The headings of each kind of column, the most telling first.
_HEADINGS = {
    "transcript_id": [
        r"(ensembl_)?(transcript|isoform|tx|target)_?(stable_)?id(_version)?",
        r"(ensembl_)?transcripts?|isoform|tx(_?name)?|tname|ens_?t|transcript_name",
    ],
    "gene_id": [
        r"(ensembl_)?gene_?(stable_)?id(_version)?",
        r"ens(embl)?_gene|ensg|parent",
        r"genes?|locus|entrez_?(gene)?(_?id)?",
    ],
    "gene_name": [r"(external_)?gene_?name|ext_gene|(gene|hgnc|mgi)?_?symbol", r"name2?"],
}
_TRANSCRIPT_ID, _GENE_ID = r"^(?:ENS[A-Z]*T\d|[NX][MR]_\d|FBtr\d)", r"^(?:ENS[A-Z]*G\d|FBgn\d)"
_DATE = r"(?i)\d{1,2}-(mar|sep|dec|oct)(-\d+)?|\d{4}-\d\d-\d\d.*"
_NOTHING = ["", "NA", "N/A", "#N/A", "nan", "-", "."]


def _roles(header: Sequence[str], skipped: Collection[int] = ()) -> dict[str, int]:
    """The column that has each kind of heading, if any does."""
    keys = {at: column_key(name.lstrip("#")) for at, name in enumerate(header) if at not in skipped}
    found = {
        role: [at for pattern in patterns for at, key in keys.items() if re.fullmatch(pattern, key)]
        for role, patterns in _HEADINGS.items()
    }
    return {role: columns[0] for role, columns in found.items() if columns}


def _stated(values: pd.Index) -> pd.Index:
    return values.where(~values.isin(_NOTHING))


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    """A gene with no name goes by its id."""
    if "gene_name" not in rows:
        return rows
    return rows.assign(gene_name=rows.gene_name.fillna(rows.get("gene_id", rows.index.to_series())))


def _mostly(ids: pd.Index, pattern: str) -> bool:
    return bool(ids.str.contains(pattern).mean() > 0.5)


def _id_column(matrix: Matrix, roles: dict[str, int], are_transcripts: bool) -> tuple[str, int]:
    """Whether the rows go by transcript_id or by gene_id, and the column of those."""
    first, ids, gene = column_key(matrix.header[0]), matrix.text(0), roles.get("gene_id", 0)
    if "transcript_id" in roles:
        return "transcript_id", roles["transcript_id"]
    if re.search("transcript|isoform|^tx", first) or ("gene" not in first and _mostly(ids, _TRANSCRIPT_ID)):
        return "transcript_id", 0
    beside_genes = gene > 0 and re.fullmatch(_HEADINGS["gene_id"][0], column_key(matrix.header[gene]))
    if re.fullmatch(_HEADINGS["gene_name"][0], first):
        return "gene_id", gene if beside_genes and matrix.text(gene).is_unique else 0
    is_transcript = "gene" not in first and not _mostly(ids, _GENE_ID) and (are_transcripts or beside_genes)
    return "transcript_id" if is_transcript else "gene_id", 0


def describe_rows(matrix: Matrix, counts: Collection[int], are_transcripts: bool = False) -> pd.DataFrame:
    """Indexed by transcript_id or gene_id, with any gene_id and gene_name beside. `counts` are the other columns.

    Rows that no heading or id tells the kind of are genes, unless they `are_transcripts`.
    """
    roles = _roles(matrix.header, counts)
    kind, id_column = _id_column(matrix, roles, are_transcripts)
    if kind == "gene_id" and (other := roles.pop("gene_id", id_column)) != id_column and not matrix.is_numeric(other):
        roles.setdefault("gene_name", other)
    ids = matrix.text(id_column).rename(kind)
    if ids.str.fullmatch(_DATE).any():
        raise InputError(f"{matrix.name} has ids that a spreadsheet turned into dates, like 1-Mar: export it as text")
    if ids.has_duplicates:
        raise InputError(f"{matrix.name} lists {first_few(ids[ids.duplicated()])} more than once")
    beside = {
        role: _stated(matrix.text(roles[role])).array for role in _HEADINGS if roles.get(role, id_column) != id_column
    }
    return _named(pd.DataFrame(beside, ids))


def _bare(ids: pd.Index) -> pd.Index:
    """Less their versions, and whatever follows a bar."""
    return ids.str.replace(r"(\.\d+)?(\|.*)?$", "", regex=True)


def _gene_columns(header: list[str], columns: list[pd.Index], others: list[int]) -> dict[str, int]:
    """Which of a tx2gene's `others` have the gene_id and gene_name: by their headings, their ids or their order."""
    roles = _roles(header, set(range(len(header))) - set(others))
    by_ids = [at for at in others if _mostly(columns[at], _GENE_ID)]
    if "gene_id" in roles and not (
        by_ids and re.fullmatch(_HEADINGS["gene_id"][-1], column_key(header[roles["gene_id"]]))
    ):
        gene = roles["gene_id"]
    elif any(header):  # a column of genes has more values than one of biotypes or chromosomes
        gene = next(iter(by_ids), roles.get("gene_name", max(others, key=lambda at: columns[at].nunique())))
    else:
        gene = (by_ids or others)[0]
    names = [roles.get("gene_name"), roles.get("gene_id")] if any(header) else list(others)
    return dict(zip(["gene_id", "gene_name"], [gene, *(at for at in names if at not in (gene, None))], strict=False))


def _read_mapping(path: Path, transcripts: pd.Index) -> pd.DataFrame:
    """gene_id and perhaps gene_name, by transcript. A header has a known heading, and no transcript's id."""
    grid = read_grid(path, "tx2gene table", lambda row: len(_roles(row)) > 1)
    bare = _bare(transcripts).unique()

    def matches(ids: pd.Index) -> int:
        return int((bare.get_indexer(_bare(ids).unique()) >= 0).sum())

    above = list(takewhile(lambda row: not matches(pd.Index(row, "str")), grid.top))
    headings = [len(_roles(row)) * (len(row) > 1) for row in above]
    header, cells = grid.below(int(np.argmax(headings)) if any(headings) else -1)
    columns = [Matrix(grid.name, header, cells, None).text(at) for at in range(len(cells))]
    named = _roles(header).get("transcript_id")
    best_column = max(range(len(columns)), key=lambda at: (matches(columns[at]), at == named))
    numbered = len(columns) > 2 and not header[0] and _mostly(columns[0], r"^\d+$")
    if not (others := [at for at in range(numbered, len(columns)) if at != best_column]):
        raise InputError(f"{grid.name} has no column of genes beside its transcripts")
    chosen = _gene_columns(header, columns, others)
    return pd.DataFrame({role: _stated(columns[at]).array for role, at in chosen.items()}, columns[best_column])


def with_genes(rows: pd.DataFrame, tx2gene: Path | None) -> pd.DataFrame:
    """Transcripts with the genes that a table gives them, or none. Ids match as written, or else as `_bare` ones."""
    if tx2gene is None:
        return rows
    mapping = _read_mapping(tx2gene, rows.index).dropna(subset="gene_id")
    genes = mapping.gene_id.groupby(level=0).nunique().reindex(rows.index)
    if len(torn := rows.index[genes > 1]):
        raise InputError(f"tx2gene table {tx2gene} gives more than one gene for {first_few(torn)}")
    bare, by_bare = _bare(rows.index), mapping.groupby(_bare(mapping.index).array)
    # What looks like a version may number the transcripts of several genes.
    loose = by_bare.first()[by_bare.gene_id.nunique() == 1].reindex(bare).set_axis(rows.index)
    found = mapping.groupby(level=0).first().reindex(rows.index).fillna(loose)
    if found.gene_id.isna().mean() > 0.5:
        raise InputError(
            f"tx2gene table {tx2gene} lacks most of the transcripts, such as "
            f"{first_few(rows.index[found.gene_id.isna()])}; it has {first_few(mapping.index)}"
        )
    return _named(found.rename_axis("transcript_id"))


def number_genes(gene_id: pd.Series) -> np.ndarray:
    """Each transcript's gene, in order of appearance. One whose gene is not known has a number of its own."""
    known = pd.factorize(gene_id)[0]
    return pd.factorize(np.where(known < 0, -1 - np.arange(len(known)), known))[0]
