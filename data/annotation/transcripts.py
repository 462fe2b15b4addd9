"""Transcripts and their exons, from GTF, GFF3 or DEXSeq's flattened GFF."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.copies import number_copies
from data.annotation.features import CDS, CODON, EXON, INTRON, read_features
from data.annotation.parentage import resolve
from data.ragged import gaps_within, merged, offsets, overlap_groups, owners, spans

FRAMESHIFT = 3  # bases. A gap between two CDS rows that is no longer is a slip of the ribosome, and not an intron
# What is known of a transcript beside its ids and exons, and the value that stands for nothing.
DETAILS = {
    "gene_biotype": "",
    "transcript_biotype": "",
    "tags": "",
    "coding_start": -1,
    "coding_end": -1,
    "coding_phase": 0,
}


class Annotation(NamedTuple):
    """Transcripts in the file's order. An id that occurs in two places has a row for each."""

    contigs: list[str]
    # transcript_id, gene_id, gene_name, transcript_name, strand (1, -1, or 0 if unknown), start, end, length;
    # `family`, which numbers the sets of transcripts that are isoforms of one another; and the `DETAILS`.
    # The coding stretch includes its stop codon, and its phase is the number of bases before its first whole codon.
    transcripts: pd.DataFrame
    first_exon: np.ndarray  # (transcript + 1,)
    exon_start: np.ndarray  # (exon,) half-open, on the common axis of `data.annotation.contigs`
    exon_end: np.ndarray

    def introns(self) -> tuple[np.ndarray, np.ndarray]:
        """The starts and ends of every transcript's introns, on the common axis."""
        return gaps_within(self.first_exon, self.exon_start, self.exon_end)

    def intron_table(self, rows: np.ndarray) -> pd.DataFrame:
        """The `start` and `end` of each intron of the transcripts at `rows`, and its `transcript` among those."""
        count = np.diff(self.first_exon)[rows] - 1
        exon = spans(self.first_exon[rows], count)
        edges = {"start": self.exon_end[exon], "end": self.exon_start[exon + 1]}
        return pd.DataFrame(edges | {"transcript": owners(offsets(count))})


def with_details(transcripts: pd.DataFrame) -> pd.DataFrame:
    """With nothing known of whichever `DETAILS` and transcript names are missing."""
    missing = DETAILS | {"transcript_name": transcripts.transcript_id}
    return transcripts.assign(**{name: value for name, value in missing.items() if name not in transcripts})


def _as_copies(table: pd.DataFrame, stretch: np.ndarray) -> pd.DataFrame:
    """With each row moved to its own `stretch` of an axis, so that one sort serves all transcripts."""
    origin = stretch.astype(np.int64) * CONTIG_STRIDE
    return table.assign(**{edge: origin + table[edge].to_numpy() % CONTIG_STRIDE for edge in ("start", "end")})


def _with_copies(parts: pd.DataFrame, records: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The parts, each with its `copy` and in that one's stretch; and likewise each copy's own record, if it has one."""

    def place(table: pd.DataFrame) -> np.ndarray:
        return (table.transcript.to_numpy() * CONTIG_STRIDE + table.contig.to_numpy()) * 3 + table.strand.to_numpy()

    placement, places = pd.factorize(place(parts))
    records = records.assign(placement=pd.Index(places).get_indexer(place(records))).query("placement >= 0")
    parts, records = (
        _as_copies(parts.assign(placement=placement), placement),
        _as_copies(records, records.placement.to_numpy()),
    )
    parts = parts.assign(copy=number_copies(parts, records))
    whole = parts["copy"].groupby(parts.placement).agg(["min", "max"]).query("min == max")["min"]
    records = records[records.placement.isin(whole.index)].drop_duplicates("placement")
    records = records.assign(copy=whole[records.placement].to_numpy())
    return _as_copies(parts, parts["copy"].to_numpy()), _as_copies(records, records["copy"].to_numpy())


def _implied_exons(parts: pd.DataFrame, records: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Of transcripts with no exon rows: their spans, less their introns and the gaps between their other parts."""
    introns, pieces = parts[parts.kind == INTRON], parts[parts.kind != INTRON]
    start, end = merged(pieces.start.to_numpy(), pieces.end.to_numpy())
    inner = (start[1:] // CONTIG_STRIDE == start[:-1] // CONTIG_STRIDE) & (start[1:] - end[:-1] > FRAMESHIFT)
    gap_start, gap_end = merged(np.r_[end[:-1][inner], introns.start], np.r_[start[1:][inner], introns.end])
    spans = pd.concat([parts, records[records["copy"].isin(parts["copy"])]], join="inner").groupby("copy")
    start, end = np.sort(np.r_[spans.start.min(), gap_end]), np.sort(np.r_[gap_start, spans.end.max()])
    return start[start < end], end[start < end]


def _exons(parts: pd.DataFrame, records: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """In each copy's stretch. Exons that repeat, overlap or touch become one."""
    exons = parts[parts.kind == EXON]
    start, end = _implied_exons(parts[~parts["copy"].isin(exons["copy"])], records)
    return merged(np.r_[exons.start, start], np.r_[exons.end, end])


def _coding(parts: pd.DataFrame) -> pd.DataFrame:
    """By copy, of those with a CDS. GTF leaves the stop codon out of the CDS, and GFF3 does not."""
    cds = parts[parts.kind == CDS]
    spans = parts[parts.kind.isin([CDS, CODON])].groupby("copy").agg({"start": "min", "end": "max"})
    upstream = (cds.start * np.where(cds.strand < 0, -1, 1)).groupby(cds["copy"]).idxmin()
    return spans.loc[upstream.index].assign(phase=cds.phase[upstream].to_numpy())


def _families(transcripts: pd.DataFrame, has_gene: np.ndarray) -> np.ndarray:
    """Genes as written; but transcripts with no gene of their own are grouped by overlap."""
    strand_offset = transcripts.strand.to_numpy(np.int64) << 60
    overlap = overlap_groups(transcripts.start.to_numpy() + strand_offset, transcripts.end.to_numpy() + strand_offset)
    gene = np.where(has_gene, pd.factorize(transcripts.gene_id)[0] + 1, 0)
    return pd.factorize(gene * len(transcripts) + overlap)[0]


def read_annotation(path: Path) -> Annotation:
    """Read a file's rows, in any order."""
    parts, records, names = resolve(read_features(path))
    contig, contigs = pd.factorize(parts.contig)
    parts = parts.drop(columns=["key", "gene_id", "protein_id"]).assign(contig=contig)
    records = records[["transcript", "strand", "start", "end"]].assign(contig=contigs.get_indexer(records.contig))
    parts, records = _with_copies(parts, records)

    start, end = _exons(parts, records)
    copy, sizes = np.unique(start // CONTIG_STRIDE, return_counts=True)
    copies = parts.drop_duplicates("copy").set_index("copy").loc[copy]
    first_exon, shift = offsets(sizes), (copies.contig - copies.index) * CONTIG_STRIDE
    start, end = (edge + np.repeat(shift.to_numpy(), sizes) for edge in (start, end))
    coding = _coding(parts)
    coding = coding[["start", "end"]].add(shift.loc[coding.index], axis=0).assign(phase=coding.phase)

    table = names.iloc[copies.transcript].reset_index(drop=True)
    table = table.assign(
        strand=copies.strand.to_numpy(np.int8),
        start=start[first_exon[:-1]],
        end=end[first_exon[1:] - 1],
        length=np.add.reduceat(end - start, first_exon[:-1]),
    )
    for name, values in coding.add_prefix("coding_").items():
        table[name] = values.reindex(copy, fill_value=DETAILS[str(name)]).to_numpy(np.int64)
    # Bacterial genes overlap their neighbours, but a CDS alone is no isoform of another.
    has_gene = table.pop("has_gene").to_numpy() | ~np.isin(copy, parts["copy"][parts.kind == EXON])
    return Annotation(list(contigs), table.assign(family=_families(table, has_gene)), first_exon, start, end)
