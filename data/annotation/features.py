"""GTF and GFF3 in one form: the parts that transcripts are made of, and the records that those belong to.

GFF3 links rows by `ID` and `Parent`. GTF's rows are given the same links, with a transcript's id as its key, and
`GENE` before a gene's id, since the two may be alike.
"""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data.annotation import gff
from data.annotation.contigs import MAX_COORDINATE
from data.errors import InputError

GENE = "\t"
EXON, CDS, CODON, UTR, INTRON = range(5)
# The third column's names for each kind of part, in any letter case.
_KINDS = {
    EXON: r"(.*_)?exon|exonic_part",
    CDS: r"cds",
    CODON: r"(start|stop)_codon",
    UTR: r"([35]'?|(five|three)_prime)?[-_]?utr",
    INTRON: r"(.*_)?intron",
}
GENE_TYPES, RNA_TYPES = r"(.*_|pseudo)?gene", r".*(rna|transcript|gene_segment)"
# Where a part names its parents, the most telling first, and what parts them. A bacterial CDS may be its own parent.
_PARENTS = {"Parent=": ",", "transcript_id": "\n", "transcripts": "+", "Parent": ",", "ID": "\n"}
# Each attribute that is kept, under its makers' names for it, the most telling first.
_ATTRIBUTES = {
    "transcript_id": ["transcript_id"],
    "gene_id": ["gene_id", "geneID"],
    "gene_name": ["gene_name", "gene_symbol", "gene", "symbol"],
    "transcript_name": ["transcript_name", "transcript_symbol"],
    "gene_biotype": ["gene_biotype", "gene_type", "locus_type"],
    "transcript_biotype": ["transcript_biotype", "transcript_type"],
    "name": ["Name"],
    "biotype": ["biotype"],
}
# The makers' opinions of a transcript. GTF repeats the attribute `tag`, and GFF3 lists its values.
_TAG = r'(^|[; ])tag[ =]"?([^;]*,)?'
TAGS = {
    "canonical": _TAG + "(MANE[ _]Select|RefSeq[ _]Select|Ensembl_canonical|appris_principal)",
    "basic": _TAG + "(gencode_)?basic",
    "incomplete": _TAG + "(mRNA|cds)_(start|end)_NF",
    "supported": r'transcript_support_level[ =]"?1',
}


class Features(NamedTuple):
    """Places are `contig`, `strand` (1, -1 or 0), and `start` and `end`, which are 0-based and half-open."""

    # A row for each part and each of its parents: its place, `key` (the parent's), `kind`, `phase`, `gene_id`,
    # `protein_id`, `first` if its exon_number is 1, and `spare` if it names another parent before this one.
    parts: pd.DataFrame
    records: pd.DataFrame  # of genes, RNAs and the like: their place, `key`, `parent`, `type`, `tags`, `_ATTRIBUTES`
    described: pd.DataFrame  # `key`, `tags` and `_ATTRIBUTES`, as parts give them


def _is_type(types: pa.Array, pattern: str) -> np.ndarray:
    distinct = pc.dictionary_encode(types)
    matches = pc.match_substring_regex(distinct.dictionary, f"^({pattern})$", ignore_case=True)
    return matches.to_numpy(zero_copy_only=False)[distinct.indices.to_numpy()]


def _place(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return {
        "contig": rows["contig"].cast(pa.string()),
        "strand": pc.subtract(pc.index_in(rows["strand"], pa.array([b"-", b".", b"+"])).fill_null(1), 1),
        "start": pc.subtract(rows["start"].cast(pa.string()).cast(pa.int64()), 1),
        "end": rows["end"].cast(pa.string()).cast(pa.int64()),
    }


def _tags(text: pa.Array) -> pa.Array:
    """Those of the `TAGS` that each row has, parted by commas; null if it has none."""
    words = (pc.if_else(pc.match_substring_regex(text, pattern), f"{tag},", "") for tag, pattern in TAGS.items())
    tags = pc.utf8_rtrim(pc.binary_join_element_wise(*words, ""), ",")
    return pc.if_else(pc.equal(tags, ""), None, tags)


def _attributes(text: pa.Array) -> dict[str, pa.Array]:
    found = gff.attributes(text, list(chain(*_ATTRIBUTES.values())))
    return {name: pc.coalesce(*(found[key] for key in keys)) for name, keys in _ATTRIBUTES.items()} | {
        "tags": _tags(text)
    }


def _gene_key(gene_id: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise("", gene_id, GENE)


def _parents(found: dict[str, pa.Array]) -> pa.Array:
    """Each part's list of keys."""
    lists = [pc.split_pattern(found[key], separator) for key, separator in _PARENTS.items()]
    return pc.coalesce(*lists, pc.split_pattern(_gene_key(found["gene_id"]), "\n"))


def _protein(found: dict[str, pa.Array]) -> pa.Array:
    """NCBI also names a CDS after its protein."""
    named = pc.if_else(pc.match_substring_regex(found["ID"], r"^cds-[A-Z_]+\d+\.\d+$"), found["ID"], None)
    return pc.coalesce(found["protein_id"], pc.utf8_slice_codeunits(named, len("cds-")))


def _parts(rows: pa.RecordBatch, kind: np.ndarray, path: Path) -> tuple[pa.Table, pa.Table]:
    """The fields `parts` and `described` of a block."""
    found = gff.attributes(rows["attributes"], [*_PARENTS, "gene_id", "protein_id", "exon_number"])
    lists = _parents(found)
    if len(orphans := rows["attributes"].filter(pc.and_(lists.is_null(), kind <= CDS))):
        text = orphans[0].as_py()[:80].decode(errors="replace")
        raise InputError(f"annotation {path} has an exon with no transcript_id or Parent: {text!r}")
    row = lists.value_parent_indices().to_numpy()
    columns = _place(rows) | {
        "kind": kind,
        "phase": pc.index_in(rows["phase"], pa.array([b"0", b"1", b"2"])).fill_null(0),
        "gene_id": found["gene_id"],
        "protein_id": pc.if_else(np.isin(kind, [CDS, CODON]), _protein(found), None),
        "first": pc.equal(found["exon_number"], "1").fill_null(False),
    }
    parts = pa.table(columns).take(row).append_column("key", lists.flatten())
    parts = parts.append_column("spare", pa.array(np.diff(row, prepend=-1) == 0))
    # A transcript's names are read from its first row alone, which spares most of the text.
    named = parts.select(["key", "gene_id"]).append_column("row", pa.array(row))
    first = named.group_by(["key", "gene_id"], use_threads=False).aggregate([("row", "min")])
    text = rows["attributes"].take(first["row_min"].to_numpy())
    return parts, pa.table({"key": first["key"], **_attributes(text)})


def _records(rows: pa.RecordBatch) -> pa.Table:
    is_gene, is_rna = (_is_type(rows["feature"], types) for types in (GENE_TYPES, RNA_TYPES))
    kept = is_gene | is_rna | pc.match_substring(rows["attributes"], "ID=").to_numpy(zero_copy_only=False)
    rows, is_gene = rows.filter(kept), is_gene[kept]
    columns = _attributes(rows["attributes"])
    row_id, parent = gff.attributes(rows["attributes"], ["ID=", "Parent="]).values()
    gene = _gene_key(columns["gene_id"])
    columns |= {
        "key": pc.coalesce(row_id, pc.if_else(is_gene, gene, columns["transcript_id"])),
        "parent": pc.if_else(pc.or_(row_id.is_valid(), is_gene), pc.replace_substring_regex(parent, ",.*", ""), gene),
        "type": rows["feature"].cast(pa.string()),
    }
    return pa.table(_place(rows) | columns).filter(columns["key"].is_valid())


def _block(rows: pa.RecordBatch, path: Path) -> tuple[pa.Table, pa.Table, pa.Table]:
    kind = np.select([_is_type(rows["feature"], types) for types in _KINDS.values()], list(_KINDS), -1).astype(np.int8)
    parts, described = _parts(rows.filter(kind >= 0), kind[kind >= 0], path)
    return parts, _records(rows.filter(kind < 0)), described


def read_features(path: Path) -> Features:
    """Of a GTF, a GFF3 or DEXSeq's flattened GFF."""
    try:
        blocks = [_block(rows, path) for table in gff.read_rows(path) for rows in table.to_batches()]
    except pa.ArrowInvalid as error:
        raise InputError(f"annotation {path} has a bad coordinate or id: {error}") from error
    if not any(pc.any(pc.less_equal(parts["kind"], CDS)).as_py() for parts, _, _ in blocks):
        raise InputError(f"annotation {path} has no exon or CDS rows")
    features = Features(*(pa.concat_tables(tables).to_pandas() for tables in zip(*blocks, strict=True)))
    parts = features.parts
    if len(bad := parts[(parts.start < 0) | (parts.end <= parts.start) | (parts.end > MAX_COORDINATE)]):
        row = bad.iloc[0]
        raise InputError(f"annotation {path}: an exon of {row.key.strip()} runs from {row.start + 1} to {row.end}")
    return features
