"""The genomic DNA in a library, from the fragments that lie where no annotated RNA could give them.

DNA falls evenly on both strands of the whole genome, whereas unannotated RNA falls in clumps.
"""

import numpy as np
from scipy.stats import poisson

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.assignment.placement import Regional, on_plus
from data.ragged import merged, offsets, owners, spans

TILE = 250  # bases
MARGIN = 300  # that are left round a transcript
MAX_GAP = 200_000  # between transcripts. A longer one may be a gap in the assembly
MIN_TILES = 40
CLUMP = 1e-3  # a tile is one, if DNA would give it so many fragments with less than this probability


def _overlaps(tiles: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(start), tiles + TILE + MARGIN) > np.searchsorted(np.sort(end), tiles - MARGIN)


def silent_tiles(annotation: Annotation, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts of tiles in and between the transcripts at `rows` that hold no exon; and their silent strands.

    A strand (tile, minus or plus) is silent if no transcript of it is near.
    """
    start, end, strand = (annotation.transcripts[name].to_numpy() for name in ("start", "end", "strand"))
    low, high = merged(start[rows], end[rows])
    high[:-1] = np.where(low[1:] - high[:-1] < MAX_GAP, low[1:], high[:-1])
    count = (high - low) // TILE
    tiles = low[owners(offsets(count))] + TILE * spans(np.zeros_like(count), count)
    tiles = tiles[~_overlaps(tiles, annotation.exon_start, annotation.exon_end)]
    silent = np.transpose([~_overlaps(tiles, start[strand != -side], end[strand != -side]) for side in (-1, 1)])
    return tiles[silent.any(axis=1)], silent[silent.any(axis=1)]


def dna_density(tiles: np.ndarray, silent: np.ndarray, reads: Regional, library_strand: int, copies: float) -> float:
    """Fragments per base, on both strands together. This many `copies` of a fragment count as one."""
    rows = reads.rows
    position = reads.origin[rows.contig] + rows.start
    tile = np.searchsorted(tiles, position, "right") - 1
    kept = (tile >= 0) & (position < np.append(tiles, -CONTIG_STRIDE)[tile] + TILE)
    kept &= (rows.share == 1) & (rows.left_chain == 0) & (rows.right_chain == 0)
    strand = on_plus(rows, library_strand)[kept]
    by_tile = np.bincount(2 * tile[kept] + strand, minlength=silent.size).reshape(silent.shape)
    counts = by_tile[silent if library_strand else silent.all(axis=1)].ravel() / copies
    if len(counts) < MIN_TILES:
        return 0.0
    while (is_clump := counts > poisson.isf(CLUMP, counts.mean()) + 1).any():
        counts = counts[~is_clump]
    return float(2 * copies * counts.mean() / TILE)
