"""Where a library's long reads begin and end on their molecules."""

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from data.ragged import spans
from inference.learning.assignments import draw_assignments, every_option, thin
from models.geometry.ends import Ends, whole_molecules
from models.geometry.long_reads import EXPOSURE, LENGTH_CLASSES, Truncation, end_densities, even_truncation, weigh_long

READS = 50_000
READS_PER_LOCUS = 300  # at most: each molecule has habits of its own, and a few deep ones must not set the rule
ROUNDS = 6
PSEUDOCOUNT = 100  # in each class of length, that behave like the reads of all classes


def _distances(loci: Loci, isoform: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(read, end), from the molecule's 5' and its 3' end."""
    sides = np.c_[left, right]
    return np.where(loci.strand[isoform, None] < 0, sides[:, ::-1], sides)


def long_weights(loci: Loci, placed: Placements, fits: np.ndarray, ends: Ends, truncation: Truncation) -> np.ndarray:
    """The weight of each option of each read, end to end. A molecule is taken to have its isoform's most used ends."""
    isoform, left, right, options = every_option(loci, placed)
    left_inset, right_inset = np.minimum(ends.inset[isoform, :, 0].T, [left, right])
    distances = _distances(loci, isoform, left - left_inset, right - right_inset)
    densities = end_densities(truncation, loci.length[isoform] - left_inset - right_inset, distances)
    first_option = placed.fragments["first_option"]
    fitting = fits[spans(first_option, placed.fragments["last_option"] - first_option)]
    return weigh_long(truncation, densities, fitting, options["sense"])


def learn_truncation(loci: Loci, placed: Placements, fits: np.ndarray, sense: float) -> Truncation:
    rng = np.random.default_rng(0)
    truncation = even_truncation(sense)
    placed = thin(placed, min(READS, READS_PER_LOCUS * int(np.count_nonzero(np.diff(placed.first_fragment)))), rng)
    abundance = np.where(loci.transcript >= 0, 1, 0.01).astype(np.float32)
    for _ in range(ROUNDS):
        weights = long_weights(loci, placed, fits, whole_molecules(loci), truncation)
        assignments = draw_assignments(loci, placed, weights, np.full_like(abundance, EXPOSURE), abundance, 10, rng)
        distances = _distances(loci, assignments.isoform, assignments.left, assignments.right)
        for _ in range(3):
            densities = end_densities(truncation, assignments.size, distances)
            counts = np.zeros_like(truncation.probabilities)
            np.add.at(
                counts,
                np.searchsorted(LENGTH_CLASSES, assignments.size),
                densities / densities.sum(axis=2, keepdims=True),
            )
            overall = counts.sum(axis=0) + 1
            counts += PSEUDOCOUNT * overall / overall.sum(axis=1, keepdims=True)
            truncation = Truncation(sense, counts / counts.sum(axis=2, keepdims=True))
    return truncation
