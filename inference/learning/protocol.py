"""How a library was made: which strand it reads, and how long its fragments are."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from data.ragged import offsets
from inference.learning.assignments import Assignments, describe
from models.geometry.bias import MAX_FRAGMENT, gamma_lengths

STRANDED = 0.9  # a library is stranded if this share of its fragments agree
DEFAULT_LENGTH = (200.0, 80.0)  # mean and sd, where the reads cannot tell
MIN_PAIRS = 50
RAMP = 700  # bases from a molecule's end within which single reads thin out
MIN_RAMP_READS = 2000


def option_isoforms(loci: Loci, placed: Placements) -> np.ndarray:
    """Each option's isoform within the batch. Options are stored locus by locus."""
    origin = np.zeros(len(placed.options), np.int64)
    origin[placed.fragments["first_option"]] = np.repeat(loci.first_isoform[:-1], np.diff(placed.first_fragment))
    return np.maximum.accumulate(origin) + placed.options["isoform"]


def _undisputed(loci: Loci, placed: Placements, value: np.ndarray) -> Assignments:
    """The fragments whose spliced options, and there must be one, all have the same `value` (option,)."""
    first, last = placed.fragments["first_option"], placed.fragments["last_option"]
    spliced = loci.transcript[option_isoforms(loci, placed)] >= 0
    disputes = offsets((np.diff(value, prepend=0) != 0) & spliced)
    return describe(loci, placed, np.where(disputes[last] == disputes[first + 1], first, -1))


def sense_share(loci: Loci, placed: Placements) -> float:
    """The probability that read 1 lies on its molecule's strand; nearer 1/2 the fewer the fragments."""
    sense = _undisputed(loci, placed, placed.options["sense"]).sense
    return float((np.count_nonzero(sense > 0) + 2) / (np.count_nonzero(sense) + 4))


def library_strand(sense: float) -> int:
    return int(sense >= STRANDED) - int(sense <= 1 - STRANDED)


def paired_lengths(loci: Loci, placed: Placements) -> np.ndarray | None:
    """The smoothed frequency of each length among pairs whose length is the same on every isoform."""
    extent = placed.options["right_shift"] - placed.options["left_shift"]
    assignments = _undisputed(loci, placed, extent - loci.length[option_isoforms(loci, placed)])
    length = (assignments.size - assignments.left - assignments.right)[assignments.left_known & assignments.right_known]
    length = length[(length > 0) & (length <= MAX_FRAGMENT)]
    if len(length) < MIN_PAIRS:
        return None
    bandwidth = max(np.subtract(*np.quantile(length, [0.75, 0.25])) * len(length) ** -0.2, 1)
    return gaussian_filter1d(np.bincount(length, minlength=MAX_FRAGMENT + 1).astype(float), bandwidth)


def single_lengths(assignments: Assignments) -> np.ndarray | None:
    """The Gamma distribution of lengths that best explains how single reads thin out towards a molecule's end.

    A read with r bases of molecule ahead of it is seen in proportion to the probability that a length is at most r.
    """
    size = assignments.size
    room = size - np.where(assignments.left_known, assignments.left, assignments.right)
    seen = np.bincount(room[(size >= RAMP) & (room > 0) & (room < RAMP)], minlength=RAMP)
    if seen.sum() < MIN_RAMP_READS:
        return None
    means = range(80, 450, 10)
    spreads = (0.1, 0.15, 0.2, 0.3, 0.4)
    candidates = np.array([gamma_lengths(mean, mean * spread) for mean in means for spread in spreads])
    ramps = candidates.cumsum(axis=1)[:, None, :RAMP] + 0.01
    ramps = ramps * np.exp(np.linspace(-1, 1, 21)[:, None] * np.arange(RAMP) / RAMP)  # on any slope of coverage
    fit = np.log(ramps / ramps.sum(axis=2, keepdims=True)) @ seen
    return candidates[fit.max(axis=1).argmax()]
