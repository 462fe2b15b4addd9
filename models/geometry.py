"""Fragment geometry and bias, turned into the weights W and exposures E of the likelihood.

E[window, isoform] sums the rate of `models.bias` over all fragments, each counted half at either end.
W[class, isoform] is that rate for the fragments seen, up to a factor common to a class's isoforms. Sequence
terms are such a factor, so they enter E alone. Unspliced molecules are given no bias.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from models.bias import (
    GC_LEVELS,
    MAX_DISTANCE,
    MAX_FRAGMENT,
    PRIMING_OFFSETS,
    REVERSE_COMPLEMENT,
    Bias,
    Sequences,
)

Loci = Any  # with the fields of `data.loci.Loci`
Placements = Any  # with the fields of `data.placement.Placements`

BIN = 16  # fragments' ends are paired up in bins of this many bases, counted from the nearer end
# An isoform too short to give fragments still gets this share of a fragment's length as its exposure,
# or one stray fragment would make it the most abundant molecule of the library.
LEAST_EXPOSURE = 0.1
WEIGHT_LEVELS = 6  # within a class, weights agree to a factor of 2, or all lie 2 ** 6 below the best


class Exposure(NamedTuple):
    cells: np.ndarray  # E of each locus in turn, as (window, isoform)
    first_bin: np.ndarray  # (isoform + 1,)
    # (side, bin): the summed rate of the right (0) or left (1) ends that could complete a fragment
    # whose other end lies in this bin. It weighs lone reads.
    reach: np.ndarray


class Classes(NamedTuple):
    first_class: np.ndarray  # (locus + 1,)
    counts: np.ndarray  # (class,) y
    cells: np.ndarray  # W of each locus in turn, as (class, isoform); each row sums to 1


@njit(cache=True, nogil=True, fastmath=True)
def _primed_sums(position: np.ndarray, priming: np.ndarray, hexamer: np.ndarray, sums: np.ndarray) -> None:
    """sums[d]: the total rate of ends under d bases from a molecule's end. `hexamer` runs inwards."""
    total, first = 0.0, -PRIMING_OFFSETS[0]
    for distance in range(len(sums) - 1):
        rate = position[np.uint64(min(distance, MAX_DISTANCE - 1))]
        for index in range(len(PRIMING_OFFSETS)):
            rate *= priming[index, hexamer[np.uint64(first + distance + PRIMING_OFFSETS[index])]]
        total += rate
        sums[distance + 1] = total


@njit(cache=True, nogil=True, fastmath=True)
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
        chance, per_cent = binned_length[length], np.float32((GC_LEVELS - 1) / length)
        partner, partner_reach, partner_strong = right[step:], right_reach[step:], right_strong[step:]
        if len(left_strong):
            for at in range(bins - step):
                level = np.uint32(np.float32(np.uint16(partner_strong[at] - left_strong[at])) * per_cent)
                rate = chance * gc[min(level, np.uint32(GC_LEVELS - 1))]
                left_reach[at] += rate * partner[at]
                partner_reach[at] += rate * left[at]
        else:
            for at in range(bins - step):
                left_reach[at] += chance * partner[at]
            for at in range(bins - step):
                partner_reach[at] += chance * left[at]


@njit(cache=True, nogil=True)
def _mass(sums: np.ndarray, reach: np.ndarray, low: int, high: int) -> float:
    """The rate of fragments with an end from `low` to `high` bases in. `reach` runs inwards."""
    total = 0.0
    while low < high:
        stop = min(high, (low // BIN + 1) * BIN)
        total += (sums[np.uint64(stop)] - sums[np.uint64(low)]) * reach[np.uint64(low // BIN)]
        low = stop
    return total


@njit(cache=True, nogil=True)
def _expose(
    loci: Loci, sequences: Sequences, position: np.ndarray, position_sums: np.ndarray, priming: np.ndarray,
    gc: np.ndarray, binned_length: np.ndarray, five_prime_share: float, least: float, out: Exposure,
    sums: np.ndarray, binned: np.ndarray, strong: np.ndarray,
) -> None:  # fmt: skip
    cell, has_genome = 0, len(sequences.hexamer) > 0
    boundary, piece, window, cells = loci.boundary, loci.piece, loci.window, out.cells
    for locus in range(len(loci.start)):
        first, isoforms = loci.first_isoform[locus], loci.first_isoform[locus + 1] - loci.first_isoform[locus]
        windows = loci.first_window[locus + 1] - loci.first_window[locus]
        for isoform in range(first, first + isoforms):
            size, minus = loci.length[isoform], int(loci.strand[isoform] < 0)
            low, high = out.first_bin[isoform], out.first_bin[isoform + 1]
            bins, left_reach, right_reach = high - low, out.reach[0, low:high], out.reach[1, low:high]
            left, right = position_sums[minus], position_sums[1 - minus]
            if bins and has_genome:
                at, left, right = sequences.first_base[isoform], sums[0, : size + 1], sums[1, : size + 1]
                outer = PRIMING_OFFSETS[0]
                _primed_sums(position[minus], priming[0, minus], sequences.hexamer[at + outer :][::1], left)
                _primed_sums(position[1 - minus], priming[1, 1 - minus], sequences.hexamer[at + size - 6 - outer :: -1], right)
                for index in range(bins):
                    inwards = min(BIN * index + BIN // 2, size)
                    strong[0, index] = sequences.strong[at + inwards]
                    strong[1, bins - 1 - index] = sequences.strong[at + size - inwards]
            for index in range(bins):
                stop = min(BIN * index + BIN, size)
                binned[0, index] = left[stop] - left[BIN * index]
                binned[1, bins - 1 - index] = right[stop] - right[BIN * index]
            known = bins * has_genome
            _pair_up(size, binned[0, :bins], binned[1, :bins], left_reach, right_reach, binned_length, gc,
                     strong[0, :known], strong[1, :known])  # fmt: skip

            total = 0.0 if bins else max(size + 1 - least / LEAST_EXPOSURE, 0.0)
            even = total / size  # the rate at each base of an unspliced molecule
            for index in range(bins):
                total += binned[0, index] * left_reach[index]
            even += max(least - total, 0.0) / size
            left_share, passed = 1 - five_prime_share if minus else five_prime_share, 0
            for index in range(loci.first_piece[isoform], loci.first_piece[isoform + 1]):
                bases = boundary[piece[index] + 1] - boundary[piece[index]]
                rate = even * bases
                if bins:
                    rate += left_share * _mass(left, left_reach[::1], passed, passed + bases)
                    rate += (1 - left_share) * _mass(right, right_reach[::-1], size - passed - bases, size - passed)
                cells[cell + window[piece[index]] * isoforms + isoform - first] += rate
                passed += bases
        cell += windows * isoforms


def exposure(loci: Loci, sequences: Sequences, bias: Bias) -> Exposure:
    """E for every locus, in bases."""
    bins = np.where(loci.transcript >= 0, -(-loci.length // BIN), 0)
    longest = BIN * bins.max()
    position = bias.position[:, np.minimum(np.arange(longest), MAX_DISTANCE - 1)]
    # Between two bins, lengths spread as a triangle. Lengths too rare to matter are skipped.
    triangle = np.convolve(np.ones(BIN), np.ones(BIN)) / BIN**2
    binned_length = np.convolve(bias.length, triangle, "same").astype(np.float32)
    binned_length = np.trim_zeros(binned_length * (binned_length > 2e-3 * binned_length.max()), "b")
    out = Exposure(
        np.zeros(np.diff(loci.first_window) @ np.diff(loci.first_isoform), np.float32),
        np.r_[0, np.cumsum(bins)],
        np.zeros((2, bins.sum()), np.float32),
    )
    _expose(
        loci,
        sequences,
        np.ascontiguousarray(bias.position),
        np.c_[np.zeros(2), position.cumsum(axis=1)].copy(),
        np.stack([bias.priming, bias.priming[..., REVERSE_COMPLEMENT]]).copy(),
        bias.gc.astype(np.float32),
        binned_length,
        float(bias.five_prime_share),
        LEAST_EXPOSURE * bias.mean_length,
        out,
        np.zeros((2, longest + 1)),
        np.empty((2, bins.max()), np.float32),
        np.empty((2, bins.max()), np.uint16),
    )
    return out


@njit(cache=True, nogil=True, fastmath=True)
def _classify(
    loci: Loci, placed: Placements, exposed: Exposure, length: np.ndarray, position: np.ndarray, sense: float,
    out: Classes, rate: np.ndarray, slots: np.ndarray,
) -> int:  # fmt: skip
    """Fill `out`. Return the number of cells, or -1 if there is no room for them."""
    fragments, options, reach, first_bin = placed.fragments, placed.options, exposed.reach, exposed.first_bin
    sizes, strands, transcripts = loci.length, loci.strand, loci.transcript
    first_class, counts, cells = out
    exponent, classes, cell = rate.view(np.uint32), 0, 0
    for locus in range(len(loci.start)):
        first, isoforms = loci.first_isoform[locus], loci.first_isoform[locus + 1] - loci.first_isoform[locus]
        first_class[locus] = classes
        for row in range(placed.first_fragment[locus], placed.first_fragment[locus + 1]):
            fragment = fragments[row]
            low, choices = fragment["first_option"], fragment["last_option"] - fragment["first_option"]
            best = total = np.float32(0)
            for index in range(choices):
                option = options[np.uint64(low + index)]
                isoform = np.uint64(first + option["isoform"])
                left = np.uint64(max(fragment["start"] - option["left_shift"], 0))
                right = np.uint64(max(option["right_shift"] - fragment["end"], 0))
                spliced, minus = transcripts[isoform] >= 0, int(strands[isoform] < 0)
                weight = 0.5 + option["sense"] * (sense - 0.5)
                if spliced and fragment["left_known"]:
                    weight *= position[minus, min(left, np.uint64(MAX_DISTANCE - 1))]
                if spliced and fragment["right_known"]:
                    weight *= position[1 - minus, min(right, np.uint64(MAX_DISTANCE - 1))]
                if fragment["left_known"] and fragment["right_known"]:
                    weight *= length[min(max(sizes[isoform] - np.int64(left + right), 0), MAX_FRAGMENT)]
                elif spliced and fragment["left_known"]:
                    weight *= reach[0, first_bin[isoform] + np.int64(left) // BIN] + length[0]
                elif spliced:
                    weight *= reach[1, first_bin[np.int64(isoform) + 1] - 1 - np.int64(right) // BIN] + length[0]
                rate[index] = weight
                best, total = max(best, rate[index]), total + rate[index]

            key, scale = np.uint64(locus + 1), np.float32(2**0.5) / best
            for index in range(choices):
                rate[index] *= scale
                level = min(127 - np.int64(exponent[index] >> 23), WEIGHT_LEVELS)
                entry = options[np.uint64(low + index)]["isoform"] * 16 + level
                key = (key + np.uint64(entry)) * np.uint64(0x9E3779B97F4A7C15)
                key ^= key >> np.uint64(29)
            slot = np.int64(key) & (len(slots) - 1)
            while slots[slot, 1] > first_class[locus] and slots[slot, 0] != np.int64(key):
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot, 1] <= first_class[locus]:  # free, or left by an earlier locus
                if cell + isoforms > len(cells) or 2 * (classes - first_class[locus]) > len(slots):
                    return -1
                classes, cell = classes + 1, cell + isoforms
                slots[slot, 0], slots[slot, 1] = np.int64(key), classes
            counts[slots[slot, 1] - 1] += fragment["share"]
            at, share = cell - (classes + 1 - slots[slot, 1]) * isoforms, fragment["share"] / (total * scale)
            for index in range(choices):
                cells[np.uint64(at + options[np.uint64(low + index)]["isoform"])] += rate[index] * share
        for index in range(first_class[locus], classes):
            at = cell - (classes - index) * isoforms
            for column in range(isoforms):
                cells[at + column] /= counts[index]
    first_class[len(loci.start)] = classes
    return cell


def classify(loci: Loci, placed: Placements, exposed: Exposure, bias: Bias) -> Classes:
    """Group fragments that fit the same isoforms about equally well, and average their weights."""
    rate = np.empty(np.diff(loci.first_isoform).max(), np.float32)
    position = np.ascontiguousarray(bias.position, np.float32)
    room, slots = 8 * len(placed.options) + 1024, 1 << 13
    while True:
        out = Classes(np.empty(len(loci.start) + 1, np.int64), np.zeros(len(placed.fragments)), np.zeros(room))
        table = np.zeros((slots, 2), np.int64)
        used = _classify(loci, placed, exposed, bias.length, position, float(bias.sense), out, rate, table)
        if used >= 0:
            counts, cells = out.counts[: out.first_class[-1]], out.cells[:used]
            return Classes(out.first_class, counts.astype(np.float32), cells.astype(np.float32))
        room, slots = 4 * room, 4 * slots
