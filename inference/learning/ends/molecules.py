"""From the ends of terminal exons to those of each transcript's molecules, and to loci that hold them."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci, Marks, isoforms_of, make_loci
from data.annotation.terminal_exons import TerminalExons, resized
from data.annotation.transcripts import Annotation
from data.ragged import owners
from inference.learning.ends.curves import Fitted
from inference.learning.ends.layout import Layout
from inference.learning.ends.sites import MIN_USE, Sites
from models.geometry.ends import Ends
from models.geometry.survival import STRAY

TAIL = 0.1  # the proportion of molecules that have ended, from where an exon has windows of its own


class Molecules(NamedTuple):
    """Of the transcripts with introns. Their ends are their terminal exons', and last their annotated one."""

    rows: np.ndarray  # of the annotation
    exon: np.ndarray  # (row, side) of the `Sites`
    size: np.ndarray  # (row, side, end) of the terminal exon
    allowed: np.ndarray  # (row, side, end but the last)
    as_annotated: np.ndarray  # (row,) a probability
    decay: np.ndarray  # (row,) beyond the study's
    extent: np.ndarray  # (row, side) the size that takes in all its ends

    def use(self, of_sites: np.ndarray) -> np.ndarray:
        """(row, side, end), from the use (terminal exon, end) of the sites."""
        use = np.dstack([of_sites[self.exon] * self.allowed, np.full(self.exon.shape, 1e-9)])
        use *= (1 - self.as_annotated[:, None, None]) / use.sum(axis=2, keepdims=True)
        use[..., -1] += self.as_annotated[:, None]
        return use


def _kept_apart(twins: np.ndarray, annotated: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which ends (row, side, end) a transcript may have. Each of some `twins` has those nearest its annotated one."""
    allowed, order = np.ones(size.shape, bool), np.argsort(twins, kind="stable")
    for gap in range(1, np.bincount(twins).max(initial=0)):
        are_twins = twins[order[gap:]] == twins[order[:-gap]]
        one, other = order[gap:][are_twins], order[:-gap][are_twins]
        side = np.abs(annotated[one] - annotated[other]).argmax(axis=1)
        for row, rival in [(one, other), (other, one)]:
            from_it, from_rival = (np.abs(size[row, side] - annotated[at, side, None]) for at in (row, rival))
            allowed[row, side] &= from_it <= from_rival
    return allowed


def make_molecules(exons: TerminalExons, layout: Layout, fitted: Fitted, sites: Sites) -> Molecules:
    """A locus that is nearly sure to be as annotated, or not to be, is taken as such."""
    loci = layout.loci
    isoform = np.flatnonzero((loci.transcript >= 0) & (exons.exon[loci.transcript, 0] >= 0))
    rows, locus = loci.transcript[isoform], owners(loci.first_isoform)[isoform]
    exon, probability = np.searchsorted(layout.exons, exons.exon[rows]), fitted.as_annotated[locus]
    probability = np.where(np.minimum(probability, 1 - probability) < MIN_USE, probability.round(), probability)
    allowed = _kept_apart(exons.twins[rows], exons.size[rows], sites.size[exon])
    allowed &= (sites.use[exon] > 0) & (probability < 1)[:, None, None]
    return Molecules(
        rows=rows,
        exon=exon,
        size=np.dstack([sites.size[exon], exons.size[rows]]),
        allowed=allowed,
        as_annotated=probability,
        decay=fitted.decay[locus] - fitted.priors.decay.mean,
        extent=np.maximum((sites.size[exon] * allowed).max(axis=2), exons.size[rows]),
    )


def _tails(exons: TerminalExons, molecules: Molecules, use: np.ndarray) -> Marks:
    """Where some of a transcript's molecules have ended; and, to cut pieces, its annotated ends."""
    size, exon = molecules.size, exons.exon[molecules.rows]
    ended = (use[..., None, :] * (size[..., None, :] <= size[..., None])).sum(axis=-1)
    inner = np.where(ended >= TAIL, size, molecules.extent[..., None]).min(axis=2)
    start, end = np.sort([exons.position(exon, inner), exons.position(exon, molecules.extent)], axis=0)
    annotated = exons.position(exon, size[..., -1])
    return Marks(np.repeat(molecules.rows, 4), np.c_[start, annotated].ravel(), np.c_[end, annotated].ravel())


def grown_loci(
    annotation: Annotation,
    exons: TerminalExons,
    rows: np.ndarray,
    molecules: Molecules,
    of_sites: np.ndarray,
    stranded: bool,
) -> Loci:
    """The loci of the transcripts at `rows`, each long enough for all its ends."""
    grown = resized(annotation, molecules.rows, molecules.extent - molecules.size[..., -1])
    return make_loci(grown, rows, stranded, _tails(exons, molecules, molecules.use(of_sites)))


def isoform_ends(loci: Loci, molecules: Molecules, of_sites: np.ndarray) -> Ends:
    """On `grown_loci`, for one use (terminal exon, end) of the sites. A few molecules always reach the very end."""
    isoform = isoforms_of(loci, molecules.rows)
    inset = np.zeros((len(loci.length), 2, molecules.size.shape[2] + 1), np.int32)
    use, decay = np.zeros(inset.shape, np.float32), np.zeros(len(inset), np.float32)
    inset[isoform, :, 1:] = (molecules.extent[..., None] - molecules.size).clip(0)
    use[isoform, :, 1:], decay[isoform] = molecules.use(of_sites), molecules.decay
    use *= use > STRAY / 10
    use[..., 0] = np.where(use.any(axis=2), STRAY * ~((inset == 0) & (use > STRAY)).any(axis=2), 1)
    order = np.argsort(-use, axis=2)
    return Ends(np.take_along_axis(inset, order, 2), np.take_along_axis(use, order, 2), decay)
