"""Where one transcript's id stands for several copies of it, as in UCSC's tables."""

import numpy as np
import pandas as pd

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.features import EXON
from data.ragged import offsets

MAX_INTRON = 2_500_000  # bases, twice the longest human one; unless the file itself says that a longer one is an intron
# Bases between copies that only their likeness tells apart: of several exons, and of one, whose likeness says less.
MIN_COPY_GAP, MIN_LONE_COPY_GAP = 10_000, 100_000
END_SLACK = 5  # bases by which copies' exons may differ, if their introns are all but equal


def _repeats(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Where a later copy begins, if the exons are one run of lengths repeated, with wide gaps between."""
    sizes, gaps = end - start, np.append(start[1:] - end[:-1], np.inf)
    for exons in (exons for exons in range(1, len(sizes) // 2 + 1) if len(sizes) % exons == 0):
        size, gap = sizes.reshape(-1, exons), gaps.reshape(-1, exons)
        slip, change = np.ptp(size, axis=0).max(), np.abs(gap[:, :-1] / gap[0, :-1].clip(1) - 1).max(initial=0)
        alike = (slip == 0 and change < 0.2) or (exons > 1 and slip <= END_SLACK and change < 0.01)
        if alike and gap[:, -1].min() > max(
            MIN_COPY_GAP if exons > 1 else MIN_LONE_COPY_GAP, end[exons - 1] - start[0]
        ):
            return start[exons::exons]
    return start[:0]


def _by_numbering(exons: pd.DataFrame) -> np.ndarray:
    """An exon number 1 begins a copy if the leftmost exon has that number, and else ends one."""
    ascending = exons["first"].groupby(exons.placement).transform("first")
    follows_first = exons["first"].groupby(exons.placement).shift(fill_value=False)
    begins = follows_first.where(~ascending, exons["first"])
    # Copies of one molecule are about equally long. Otherwise the numbers are only careless.
    lengths = (exons.end - exons.start).groupby([exons.placement, begins.cumsum()]).sum().groupby("placement")
    alike = (lengths.min() > 0.8 * lengths.max()).loc[exons.placement].to_numpy()
    return exons.start[begins & alike & exons.placement.duplicated()].to_numpy()


def _by_shape(exons: pd.DataFrame) -> np.ndarray:
    """A copy begins after a gap that no intron could span, or where the exons begin to repeat."""
    placement, start, end = (exons[name].to_numpy() for name in ("placement", "start", "end"))
    gap = np.where(np.diff(placement, prepend=-1) == 0, start - np.roll(end, 1), 0)
    first = offsets(np.bincount(placement))
    far = np.flatnonzero(gap > MIN_COPY_GAP)
    suspects = np.unique(placement[far[np.abs((end - start)[far] - (end - start)[first[placement[far]]]) <= END_SLACK]])
    repeats = (_repeats(start[first[at] : first[at + 1]], end[first[at] : first[at + 1]]) for at in suspects)
    return np.concatenate([start[gap > MAX_INTRON], *repeats])


def _across_origins(parts: pd.DataFrame) -> np.ndarray:
    """A bacterial gene that crosses its chromosome's origin may be written as a piece at each end."""
    at_origin = parts[(parts.start % CONTIG_STRIDE == 0) & (parts.kind != EXON)]
    return (at_origin.end + MIN_LONE_COPY_GAP).to_numpy()[
        ~at_origin.placement.isin(parts.placement[parts.kind == EXON])
    ]


def number_copies(parts: pd.DataFrame, records: pd.DataFrame) -> np.ndarray:
    """Each part's copy, numbered in order of appearance.

    Both tables have a `placement` for each transcript, chromosome and strand, and each has a stretch of the axis.
    Within one, copies are told by their own rows, else by their exons' numbers, and else by their shapes.
    """
    exons = parts.loc[parts.kind == EXON, ["placement", "start", "end", "first"]].sort_values("start", kind="stable")
    exons = exons[exons.start.diff() != 0]
    declared, numbered = exons.placement.isin(records.placement), exons.placement.isin(exons.placement[exons["first"]])
    records = records.sort_values("start")
    reached = records.end.groupby(records.placement).cummax().groupby(records.placement).shift()
    cuts = [
        records.start[records.start > reached].to_numpy(),
        _by_numbering(exons[~declared & numbered]),
        _by_shape(exons[~declared & ~numbered]),
        _across_origins(parts),
    ]
    stretch = np.searchsorted(np.sort(np.concatenate(cuts)), parts.start.to_numpy(), "right")
    return pd.factorize(stretch + parts.placement.to_numpy())[0]
