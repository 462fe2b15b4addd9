"""Whether the chromosomes that a study's reads lack are truly absent, or only go by other names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data.annotation.contigs import CIRCULAR_OVERHANG, CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.errors import InputError, first_few

MANY_READS = 0.05  # of a library's. Fewer are usual on spike-ins, viruses and scaffolds that no annotation lists
TELLING_INTRONS = 3


class Reference(NamedTuple):
    """The chromosomes that a library was aligned to."""

    names: Sequence[str]
    lengths: np.ndarray
    reads: np.ndarray
    introns: np.ndarray = np.zeros((0, 2), np.int64)  # (donor, acceptor) that reads cross, on any of them


def _keys(donor: np.ndarray, acceptor: np.ndarray) -> np.ndarray:
    """One number for each intron, whatever its chromosome."""
    donor, acceptor = np.array([donor, acceptor], np.int64) % CONTIG_STRIDE
    return donor * CONTIG_STRIDE + acceptor


def _crossed_introns(annotation: Annotation, absent: np.ndarray, seen: np.ndarray) -> int:
    """How many of the introns that only the `absent` chromosomes have are among those `seen`."""
    donor, acceptor = annotation.introns()
    keys, is_absent = _keys(donor, acceptor), absent[donor // CONTIG_STRIDE]
    crossed = np.intersect1d(keys[is_absent], _keys(*seen.T))
    return len(np.setdiff1d(crossed, keys[~is_absent]))


def require_same_names(annotation: Annotation, found: np.ndarray, reference: Reference, source: str) -> None:
    """Refuse a library with reads on unannotated chromosomes that may be the very ones that it seems to lack.

    `found` is the library's number for each annotated chromosome, or -1.
    """
    extent = np.zeros(len(found), np.int64)
    np.maximum.at(extent, *np.divmod(annotation.transcripts.end.to_numpy(), CONTIG_STRIDE))
    if not (absent := (found < 0) & (extent > 0)).any():
        return
    fits = reference.lengths + np.minimum(reference.lengths, CIRCULAR_OVERHANG) >= extent[absent].min()
    strays = np.where(fits & ~np.isin(np.arange(len(fits)), found), reference.reads, 0)
    share = strays.sum() / max(reference.reads.sum(), 1)
    if share >= MANY_READS or (share and _crossed_introns(annotation, absent, reference.introns) >= TELLING_INTRONS):
        lacking = (annotation.contigs[at] for at in np.argsort(-extent, kind="stable") if absent[at])
        others = (reference.names[at] for at in np.argsort(-strays, kind="stable") if strays[at])
        raise InputError(
            f"chromosome names disagree: {source} lacks the annotation's {first_few(lacking)}, but has {share:.1%} "
            f"of its reads on {first_few(others)}, which the annotation lacks. Make the names agree; or, if these "
            f"are different sequences, take the first out of the annotation"
        )


def absence_warnings(annotation: Annotation, found: Sequence[np.ndarray]) -> list[str]:
    """A sentence on the genes whose chromosomes some library lacks, if there are any. `found` is by library."""
    contig = annotation.transcripts.start.to_numpy() // CONTIG_STRIDE
    if not (lost := (np.min(found, axis=0) < 0)[contig]).any():
        return []
    names = first_few(annotation.contigs[at] for at in np.unique(contig[lost]))
    genes = annotation.transcripts.gene_id[lost].nunique()
    return [f"Genes get zeros where the reads' reference lacks their chromosome: {genes:,} in all, on {names}."]
