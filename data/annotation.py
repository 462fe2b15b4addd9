"""Transcripts and their exons, from GTF, GFF3 or DEXSeq's flattened GFF."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data import gff
from data.contigs import CONTIG_STRIDE, MAX_COORDINATE
from data.errors import InputError
from data.ragged import merged, offsets, overlap_groups

EXON_FEATURES = pa.array([b"exon", b"exonic_part"])
# These stand in for the exons of a transcript that has none, as in bacteria.
CODING_FEATURES = pa.array([b"CDS", b"five_prime_UTR", b"three_prime_UTR", b"UTR", b"start_codon", b"stop_codon"])


class Annotation(NamedTuple):
    """Transcripts in the file's order. An id that occurs in two places has a row for each."""

    contigs: list[str]
    # transcript_id, gene_id, gene_name, strand (1, -1, or 0 if unknown), start, end, length, and
    # `family`, which numbers the sets of transcripts that are isoforms of one another.
    transcripts: pd.DataFrame
    first_exon: np.ndarray  # (transcript + 1,)
    exon_start: np.ndarray  # (exon,) half-open, on the common axis of `data.contigs`
    exon_end: np.ndarray


def read_annotation(path: Path) -> Annotation:
    """Read exon rows in any order. Exons of a transcript that repeat, overlap or touch become one."""
    try:
        blocks = [_exons_and_parents(rows, path) for rows in gff.read_rows(path)]
    except pa.ArrowInvalid as error:
        raise InputError(f"annotation {path} has a bad coordinate or id: {error}") from error
    if not any(len(exons) for exons, _ in blocks):
        raise InputError(f"annotation {path} has no exon or CDS rows")
    exons, parents = (pa.concat_tables(tables).to_pandas() for tables in zip(*blocks, strict=True))
    if not exons.is_exon.all():
        exons = exons[exons.is_exon | ~exons.parent.isin(exons.parent[exons.is_exon].unique())]
    bad = exons[(exons.start < 1) | (exons.end < exons.start) | (exons.end > MAX_COORDINATE)]
    if len(bad):
        row = bad.iloc[0]
        raise InputError(f"annotation {path}: an exon of {row.parent} runs from {row.start} to {row.end}")
    return _assemble(exons, parents)


def _exons_and_parents(rows: pa.Table, path: Path) -> tuple[pa.Table, pa.Table]:
    """A row per exon and transcript that holds it, and the GFF3 rows that those may point to."""
    is_exon, is_coding = (pc.is_in(rows["feature"], features) for features in (EXON_FEATURES, CODING_FEATURES))
    others = rows["attributes"].filter(pc.invert(pc.or_(is_exon, is_coding)))
    others = others.filter(pc.match_substring(others, "ID="))
    keys = ["ID", "Parent", "transcript_id", "gene_id", "gene_name", "Name"]
    parents = pa.table({key: gff.attribute(others, key) for key in keys})

    rows = rows.filter(pc.or_(is_exon, is_coding)).combine_chunks()
    parent, row = _parents_of_exons(rows["attributes"], path)
    rows = rows.take(row) if len(row) > len(rows) else rows
    # A transcript's gene is read from its first row alone, which spares most of the text.
    _, first, inverse = np.unique(
        pc.dictionary_encode(parent).indices.to_numpy(), return_index=True, return_inverse=True
    )
    strand = pc.index_in(rows["strand"], pa.array([b"-", b".", b"+"])).fill_null(1)
    exons = {
        "parent": parent,
        "is_exon": pc.is_in(rows["feature"], EXON_FEATURES),
        "contig": rows["contig"].cast(pa.string()),
        "strand": pc.subtract(strand, 1),
        "start": rows["start"].cast(pa.string()).cast(pa.int64()),
        "end": rows["end"].cast(pa.string()).cast(pa.int64()),
    }
    for key in ("gene_id", "gene_name"):
        exons[key] = gff.attribute(rows["attributes"].take(first), key).take(inverse)
    return pa.table(exons), parents


def _parents_of_exons(column: pa.ChunkedArray, path: Path) -> tuple[pa.Array, pa.Array]:
    """Each transcript that an exon row names, and that row's number."""
    attributes = column.combine_chunks()
    lists = pa.nulls(len(attributes), pa.list_(pa.string()))
    for key, separator in [
        ("Parent", ","),
        ("transcript_id", "\t"),
        ("transcripts", "+"),
        ("ID", "\t"),
        ("gene_id", "\t"),
    ]:
        if lists.null_count and pc.any(pc.match_substring_regex(attributes, key)).as_py():
            lists = pc.coalesce(lists, pc.split_pattern(gff.attribute(attributes, key), separator))
    if lists.null_count:
        text = attributes.filter(lists.is_null())[0].as_py()[:80].decode(errors="replace")
        raise InputError(f"annotation {path} has an exon with no transcript_id or Parent: {text!r}")
    return lists.flatten(), lists.value_parent_indices()


def _names(transcripts: pd.DataFrame, parents: pd.DataFrame) -> pd.DataFrame:
    """Ids from the exon rows (GTF), or from the rows that they point to (GFF3)."""
    names = transcripts[["parent", "gene_id", "gene_name"]].rename(columns={"parent": "transcript_id"})
    if len(parents):
        parents = parents.dropna(subset="ID").drop_duplicates("ID").set_index("ID")
        own = parents.reindex(names.transcript_id).set_axis(names.index)
        gene = parents.reindex(own.Parent).set_axis(names.index)
        names = pd.DataFrame(
            {
                "transcript_id": own.transcript_id.fillna(names.transcript_id),
                "gene_id": gene.gene_id.fillna(own.gene_id).fillna(own.Parent).fillna(names.gene_id),
                "gene_name": gene.gene_name.fillna(gene.Name.where(own.Parent.notna(), own.Name)).fillna(
                    names.gene_name
                ),
            }
        ).map(unquote, na_action="ignore")
    gene_id = names.gene_id.astype("str").fillna(names.transcript_id)
    return names.assign(gene_id=gene_id, gene_name=names.gene_name.astype("str").fillna(gene_id)).astype("str")


def _families(transcripts: pd.DataFrame) -> np.ndarray:
    """Genes as written; but transcripts with no gene of their own are grouped by overlap."""
    lane = transcripts.strand.to_numpy(np.int64) << 60
    overlap = overlap_groups(transcripts.start.to_numpy() + lane, transcripts.end.to_numpy() + lane)
    named = (transcripts.gene_id != transcripts.transcript_id).to_numpy()
    gene = np.where(named, pd.factorize(transcripts.gene_id)[0] + 1, 0)
    return pd.factorize(gene * len(transcripts) + overlap)[0]


def _assemble(exons: pd.DataFrame, parents: pd.DataFrame) -> Annotation:
    contig, contigs = pd.factorize(exons.contig)
    copy = (pd.factorize(exons.parent)[0] * len(contigs) + contig) * 3 + exons.strand.to_numpy() + 1
    _, first_row, owner = np.unique(pd.factorize(copy)[0], return_index=True, return_inverse=True)
    transcripts = exons.iloc[first_row].reset_index(drop=True)

    # On an axis with a stretch for each transcript, exons that overlap or touch are one exon.
    start, end = merged(
        owner * CONTIG_STRIDE + exons.start.to_numpy() - 1, owner * CONTIG_STRIDE + exons.end.to_numpy()
    )
    owner = start // CONTIG_STRIDE
    first_exon = offsets(np.bincount(owner))
    shift = (contig[first_row][owner] - owner) * CONTIG_STRIDE
    start, end = start + shift, end + shift

    table = _names(transcripts, parents).assign(
        strand=transcripts.strand.astype(np.int8),
        start=start[first_exon[:-1]],
        end=end[first_exon[1:] - 1],
        length=np.add.reduceat(end - start, first_exon[:-1]),
    )
    return Annotation(list(contigs), table.assign(family=_families(table)), first_exon, start, end)
