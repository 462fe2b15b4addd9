"""How fast each locus's coverage falls from the 3' end, under a normal prior that all loci share."""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel
from inference.learning.ends.coverage import Coverage, Whole

MAX_DECAY = 2e-3  # per base


class DecayPrior(NamedTuple):
    mean: float = 0.0  # of the fall in log coverage per base
    sd: float = 2e-4


class DecayEvidence(NamedTuple):
    """By locus."""

    pull: np.ndarray  # the estimate times its precision
    precision: np.ndarray


@kernel(fastmath=True, error_model="numpy")
def _newton(
    first_entry: np.ndarray, weight: np.ndarray, piece: np.ndarray, distance: np.ndarray, coverage: Coverage,
    out: DecayEvidence,
) -> None:  # fmt: skip
    """Fill `out` by isoform, with distances taken from the mean of its fragments'."""
    counts, expected = coverage.counts, coverage.expected
    for isoform in range(len(first_entry) - 1):
        total = first = second = excess = moment = 0.0
        for entry in range(np.uint64(first_entry[isoform]), np.uint64(first_entry[isoform + 1])):
            left, right, far = weight[np.uint64(piece[0, entry])], weight[np.uint64(piece[1, entry])], distance[entry]
            mean = left * expected[0, entry] + right * expected[1, entry]
            missing = mean - left * counts[0, entry] - right * counts[1, entry]
            total, first, second = total + mean, first + mean * far, second + mean * far * far
            excess, moment = excess + missing, moment + missing * far
        middle = first / (total + 1e-30)
        out.pull[isoform], out.precision[isoform] = moment - middle * excess, max(second - middle * first, 0)


def decay_evidence(whole: Whole, coverage: Coverage) -> DecayEvidence:
    """From one Newton step, in which every isoform's abundance is free to follow."""
    layout, by_isoform = whole.layout, np.empty((2, len(coverage.abundance)))
    weight = 0.5 / (1 + layout.by_piece(coverage.expected) / whole.shape)
    _newton(layout.loci.first_piece, weight, layout.entries.piece, whole.distance, coverage, DecayEvidence(*by_isoform))
    pull, precision = np.add.reduceat(by_isoform, layout.loci.first_isoform[:-1], axis=1)
    return DecayEvidence(pull + precision * coverage.decay, precision)


def posterior_decay(evidence: DecayEvidence, prior: DecayPrior) -> np.ndarray:
    """Each locus's mean."""
    decay = (evidence.pull + prior.mean / prior.sd**2) / (evidence.precision + prior.sd**-2)
    return decay.clip(-MAX_DECAY, MAX_DECAY)


def learn_decay(evidence: DecayEvidence, prior: DecayPrior) -> DecayPrior:
    """By EM, in which a locus weighs as far as its reads decide its decay. The default prior weighs as one locus."""
    for _ in range(10):
        decay, variance = posterior_decay(evidence, prior), 1 / (evidence.precision + prior.sd**-2)
        weight = evidence.precision * variance
        mean = weight @ decay / (weight.sum() + 1)
        squares = weight @ ((decay - mean) ** 2 + variance) + DecayPrior().sd ** 2
        prior = DecayPrior(mean, np.sqrt(squares / (weight.sum() + 1)))
    return prior
