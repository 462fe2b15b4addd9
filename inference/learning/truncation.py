"""Where a library's long reads begin and end on their molecules."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from data.ragged import spans
from inference.learning.assignments import draw_assignments, thin
from inference.learning.protocol import option_isoforms
from models.geometry.long_reads import EXPOSURE, LENGTH_CLASSES, Truncation, end_densities, even_truncation, weigh_long

READS = 50_000
READS_PER_LOCUS = 300  # at most: each molecule has habits of its own, and a few deep ones must not set the rule
ROUNDS = 6
PSEUDOCOUNT = 100  # in each class of length, that behave like the reads of all classes


class Ends(NamedTuple):
    size: np.ndarray  # of the molecule
    distance: np.ndarray  # (read, end): from its 5' and its 3' end


def _ends(loci: Loci, isoform: np.ndarray, left: np.ndarray, right: np.ndarray) -> Ends:
    sides = np.c_[left, right]
    return Ends(loci.length[isoform], np.where(loci.strand[isoform, None] < 0, sides[:, ::-1], sides))


def long_weights(loci: Loci, placed: Placements, fits: np.ndarray, truncation: Truncation) -> np.ndarray:
    """The weight of each option of each read, end to end."""
    fragments = placed.fragments
    choices = fragments["last_option"] - fragments["first_option"]
    at = spans(fragments["first_option"], choices)
    options = placed.options[at]
    isoform = option_isoforms(loci, placed)[at]
    left = np.repeat(fragments["start"], choices) - options["left_shift"]
    right = options["right_shift"] - np.repeat(fragments["end"], choices)
    densities = end_densities(truncation, *_ends(loci, isoform, left, right))
    return weigh_long(truncation, densities, fits[at], options["sense"])


def learn_truncation(loci: Loci, placed: Placements, fits: np.ndarray, sense: float) -> Truncation:
    rng = np.random.default_rng(0)
    truncation = even_truncation(sense)
    placed = thin(placed, min(READS, READS_PER_LOCUS * int(np.count_nonzero(np.diff(placed.first_fragment)))), rng)
    abundance = np.where(loci.transcript >= 0, 1, 0.01).astype(np.float32)
    for _ in range(ROUNDS):
        weights = long_weights(loci, placed, fits, truncation)
        assignments = draw_assignments(loci, placed, weights, np.full_like(abundance, EXPOSURE), abundance, 10, rng)
        ends = _ends(loci, assignments.isoform, assignments.left, assignments.right)
        for _ in range(3):
            densities = end_densities(truncation, *ends)
            counts = np.zeros_like(truncation.probabilities)
            np.add.at(
                counts, np.searchsorted(LENGTH_CLASSES, ends.size), densities / densities.sum(axis=2, keepdims=True)
            )
            overall = counts.sum(axis=0) + 1
            counts += PSEUDOCOUNT * overall / overall.sum(axis=1, keepdims=True)
            truncation = Truncation(sense, counts / counts.sum(axis=2, keepdims=True))
    return truncation
