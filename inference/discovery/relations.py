"""Which of a chromosome's new isoforms stand in their own right, and how each relates to the known ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inference.discovery.graphs.layout import Known
from inference.discovery.isoforms import Isoform
from inference.discovery.structure import differences, introns, likeness, shared_bases, transcript_id

MIN_FRAGMENTS = 5.0  # in some library, for it to be named as having an isoform
MIN_SHARE = 0.02  # of its locus's molecules in that library
SINGLE_EXON_BASES, SINGLE_EXON_FRAGMENTS = 300, 50.0  # the least, in one library, of a new gene with no intron


class Relation(NamedTuple):
    strand: int
    nearest: int = -1  # the row of the nearest known transcript
    difference: str = "new gene"


class Entry(NamedTuple):
    """An isoform that may be reported. The last two fields are a new one's."""

    contig: int
    isoform: Isoform
    present: np.ndarray  # (library,)
    relation: Relation | None = None
    transcript_id: str | None = None


def _joins_genes(known: Known, spliced: list[int]) -> bool:
    """Whether the genes of these transcripts do not all overlap."""
    genes = [known.gene == gene for gene in set(known.gene[spliced])]
    return len(genes) > 1 and max(known.start[gene].min() for gene in genes) >= min(
        known.end[gene].max() for gene in genes
    )


def _relate(isoform: Isoform, known: Known, overlapping: list[int]) -> Relation | None:
    """None if it only has other ends than a known transcript, or joins two genes."""
    exons = isoform.exons
    if len(exons) == 1:
        sound = np.ptp(exons) >= SINGLE_EXON_BASES and isoform.fragments.max() >= SINGLE_EXON_FRAGMENTS
        return Relation(isoform.strand) if sound and not overlapping else None
    near = [at for at in overlapping if known.strand[at] * isoform.strand >= 0 and shared_bases(exons, known.exons(at))]
    if not near:
        return Relation(isoform.strand)
    chain = introns(exons)
    spliced = [at for at in near if np.isin(np.array(introns(known.exons(at))), chain).any()]
    if any(introns(known.exons(at)) == chain for at in near) or _joins_genes(known, spliced):
        return None
    nearest = max(spliced or near, key=lambda at: likeness(exons, known.exons(at)))
    strand = isoform.strand or int(known.strand[nearest])
    return Relation(strand, known.rows[nearest], differences(exons, known.exons(nearest), strand))


def chromosome_entries(contig: int, name: str, known: Known, loci: list[list[Isoform]]) -> Iterator[Entry]:
    """Each known isoform with fragments, and each new one that is abundant enough and is no artefact."""
    start, end = known.start, known.end
    for isoforms in loci:
        total = sum(isoform.molecules for isoform in isoforms)
        for isoform in isoforms:
            present = (isoform.fragments >= MIN_FRAGMENTS) & (isoform.molecules >= MIN_SHARE * total)
            if isoform.row >= 0:
                yield Entry(contig, isoform, present)
            elif present.any() or isoform.molecules.sum() >= MIN_SHARE * np.sum(total) > 0:
                overlapping = np.flatnonzero((start < isoform.exons[-1, 1]) & (end > isoform.exons[0, 0]))
                if relation := _relate(isoform, known, overlapping.tolist()):
                    yield Entry(contig, isoform, present, relation, transcript_id(name, relation.strand, isoform.exons))
