"""How fast each locus's coverage falls from the 3' end, under a normal prior that all loci share."""

from typing import NamedTuple

import numpy as np

from inference.learning.ends.coverage import Coverage, Whole

MAX_DECAY = 2e-3  # per base


class DecayPrior(NamedTuple):
    mean: float = 0.0  # of the fall in log coverage per base
    sd: float = 2e-4


class DecayEvidence(NamedTuple):
    """By locus."""

    pull: np.ndarray  # the estimate times its precision
    precision: np.ndarray


def decay_evidence(whole: Whole, coverage: Coverage) -> DecayEvidence:
    """From one Newton step, in which every isoform's abundance is free to follow."""
    _, isoform, locus, piece = whole.layout.entries
    weight = 0.5 / (1 + whole.layout.by_piece(coverage.expected) / whole.shape)[piece]
    expected, counts = ((weight * values).sum(axis=0) for values in (coverage.expected, coverage.counts))
    middle = np.bincount(isoform, expected * whole.distance) / (np.bincount(isoform, expected) + 1e-30)
    distance = whole.distance - middle[isoform]
    precision = np.bincount(locus, expected * distance**2)
    return DecayEvidence(np.bincount(locus, (expected - counts) * distance) + precision * coverage.decay, precision)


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
