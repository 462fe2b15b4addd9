"""Some of a library's fragments, with the entries of a layout in which they would end on each isoform."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements, last_at_or_before
from data.kernels import kernel
from data.ragged import offsets, owners
from inference.learning.ends.layout import Layout

# `left` and `right` are places in a flattened array (side, entry).
OPTION = np.dtype([("isoform", "u4"), ("left", "u4"), ("right", "u4"), ("weight", "f4")])
BEYOND_ANNOTATED = 0.002
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly from 0 to 1
PSEUDOCOUNT = 0.01  # of each isoform, from which EM can bring it back


class Sample(NamedTuple):
    first_option: np.ndarray  # (fragment + 1,)
    options: np.ndarray  # `OPTION`
    counts: np.ndarray  # (fragment,)
    locus: np.ndarray  # (fragment,)


@kernel
def _draw_length(shorter: np.ndarray, room: int, uniform: float) -> tuple[int, float]:
    """A fragment's length and its importance weight, where `shorter` is the distribution function of lengths.

    It is seldom drawn longer than the `room` up to the annotated end, where one draw would rule that end out.
    """
    inside = shorter[min(max(room, 0), len(shorter) - 1)]
    total = inside + BEYOND_ANNOTATED * (1 - inside)
    if uniform * total <= inside:
        return int(np.searchsorted(shorter, uniform * total)), total
    level = inside + (uniform * total - inside) / BEYOND_ANNOTATED
    return int(np.searchsorted(shorter, level)), total / BEYOND_ANNOTATED


@kernel
def _locate(
    loci: Loci, placed: Placements, passed: np.ndarray, slack: np.ndarray, shorter: np.ndarray, weights: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    at, uniform = 0, 0.5
    for locus in range(len(loci.start)):
        for fragment in placed.fragments[placed.first_fragment[locus] : placed.first_fragment[locus + 1]]:
            uniform = (uniform + GOLDEN) % 1
            for option in placed.options[fragment["first_option"] : fragment["last_option"]]:
                isoform, weight = loci.first_isoform[locus] + option["isoform"], 1.0
                low, high = loci.first_piece[isoform], loci.first_piece[isoform + 1]
                left = passed[low] + fragment["start"] - option["left_shift"]
                right = passed[high] - 1 - option["right_shift"] + fragment["end"]
                if not fragment["left_known"]:
                    length, weight = _draw_length(shorter, right + 1 - passed[low] - slack[isoform, 0], uniform)
                    left = min(left, right + 1 - length)
                elif not fragment["right_known"]:
                    length, weight = _draw_length(shorter, passed[high] - slack[isoform, 1] - left, uniform)
                    right = max(right, left + length - 1)
                weight = 1.0 if loci.transcript[isoform] < 0 else weight
                out[at]["isoform"], out[at]["weight"] = isoform, weight * weights[at]
                out[at]["left"] = last_at_or_before(passed, low, high, left)
                out[at]["right"] = last_at_or_before(passed, low, high, right) + len(loci.piece)
                at += 1


def make_sample(layout: Layout, placed: Placements, weights: np.ndarray, lengths: np.ndarray, copies: float) -> Sample:
    """A lone read's fragment is given one of the `lengths` by lot. This many `copies` of a fragment count as one."""
    options = np.empty(len(weights), OPTION)
    _locate(layout.loci, placed, layout.entries.passed, layout.slack, lengths.cumsum(), weights, options)
    first_option = offsets(placed.fragments["last_option"] - placed.fragments["first_option"])
    return Sample(first_option, options, placed.fragments["share"] / np.float32(copies), owners(placed.first_fragment))


def pool(samples: list[Sample]) -> Sample:
    first_options, *others = zip(*samples, strict=True)
    return Sample(offsets(np.concatenate(list(map(np.diff, first_options)))), *map(np.concatenate, others))


@kernel(fastmath=True)
def _sweeps(
    sample: Sample, factor: np.ndarray, lengths: np.ndarray, sweeps: int, abundance: np.ndarray, by_entry: np.ndarray,
    log_rates: np.ndarray,
) -> None:  # fmt: skip
    first_option, options, counts, locus = sample
    weights, isoform = np.empty(len(options), np.float32), np.empty(len(options), np.uint32)
    for at, option in enumerate(options):
        weights[at], isoform[at] = (
            option["weight"] * factor[option["left"]] * factor[option["right"]],
            option["isoform"],
        )
    pull = np.zeros_like(abundance)
    for sweep in range(sweeps + 1):
        for fragment in range(len(counts)):
            low, high = np.uint64(first_option[fragment]), np.uint64(first_option[fragment + 1])
            rate = np.float32(1e-30)
            for at in range(low, high):
                rate += weights[at] * abundance[isoform[at]]
            share = counts[fragment] / rate
            if sweep < sweeps:
                for at in range(low, high):
                    pull[isoform[at]] += weights[at] * share
                continue
            log_rates[locus[fragment]] += counts[fragment] * np.log(rate)
            for at in range(low, high):
                by_entry[options[at]["left"]] += weights[at] * abundance[isoform[at]] * share
                by_entry[options[at]["right"]] += weights[at] * abundance[isoform[at]] * share
        if sweep < sweeps:
            abundance[:] = (abundance * pull + PSEUDOCOUNT) / lengths
            pull[:] = 0


def assign(
    sample: Sample, factor: np.ndarray, lengths: np.ndarray, abundance: np.ndarray, loci: int, sweeps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some sweeps of EM, where an end of a fragment is `factor` (side, entry) times as likely as its weight says.

    Return the abundances, the ends that they assign to each (side, entry), and each locus's sum of log rates.
    """
    abundance, by_entry, log_rates = abundance.copy(), np.zeros(factor.size, np.float32), np.zeros(loci)
    _sweeps(sample, factor.ravel(), lengths, sweeps, abundance, by_entry, log_rates)
    return abundance, by_entry.reshape(factor.shape), log_rates
