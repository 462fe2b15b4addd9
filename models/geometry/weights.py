"""The weights W of the likelihood: how readily each isoform gives each fragment that was seen.

A weight is the rate of `models.geometry.bias`, up to a factor common to a fragment's isoforms. The sequence terms are
such a factor, so they enter `models.geometry.exposure` alone.
"""

from typing import Any, NamedTuple

import numpy as np

from data.kernels import kernel
from models.geometry.bias import MAX_FRAGMENT, Bias
from models.geometry.ends import Ends, Loci, end_rate
from models.geometry.exposure import BIN, Exposure

Placements = Any  # with the fields of `data.assignment.placement.Placements`

LEVELS = 6  # within a class, weights agree to a factor of 2, or all lie 2 ** 6 below the best


class Classes(NamedTuple):
    first_class: np.ndarray  # (locus + 1,)
    counts: np.ndarray  # (class,) y
    cells: np.ndarray  # W of each locus in turn, as (class, isoform); each row sums to 1


@kernel(fastmath=True)
def _weigh(
    loci: Loci, placed: Placements, exposed: Exposure, ends: Ends, length: np.ndarray, position: np.ndarray,
    sense: float, weights: np.ndarray,
) -> None:  # fmt: skip
    fragments = placed.fragments
    options = placed.options
    reach = exposed.reach
    first_bin = exposed.first_bin
    sizes = loci.length
    strands = loci.strand
    transcripts = loci.transcript
    inset, use, decay = ends
    at = np.uint64(0)
    for locus in range(len(loci.start)):
        first = loci.first_isoform[locus]
        for row in range(placed.first_fragment[locus], placed.first_fragment[locus + 1]):
            fragment = fragments[row]
            for index in range(fragment["first_option"], fragment["last_option"]):
                option = options[np.uint64(index)]
                isoform = np.uint64(first + option["isoform"])
                left = np.uint64(max(fragment["start"] - option["left_shift"], 0))
                right = np.uint64(max(option["right_shift"] - fragment["end"], 0))
                spliced = transcripts[isoform] >= 0
                minus = int(strands[isoform] < 0)
                weight = 0.5 + option["sense"] * (sense - 0.5)
                if spliced and fragment["left_known"]:
                    weight *= end_rate(inset, use, position, isoform, 0, minus, decay[isoform], np.int64(left))
                if spliced and fragment["right_known"]:
                    weight *= end_rate(inset, use, position, isoform, 1, 1 - minus, decay[isoform], np.int64(right))
                if fragment["left_known"] and fragment["right_known"]:
                    weight *= length[np.uint64(min(max(sizes[isoform] - np.int64(left + right), 0), MAX_FRAGMENT))]
                elif spliced and fragment["left_known"]:
                    weight *= reach[0, first_bin[isoform] + np.int64(left) // BIN] + length[0]
                elif spliced:
                    weight *= reach[1, first_bin[np.int64(isoform) + 1] - 1 - np.int64(right) // BIN] + length[0]
                weights[at] = weight
                at += np.uint64(1)


def weigh(loci: Loci, placed: Placements, exposed: Exposure, ends: Ends, bias: Bias) -> np.ndarray:
    """The weight of each option of each fragment, end to end."""
    weights = np.empty((placed.fragments["last_option"] - placed.fragments["first_option"]).sum(), np.float32)
    _weigh(loci, placed, exposed, ends, bias.length, np.ascontiguousarray(bias.position), float(bias.sense), weights)
    return weights


@kernel(fastmath=True)
def _classify(
    first_isoform: np.ndarray, placed: Placements, weights: np.ndarray, bits: np.ndarray, out: Classes,
    slots: np.ndarray, member: np.ndarray,
) -> int:  # fmt: skip
    """Fill `out`. Return the number of cells, or -1 if there is no room for them."""
    fragments, options = placed.fragments, placed.options
    first_class, counts, cells = out
    classes = cell = at = 0
    for locus in range(len(first_isoform) - 1):
        isoforms, first_class[locus] = first_isoform[locus + 1] - first_isoform[locus], classes
        for row in range(placed.first_fragment[locus], placed.first_fragment[locus + 1]):
            fragment = fragments[row]
            low, choices = fragment["first_option"], fragment["last_option"] - fragment["first_option"]
            best, total, key = 0, np.float32(0), np.uint64(locus + 1)
            for index in range(choices):
                best = max(best, bits[np.uint64(at + index)])
                total = total + weights[np.uint64(at + index)]
            for index in range(choices):
                level = min((best - bits[np.uint64(at + index)] + (1 << 22)) >> 23, LEVELS)  # a rounded log2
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
            member[row] = slots[slot, 1] - 1
            counts[member[row]] += fragment["share"]
            origin, share = cell - (classes + 1 - slots[slot, 1]) * isoforms, fragment["share"] / total
            for index in range(choices):
                column = options[np.uint64(low + index)]["isoform"]
                cells[np.uint64(origin + column)] += weights[np.uint64(at + index)] * share
            at += choices
        for index in range(first_class[locus], classes):
            origin = cell - (classes - index) * isoforms
            for column in range(isoforms):
                cells[origin + column] /= counts[index]
    first_class[-1] = classes
    return cell


def classify(loci: Loci, placed: Placements, weights: np.ndarray) -> tuple[Classes, np.ndarray]:
    """Group fragments that fit the same isoforms about equally well, and average their weights.

    Return the classes, and the class of each fragment.
    """
    room, slots = 8 * len(placed.options) + 1024, 1 << 13
    while True:
        out = Classes(np.empty(len(loci.start) + 1, np.int64), np.zeros(len(placed.fragments)), np.zeros(room))
        table = np.zeros((slots, 2), np.int64)
        member = np.empty(len(placed.fragments), np.int32)
        used = _classify(loci.first_isoform, placed, weights, weights.view(np.int32), out, table, member)
        if used >= 0:
            counts, cells = out.counts[: out.first_class[-1]], out.cells[:used]
            return Classes(out.first_class, counts.astype(np.float32), cells.astype(np.float32)), member
        room, slots = 4 * room, 4 * slots
