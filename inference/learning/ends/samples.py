"""Some of a library's fragments, with the entries of a layout in which they would end on each isoform."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements, last_at_or_before
from data.kernels import kernel
from data.ragged import offsets, owners, spans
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
    first_fragment: np.ndarray  # (locus + 1,)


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
    return Sample(first_option, options, placed.fragments["share"] / np.float32(copies), placed.first_fragment)


def pool(samples: list[Sample]) -> Sample:
    """With the fragments of each locus together."""
    first_options, options, counts, first_fragments = zip(*samples, strict=True)
    choices = np.concatenate(list(map(np.diff, first_options)))
    order = np.argsort(np.concatenate(list(map(owners, first_fragments))), kind="stable")
    options = np.concatenate(options).take(spans(offsets(choices)[order], choices[order]))
    return Sample(offsets(choices[order]), options, np.concatenate(counts)[order], np.sum(first_fragments, axis=0))


@kernel(fastmath=True, error_model="numpy")
def _iterate(
    weights: np.ndarray, counts: np.ndarray, lengths: np.ndarray, sweeps: int, abundance: np.ndarray, rate: np.ndarray
) -> None:
    """EM in one locus, whose `weights` are (isoform, fragment). Improve `abundance`; leave the fragments' `rate`."""
    for sweep in range(sweeps + 1):
        rate[:] = 1e-30
        for isoform in range(len(weights)):
            row, level = weights[isoform], abundance[isoform]
            for fragment in range(len(rate)):
                rate[fragment] += row[fragment] * level
        if sweep == sweeps:
            return
        for fragment in range(len(rate)):
            rate[fragment] = counts[fragment] / rate[fragment]
        for isoform in range(len(weights)):
            row, pull = weights[isoform], np.float32(0)
            for fragment in range(len(rate)):
                pull += row[fragment] * rate[fragment]
            abundance[isoform] = (abundance[isoform] * pull + PSEUDOCOUNT) / lengths[isoform]


@kernel(fastmath=True, error_model="numpy")
def _assign(
    sample: Sample, first_isoform: np.ndarray, factor: np.ndarray, lengths: np.ndarray, sweeps: int,
    abundance: np.ndarray, by_entry: np.ndarray, rates: np.ndarray, room: np.ndarray,
) -> None:  # fmt: skip
    first_option, options, counts, first_fragment = sample
    for locus in range(len(first_fragment) - 1):
        low, high, first, last = (
            first_fragment[locus],
            first_fragment[locus + 1],
            first_isoform[locus],
            first_isoform[locus + 1],
        )
        weights = room[: (last - first) * (high - low)].reshape(last - first, high - low)
        weights[:] = 0
        for fragment in range(low, high):
            for at in range(np.uint64(first_option[fragment]), np.uint64(first_option[fragment + 1])):
                option = options[at]
                weights[np.uint64(option["isoform"] - first), np.uint64(fragment - low)] = (
                    option["weight"] * factor[option["left"]] * factor[option["right"]]
                )
        _iterate(weights, counts[low:high], lengths[first:last], sweeps, abundance[first:last], rates[low:high])
        for fragment in range(low, high):
            share = counts[fragment] / rates[fragment]
            for at in range(np.uint64(first_option[fragment]), np.uint64(first_option[fragment + 1])):
                option = options[at]
                part = (
                    weights[np.uint64(option["isoform"] - first), np.uint64(fragment - low)]
                    * abundance[option["isoform"]]
                    * share
                )
                by_entry[option["left"]] += part
                by_entry[option["right"]] += part


def assign(
    sample: Sample, loci: Loci, factor: np.ndarray, lengths: np.ndarray, abundance: np.ndarray, sweeps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some sweeps of EM, where an end of a fragment is `factor` (side, entry) times as likely as its weight says.

    Return the abundances, the ends that they assign to each (side, entry), and each locus's sum of log rates.
    """
    abundance, by_entry, rates = abundance.copy(), np.zeros(factor.size, np.float32), np.empty_like(sample.counts)
    room = np.empty((np.diff(loci.first_isoform) * np.diff(sample.first_fragment)).max(), np.float32)
    _assign(sample, loci.first_isoform, factor.ravel(), lengths, sweeps, abundance, by_entry, rates, room)
    log_rates = np.diff(np.r_[0, np.cumsum(sample.counts * np.log(rates), dtype=float)][sample.first_fragment])
    return abundance, by_entry.reshape(factor.shape), log_rates
