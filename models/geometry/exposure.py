"""The exposures E of the likelihood, from fragment geometry and bias.

E[window, isoform] sums the rate of `models.geometry.bias` over all fragments, each counted half at either end.
Unspliced molecules are given no bias.
"""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel
from models.geometry.bias import GC_LEVELS, PRIMING_OFFSETS, REVERSE_COMPLEMENT, Bias, Sequences
from models.geometry.ends import Ends, Loci, end_rates

BIN = 16  # fragments' ends are paired up in bins of this many bases, counted from the nearer end
# An isoform too short to give fragments still gets this share of a fragment's length as its exposure,
# or one stray fragment would make it the most abundant molecule of the library.
MIN_EXPOSURE = 0.1


class Exposure(NamedTuple):
    cells: np.ndarray  # E of each locus in turn, as (window, isoform)
    lengths: np.ndarray  # (isoform,) E summed over windows: the effective length
    by_piece: np.ndarray  # (side, piece of an isoform) the rate of fragments whose left or right end lies there
    first_bin: np.ndarray  # (isoform + 1,)
    # (side, bin): the summed rate of the right (0) or left (1) ends that could complete a fragment
    # whose other end lies in this bin. It weighs lone reads.
    reach: np.ndarray


@kernel(fastmath=True)
def _primed_sums(priming: np.ndarray, hexamer: np.ndarray, sums: np.ndarray) -> None:
    """From the rate of ends at each distance, in sums[1:], to their primed total under it. `hexamer` runs inwards."""
    total, first = 0.0, -PRIMING_OFFSETS[0]
    for distance in range(len(sums) - 1):
        rate = sums[distance + 1]
        if len(hexamer):
            for index in range(len(PRIMING_OFFSETS)):
                rate *= priming[index, hexamer[np.uint64(first + distance + PRIMING_OFFSETS[index])]]
        total += rate
        sums[distance + 1] = total


@kernel(fastmath=True)
def _pair_up(
    size: int, left: np.ndarray, right: np.ndarray, left_reach: np.ndarray, right_reach: np.ndarray,
    binned_length: np.ndarray, gc: np.ndarray, left_strong: np.ndarray, right_strong: np.ndarray,
) -> None:  # fmt: skip
    """Add to each bin's reach the rates of the opposite ends. All arrays over bins run left to right."""
    bins = len(left)
    for step in range(bins):
        length = size - BIN * (bins - step) + 1  # between the middles of bins that are `step` apart
        if length >= len(binned_length):
            break
        if length <= 0 or binned_length[length] == 0:
            continue
        probability = binned_length[length]
        per_cent = np.float32((GC_LEVELS - 1) / length)
        partner = right[step:]
        partner_reach = right_reach[step:]
        partner_strong = right_strong[step:]
        if len(left_strong):
            for at in range(bins - step):
                level = np.uint32(np.float32(np.uint16(partner_strong[at] - left_strong[at])) * per_cent)
                rate = probability * gc[min(level, np.uint32(GC_LEVELS - 1))]
                left_reach[at] += rate * partner[at]
                partner_reach[at] += rate * left[at]
        else:
            for at in range(bins - step):
                left_reach[at] += probability * partner[at]
            for at in range(bins - step):
                partner_reach[at] += probability * left[at]


@kernel
def _mass(sums: np.ndarray, reach: np.ndarray, low: int, high: int) -> float:
    """The rate of fragments with an end from `low` to `high` bases in. `reach` runs inwards."""
    total = 0.0
    while low < high:
        stop = min(high, (low // BIN + 1) * BIN)
        total += (sums[np.uint64(stop)] - sums[np.uint64(low)]) * reach[np.uint64(low // BIN)]
        low = stop
    return total


@kernel
def _expose(
    loci: Loci, sequences: Sequences, ends: Ends, position: np.ndarray, priming: np.ndarray,
    gc: np.ndarray, binned_length: np.ndarray, five_prime_share: float, least: float, out: Exposure,
    sums: np.ndarray, binned: np.ndarray, gc_count: np.ndarray,
) -> None:  # fmt: skip
    cell, has_genome = 0, len(sequences.hexamer) > 0
    boundary, piece, window, cells = loci.boundary, loci.piece, loci.window, out.cells
    for locus in range(len(loci.start)):
        first = loci.first_isoform[locus]
        isoforms = loci.first_isoform[locus + 1] - loci.first_isoform[locus]
        windows = loci.first_window[locus + 1] - loci.first_window[locus]
        for isoform in range(first, first + isoforms):
            size = loci.length[isoform]
            minus = int(loci.strand[isoform] < 0)
            low, high = out.first_bin[isoform], out.first_bin[isoform + 1]
            bins, left_reach, right_reach = high - low, out.reach[0, low:high], out.reach[1, low:high]
            left, right = sums[0, : size + 1], sums[1, : size + 1]
            if bins:
                at, outer = sequences.first_base[isoform] if has_genome else 0, PRIMING_OFFSETS[0]
                end_rates(ends, position, isoform, 0, minus, left[1:])
                end_rates(ends, position, isoform, 1, 1 - minus, right[1:])
                _primed_sums(priming[0, minus], sequences.hexamer[at + outer :][::1], left)
                _primed_sums(priming[1, 1 - minus], sequences.hexamer[at + size - 6 - outer :: -1], right)
            if bins and has_genome:
                for index in range(bins):
                    inwards = min(BIN * index + BIN // 2, size)
                    gc_count[0, index] = sequences.gc_count[at + inwards]
                    gc_count[1, bins - 1 - index] = sequences.gc_count[at + size - inwards]
            for index in range(bins):
                stop = min(BIN * index + BIN, size)
                binned[0, index] = left[stop] - left[BIN * index]
                binned[1, bins - 1 - index] = right[stop] - right[BIN * index]
            known = bins * has_genome
            _pair_up(size, binned[0, :bins], binned[1, :bins], left_reach, right_reach, binned_length, gc,
                     gc_count[0, :known], gc_count[1, :known])  # fmt: skip

            total = 0.0 if bins else max(size + 1 - least / MIN_EXPOSURE, 0.0)
            even = total / size  # the rate at each base of an unspliced molecule
            for index in range(bins):
                total += binned[0, index] * left_reach[index]
            even += max(least - total, 0.0) / size
            out.lengths[isoform] = max(least, total)
            left_share, passed = 1 - five_prime_share if minus else five_prime_share, 0
            for index in range(loci.first_piece[isoform], loci.first_piece[isoform + 1]):
                bases = boundary[piece[index] + 1] - boundary[piece[index]]
                of_left = of_right = even * bases
                if bins:
                    of_left += _mass(left, left_reach[::1], passed, passed + bases)
                    of_right += _mass(right, right_reach[::-1], size - passed - bases, size - passed)
                out.by_piece[0, index], out.by_piece[1, index] = of_left, of_right
                rate = left_share * of_left + (1 - left_share) * of_right
                cells[cell + window[piece[index]] * isoforms + isoform - first] += rate
                passed += bases
        cell += windows * isoforms


def exposure(loci: Loci, sequences: Sequences, ends: Ends, bias: Bias) -> Exposure:
    """E for every locus, in bases."""
    bins = np.where(loci.transcript >= 0, -(-loci.length // BIN), 0)
    longest = BIN * bins.max()
    # Between two bins, lengths spread as a triangle. Lengths too rare to matter are skipped.
    triangle = np.convolve(np.ones(BIN), np.ones(BIN)) / BIN**2
    binned_length = np.convolve(bias.length, triangle, "same").astype(np.float32)
    binned_length = np.trim_zeros(binned_length * (binned_length > 2e-3 * binned_length.max()), "b")
    out = Exposure(
        np.zeros(np.diff(loci.first_window) @ np.diff(loci.first_isoform), np.float32),
        np.zeros(len(bins), np.float32),
        np.zeros((2, len(loci.piece)), np.float32),
        np.r_[0, np.cumsum(bins)],
        np.zeros((2, bins.sum()), np.float32),
    )
    _expose(
        loci,
        sequences,
        ends,
        np.ascontiguousarray(bias.position),
        np.stack([bias.priming, bias.priming[..., REVERSE_COMPLEMENT]]).copy(),
        bias.gc.astype(np.float32),
        binned_length,
        float(bias.five_prime_share),
        MIN_EXPOSURE * bias.mean_length,
        out,
        np.zeros((2, longest + 1)),
        np.empty((2, bins.max()), np.float32),
        np.empty((2, bins.max()), np.uint16),
    )
    return out
