"""One strand of one chromosome, cut into loci and their bins."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.ragged import gaps_within, merged, offsets, spans

BIN = 80  # bases, at most, where there is coverage
GAP = 3  # bins' worth of bases with no fragment end, that do not break an island of coverage
SNAP = 15  # an annotated end this near another boundary moves to it
MAX_BINS = 1500  # in a locus; beyond them, bins outside known exons are made wider


class Known(NamedTuple):
    """Annotated transcripts, in coordinates of their chromosome."""

    rows: np.ndarray
    gene: np.ndarray
    strand: np.ndarray
    first_exon: np.ndarray
    exon_start: np.ndarray
    exon_end: np.ndarray

    @property
    def start(self) -> np.ndarray:
        return self.exon_start[self.first_exon[:-1]]

    @property
    def end(self) -> np.ndarray:
        return self.exon_end[self.first_exon[1:] - 1]

    def exons(self, at: int) -> np.ndarray:
        """One transcript's (exon, 2)."""
        exons = slice(self.first_exon[at], self.first_exon[at + 1])
        return np.c_[self.exon_start[exons], self.exon_end[exons]]

    def take(self, chosen: np.ndarray) -> "Known":
        sizes = np.diff(self.first_exon)[chosen]
        exons = spans(self.first_exon[:-1][chosen], sizes)
        return Known(
            self.rows[chosen],
            self.gene[chosen],
            self.strand[chosen],
            offsets(sizes),
            self.exon_start[exons],
            self.exon_end[exons],
        )

    def junctions(self) -> pd.DataFrame:
        donor, acceptor = gaps_within(self.first_exon, self.exon_start, self.exon_end)
        strand = np.repeat(self.strand, np.diff(self.first_exon) - 1)
        return pd.DataFrame({"donor": donor, "acceptor": acceptor, "strand": strand}).drop_duplicates()


class GraphLayout(NamedTuple):
    """Bin i is [edge[i], edge[i + 1]). Between two loci lies one bin of neither."""

    strand_group: int
    edge: np.ndarray
    first_bin: np.ndarray  # (locus,)
    last_bin: np.ndarray  # (locus,) exclusive
    junctions: pd.DataFrame  # in order of donor: donor, acceptor, strand and new
    known: Known  # in order of start


def _holder(start: np.ndarray, end: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Which of some disjoint, ascending stretches holds each position, or -1."""
    at = np.searchsorted(start, position, "right") - 1
    return np.where(position < np.append(end, 0)[at], at, -1)


def _without_fusions(junctions: pd.DataFrame, known: Known) -> pd.DataFrame:
    low, high = merged(known.start, known.end)
    left = _holder(low, high, junctions.donor.to_numpy() - 1)
    right = _holder(low, high, junctions.acceptor.to_numpy())
    return junctions[(left == right) | (left < 0) | (right < 0)]


def _nearest(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    at = np.searchsorted(values, wanted).clip(1, len(values) - 1)
    return at - (wanted - values[at - 1] <= values[at] - wanted)


def _cuts(start: np.ndarray, end: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The middle of the widest gap between each two of some disjoint stretches that hold a `known` position."""
    holds = np.isin(np.arange(len(start)), _holder(start, end, known))
    gaps = pd.DataFrame(
        {"width": start[1:] - end[:-1], "after": holds.cumsum()[:-1], "middle": (start[1:] + end[:-1]) // 2}
    )
    gaps = gaps[(gaps.after > 0) & (gaps.after < holds.sum()) & (gaps.width > 2)]
    return np.sort(gaps.sort_values("width").groupby("after").middle.last().to_numpy())


def lay_out(strand_group: int, known: Known, junctions: pd.DataFrame, covered: np.ndarray) -> GraphLayout | None:
    """`covered` lists the stretches of BIN bases that hold enough fragments' ends."""
    known = known.take(np.argsort(known.start, kind="stable"))
    junctions = (
        _without_fusions(junctions, known).drop_duplicates(["donor", "acceptor"]).sort_values(["donor", "acceptor"])
    )
    donor, acceptor = junctions.donor.to_numpy(), junctions.acceptor.to_numpy()
    island_start, island_end = merged(covered * BIN, (covered + 1 + GAP) * BIN)
    island_end = island_end - GAP * BIN
    # Known genes stay apart, whatever coverage lies between them.
    gene_start, gene_end = merged(np.r_[known.start, donor - 1], np.r_[known.end, acceptor + 1])
    start, end = merged(np.r_[gene_start, island_start], np.r_[gene_end, island_end])
    cuts = _cuts(gene_start, gene_end, known.start)
    cuts = cuts[(_holder(start, end, cuts - 1) >= 0) & (_holder(start, end, cuts - 1) == _holder(start, end, cuts + 1))]
    start = np.sort(np.r_[start, cuts + 1])
    end = np.sort(np.r_[end, cuts])
    if not len(start):
        return None

    edge = np.unique(np.r_[start, end, donor, acceptor])
    ends = np.unique(np.r_[known.start, known.end])
    ends = ends[np.abs(edge[_nearest(edge, ends)] - ends) > SNAP]
    edge = np.union1d(edge, ends[np.diff(ends // SNAP, prepend=-1) > 0])
    filled = merged(np.r_[known.exon_start, island_start], np.r_[known.exon_end, island_end])
    borders = np.concatenate(filled)
    edge = np.union1d(edge, borders[np.abs(edge[_nearest(edge, borders)] - borders) > BIN // 2])
    size, middle = np.diff(edge), (edge[1:] + edge[:-1]) // 2
    locus = _holder(start, end, middle)
    exonic = _holder(*merged(known.exon_start, known.exon_end), middle) >= 0
    parts = np.where((_holder(*filled, middle) >= 0) & (locus >= 0), -(-size // BIN), 1)
    crowding = np.maximum(np.bincount(locus + 1, parts)[locus + 1] / MAX_BINS, 1)
    parts = np.ceil(parts / np.where(exonic, crowding**0.5, crowding**2)).astype(int)
    edge = np.r_[
        np.repeat(edge[:-1], parts)
        + spans(np.zeros_like(parts), parts) * np.repeat(size, parts) // np.repeat(parts, parts),
        edge[-1],
    ]
    return GraphLayout(strand_group, edge, np.searchsorted(edge, start), np.searchsorted(edge, end), junctions, known)


def known_paths(layout: GraphLayout) -> tuple[np.ndarray, np.ndarray]:
    """The known transcripts' bins, and where each transcript's begin."""
    known = layout.known
    low, high = _nearest(layout.edge, known.exon_start), _nearest(layout.edge, known.exon_end)
    first, last = known.first_exon[:-1], known.first_exon[1:] - 1
    low[first] = np.where(
        first < last,
        np.minimum(low[first], high[first] - 1),
        np.minimum(low[first], np.searchsorted(layout.edge, known.end) - 1),
    )
    high = np.maximum(high, low + 1)
    return spans(low, high - low), offsets(high - low)[known.first_exon]
