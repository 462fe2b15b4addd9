"""The first and last exons of transcripts, whose outer ends an annotation only guesses at."""

from typing import NamedTuple

import numpy as np

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.ragged import owners

OUTWARDS = np.array([-1, 1])  # by side: left, then right
EXTENSION = np.array([300, 1000])  # bases by which a 5' and a 3' end may lie beyond all the annotated ones
WOBBLE = 8  # bases. Molecules' ends and aligners' clipping vary by this much, so annotated ends as close are one


class TerminalExons(NamedTuple):
    """Transcripts that begin or end by the same splice site share a terminal exon. Sizes count from that site."""

    exon: np.ndarray  # (transcript, side) which it has; -1 if it has no introns
    size: np.ndarray  # (transcript, side) as annotated; 0 if it has no introns
    twins: np.ndarray  # (transcript,) numbers the sets that differ only in their ends
    site: np.ndarray  # (terminal exon,) on the common axis
    side: np.ndarray
    end: np.ndarray  # 0 for a 5' end, 1 for a 3' end
    longest: np.ndarray  # of its annotated sizes
    room: np.ndarray  # the greatest size that it may have

    def position(self, exon: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The outer edge, on the common axis, of each `exon` at that `size`."""
        return self.site[exon] + OUTWARDS[self.side[exon]] * size

    def widest(self) -> np.ndarray:
        """The `room` (transcript, side) of each transcript's."""
        return np.append(self.room, 0)[self.exon]


def _outer_exons(annotation: Annotation) -> tuple[np.ndarray, np.ndarray]:
    return annotation.first_exon[:-1], annotation.first_exon[1:] - 1


def _twins(annotation: Annotation) -> np.ndarray:
    donor, acceptor = annotation.introns()
    transcript = owners(annotation.first_exon - np.arange(len(annotation.first_exon)))
    _, intron = np.unique(donor * 0x9E3779B97F4A7C1 + acceptor, return_inverse=True)
    signature = annotation.transcripts.strand.to_numpy(np.int64, copy=True)
    np.add.at(signature, transcript, np.random.default_rng(0).integers(1 << 62, size=len(intron))[intron])
    return np.unique(signature, return_inverse=True)[1]


def _free_bases(annotation: Annotation, edge: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Half the way from each outer `edge` to the next exon, so that no two loci come to overlap."""
    starts, ends = np.r_[np.sort(annotation.exon_start), 1 << 62], np.r_[-(1 << 62), np.sort(annotation.exon_end)]
    to_right = (starts[np.searchsorted(starts, edge)] - edge) // 2
    to_left = (edge - ends[np.searchsorted(ends, edge, "right") - 1]) // 2
    return np.where(side, to_right, np.minimum(to_left, edge % CONTIG_STRIDE))


def terminal_exons(annotation: Annotation) -> TerminalExons:
    """Of every transcript that has an intron."""
    first, last = _outer_exons(annotation)
    start, end, spliced = annotation.exon_start, annotation.exon_end, last > first
    minus = annotation.transcripts.strand.to_numpy()[:, None] < 0
    size = np.c_[(end - start)[first], (end - start)[last]] * spliced[:, None]
    keys = 4 * np.c_[end[first], start[last]] + 2 * minus + np.arange(2)
    exon = np.full(size.shape, -1)
    keys, exon[spliced] = np.unique(keys[spliced], return_inverse=True)
    site, side, which_end = keys // 4, keys % 2, (keys ^ keys >> 1) % 2
    longest = np.zeros(len(keys), np.int64)
    np.maximum.at(longest, exon[spliced], size[spliced])
    free = _free_bases(annotation, site + OUTWARDS[side] * longest, side)
    room = longest + np.minimum(EXTENSION[which_end], free)
    return TerminalExons(exon, size, _twins(annotation), site, side, which_end, longest, room)


def resized(annotation: Annotation, rows: np.ndarray | slice, growth: np.ndarray) -> Annotation:
    """With the first and last exons of the transcripts at `rows` longer by `growth` (row, side)."""
    start, end = annotation.exon_start.copy(), annotation.exon_end.copy()
    length = annotation.transcripts.length.to_numpy(copy=True)
    first, last = _outer_exons(annotation)
    start[first[rows]] -= growth[:, 0]
    end[last[rows]] += growth[:, 1]
    length[rows] += growth.sum(axis=1)
    transcripts = annotation.transcripts.assign(start=start[first], end=end[last], length=length)
    return annotation._replace(transcripts=transcripts, exon_start=start, exon_end=end)


def widened(annotation: Annotation, exons: TerminalExons) -> Annotation:
    """With every terminal exon as long as it may be."""
    return resized(annotation, slice(None), exons.widest() - exons.size)


def evened(annotation: Annotation, exons: TerminalExons) -> tuple[Annotation, TerminalExons]:
    """With each run of a terminal exon's ends that lie within `WOBBLE` of the next moved to the outermost."""
    ends, which = np.unique(exons.exon * CONTIG_STRIDE + exons.size, return_inverse=True)
    outermost = ends[np.diff(ends, append=ends[-1] + CONTIG_STRIDE) > WOBBLE]
    growth = (outermost[np.searchsorted(outermost, ends)] - ends)[which]
    return resized(annotation, slice(None), growth), exons._replace(size=exons.size + growth)
