"""What a table's rows are: genes or transcripts, by which ids, and of which genes."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.grid import read_grid
from data.matrix import Matrix
from data.tables import column_key

# The headings of each kind of column, the most telling first.
_HEADINGS = {
    "transcript_id": [
        r"(ensembl_)?(transcript|isoform|tx|target)_?(stable_)?id(_version)?",
        r"transcripts?|isoform|tx(_?name)?|tname|ens_?t|transcript_name",
    ],
    "gene_id": [r"(ensembl_|entrez_?)?gene_?(stable_)?id(_version)?|ens_gene|ensg", r"genes?"],
    "gene_name": [r"(external_)?gene_?name|ext_gene|(gene|hgnc|mgi)?_?symbol", r"name"],
}
_TRANSCRIPT_ID, _GENE_ID = r"^(?:ENS[A-Z]*T\d|[NX][MR]_\d|FBtr\d)", r"^(?:ENS[A-Z]*G\d|FBgn\d)"
_DATE = r"(?i)\d{1,2}-(mar|sep|dec|oct)(-\d+)?|\d{4}-\d\d-\d\d.*"
_NOTHING = ["", "NA", "N/A", "#N/A", "nan"]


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


def describe_rows(matrix: Matrix, counts: Collection[int], are_transcripts: bool = False) -> pd.DataFrame:
    """Indexed by transcript_id or gene_id, with any gene_id and gene_name beside. `counts` are the other columns.

    Rows that no heading or id tells the kind of are genes, unless they `are_transcripts`.
    """
    roles = _roles(matrix.header, counts)
    first = column_key(matrix.header[0])
    if "transcript_id" not in roles and ("gene" not in first or "transcript" in first):
        ids = matrix.text(0)
        by_ids = [ids.str.contains(pattern).mean() > 0.5 for pattern in (_TRANSCRIPT_ID, _GENE_ID)]
        named = re.search("transcript|isoform|^tx", first)
        if named or by_ids[0] or (not by_ids[1] and (are_transcripts or roles.get("gene_id", 0) > 0)):
            roles = {role: at for role, at in roles.items() if at} | {"transcript_id": 0}
        else:
            roles = {"gene_name": roles.get("gene_name") or roles.get("gene_id", 0), "gene_id": 0}
    kind = "transcript_id" if "transcript_id" in roles else "gene_id"
    own = roles.pop(kind, 0)
    ids = matrix.text(own).rename(kind)
    if ids.str.fullmatch(_DATE).any():
        raise InputError(f"{matrix.name} has ids that a spreadsheet turned into dates, like 1-Mar: export it as text")
    if ids.has_duplicates:
        raise InputError(f"{matrix.name} lists {first_few(ids[ids.duplicated()])} more than once")
    beside = {role: _stated(matrix.text(roles[role])).array for role in _HEADINGS if roles.get(role, own) != own}
    return _named(pd.DataFrame(beside, ids))


def _bare(ids: pd.Index) -> pd.Index:
    """Less their versions, and whatever follows a bar."""
    return ids.str.replace(r"(\.\d+)?(\|.*)?$", "", regex=True)


def _read_mapping(path: Path, transcripts: pd.Index) -> pd.DataFrame:
    """gene_id and perhaps gene_name, by transcript. With no header, they are the other columns in that order."""
    grid = read_grid(path, "tx2gene table", lambda row: len(_roles(row)) > 1)
    headings = [len(_roles(row)) * (len(row) > 1) for row in grid.top]
    header, cells = grid.below(int(np.argmax(headings)) if any(headings) else -1)
    columns = [Matrix(grid.name, header, cells, None).text(at) for at in range(len(cells))]
    if all(header[:-1]) and not header[-1] and (columns[-1] != "").mean() > 0.5:  # R's, with the rows' names first
        header = ["", *header[:-1]]
    bare = _bare(transcripts).unique()
    matches = [(bare.get_indexer(_bare(own).unique()) >= 0).sum() for own in columns]
    roles = _roles(header)
    own = max(range(len(columns)), key=lambda at: (matches[at], at == roles.get("transcript_id")))
    roles = _roles(header, [own])
    numbered = len(columns) > 2 and not header[0] and columns[0].str.isdigit().mean() > 0.5
    unknown = [at for at in range(int(numbered), len(columns)) if at != own and at not in roles.values()]
    if "gene_id" not in roles and not (spare := [roles["gene_name"]] if "gene_name" in roles else unknown):
        raise InputError(f"{grid.name} has no column of genes beside its transcripts")
    chosen = {role: roles[role] for role in ("gene_id", "gene_name") if role in roles}
    if "gene_id" not in chosen:
        chosen = dict(zip(["gene_id", "gene_name"], spare[: 1 if any(header) else 2], strict=False))
    return pd.DataFrame({role: _stated(columns[at]).array for role, at in chosen.items()}, columns[own])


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
