"""The annotation cut into parts that share no locus: a pilot to learn from, and batches to fit."""

from collections.abc import Sequence

import numpy as np

from data.alignments.evidence import Evidence
from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.ragged import offsets, overlap_groups

PILOT_FRAGMENTS = 600_000  # per library
PILOT_TRANSCRIPTS = 12_000  # at least, however deep the libraries
PILOT_STRETCHES = 16
BATCH_FRAGMENTS = 1_500_000  # per library
BATCH_CELLS = 1_000_000  # transcripts times libraries
BATCHES = 16  # at least, so that workers stay busy; unless they would be smaller than both of
MIN_TRANSCRIPTS, MIN_CELLS = 3000, 50_000


def by_position(annotation: Annotation) -> tuple[np.ndarray, np.ndarray]:
    """The annotation's rows from left to right, and the region of overlapping transcripts that each is in."""
    start, end = (annotation.transcripts[name].to_numpy() for name in ("start", "end"))
    rows = np.argsort(start, kind="stable")
    return rows, overlap_groups(start[rows], end[rows])


def rough_depth(annotation: Annotation, libraries: Sequence[tuple[Evidence, np.ndarray]]) -> np.ndarray:
    """Fragments per library near each transcript, from the extents of the stored row groups alone.

    Each library comes with its number for each annotated chromosome.
    """
    contig, start = np.divmod(annotation.transcripts.start.to_numpy(), CONTIG_STRIDE)
    depth = np.zeros(len(start))
    for evidence, contigs in libraries:
        position = contigs[contig] * CONTIG_STRIDE + start
        order = np.argsort(position, kind="stable")
        first, last, rows = evidence.extents.T
        low = np.searchsorted(position[order], first, "right") - 1
        high = np.searchsorted(position[order], last, "right")
        low, high = np.maximum(low, 0), np.maximum(high, 1)
        change = np.bincount(np.r_[low, high], np.r_[rows, -rows] / np.tile(high - low, 2), len(start) + 1)
        depth[order] += change.cumsum()[:-1].round(6)
    return depth / len(libraries)


def pilot_rows(annotation: Annotation, depth: np.ndarray) -> np.ndarray:
    """All rows with reads near them; or, of a large study, a few evenly spaced stretches."""
    rows, region = by_position(annotation)
    reached = np.bincount(region, depth[rows]) > 0
    if not reached.any():
        return rows
    sizes = np.bincount(region) * reached
    share = max(PILOT_FRAGMENTS / depth.sum(), PILOT_TRANSCRIPTS / sizes.sum())
    chosen = reached & (offsets(sizes)[:-1] * PILOT_STRETCHES / sizes.sum() % 1 < share)
    return rows[chosen[region]]


def batch_rows(
    annotation: Annotation, depth: np.ndarray, libraries: int, among: np.ndarray | None = None
) -> list[np.ndarray]:
    """All rows, or those `among` some whole regions, in batches that fit in memory."""
    rows, region = by_position(annotation)
    if among is not None:
        kept = np.isin(rows, among)
        rows, region = rows[kept], region[kept]
    cost = np.bincount(region, np.maximum(depth[rows] / BATCH_FRAGMENTS, libraries / BATCH_CELLS))
    worthwhile = max(len(rows) // MIN_TRANSCRIPTS, len(rows) * libraries // MIN_CELLS)
    count = max(int(cost.sum()) + 1, min(BATCHES, worthwhile))
    batch = (offsets(np.ceil(cost * 1e9))[:-1] * 1e-9 * count / cost.sum()).astype(int).clip(max=count - 1)
    return np.split(rows, np.flatnonzero(np.diff(batch[region])) + 1)
