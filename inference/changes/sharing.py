"""A gene's isoforms share evidence. A gene may change in its total, in its isoform usage, in both or in neither.

If only its total changes, so does every isoform that is expressed at all. If only its usage does, an isoform changes
with its share, which is measured free of the noise common to the gene. If both do, each isoform speaks for itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from inference.changes.effects import EffectPosterior, mix
from inference.learning.hyperparameters import evenly
from inference.learning.mixture import change_weights

SHARE_CLASSES = np.array([0.03, 0.1, 0.25])  # an isoform's part in a change of usage depends on its usual share
ABSENT_ODDS = 2.0  # of an isoform with no support at all
PSEUDOCOUNT = 5.0
PRIOR_GENES = 16_384  # from which the proportions of the four states are learned


class TableEvidence(NamedTuple):
    """Every row of a table. One that is not tested has a log Bayes factor of 0."""

    tested: np.ndarray
    log_factor: np.ndarray
    effect: EffectPosterior


class Combined(NamedTuple):
    transcripts: EffectPosterior
    usage: EffectPosterior
    gene_usage: np.ndarray  # (gene,) the probability that its usage changes


def _gene_log_factors(usage: TableEvidence, gene: np.ndarray, share: np.ndarray) -> np.ndarray:
    """A weighted mean of the isoforms' factors, which holds however they depend on each other."""
    weight = np.sqrt(share) * usage.tested + 1e-12
    top = np.zeros(gene.max() + 1)
    np.maximum.at(top, gene, usage.log_factor)
    mean = np.bincount(gene, weight * np.exp(usage.log_factor - top[gene])) / np.bincount(gene, weight)
    return top + np.log(mean + 1e-300)


def _taking_part(log_factor: np.ndarray, state: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """The probability that each isoform changes, given that its gene is in a state that has the probability `state`."""
    prior = np.full(len(SHARE_CLASSES) + 1, 0.3)
    for _ in range(20):
        probability = expit(log_factor + logit(prior)[kind])
        prior = (np.bincount(kind, state * probability, len(prior)) + 0.3 * PSEUDOCOUNT) / (
            np.bincount(kind, state, len(prior)) + PSEUDOCOUNT
        )
    return probability


def presence(support: np.ndarray) -> np.ndarray:
    """The probability that an isoform is expressed, if its abundance is sqrt(support) times its sd.

    No bias model is exact, so an absent isoform's ratio is given Student's tails, with 3 degrees of freedom.
    """
    return 1 / (1 + ABSENT_ODDS * (1 + support / 3) ** -2)


def share_evidence(
    transcripts: TableEvidence,
    totals: TableEvidence,
    usage: TableEvidence,
    gene: np.ndarray,
    share: np.ndarray,
    present: np.ndarray,
    temper: Callable[[np.ndarray], np.ndarray],
) -> Combined:
    """`share` is each transcript's usual part of its gene's molecules, and `present` the probability that it has any.

    `temper` is applied to the learned proportions of genes in each state.
    """
    several = np.bincount(gene, usage.tested) > 0
    by_usage = _gene_log_factors(usage, gene, share)
    states = np.c_[totals.log_factor, by_usage, totals.log_factor + by_usage]
    probabilities = np.c_[totals.effect.probability, np.zeros((len(states), 2))]
    if several.any():
        log_factors = np.pad(states[several], [(0, 0), (1, 0)])
        weights = temper(change_weights(log_factors[evenly(len(log_factors), PRIOR_GENES)]))
        probabilities[several] = softmax(log_factors + np.log(weights), axis=1)[:, 1:]
    total_only, usage_only, both = probabilities[gene].T

    kind = np.searchsorted(SHARE_CLASSES, share)
    sure = np.where(probabilities > 0.5, probabilities, 0)[gene].T
    by_share = _taking_part(usage.log_factor, (sure[1] + sure[2]) * usage.tested, kind) * usage.tested
    by_itself = _taking_part(transcripts.log_factor, sure[2] * transcripts.tested, kind)

    from_usage = transcripts.effect._replace(probability=usage_only * by_share)
    from_total = EffectPosterior(*(field[gene] for field in totals.effect))._replace(probability=total_only * present)
    ways = EffectPosterior(
        *np.stack([from_total, from_usage, transcripts.effect._replace(probability=both * by_itself)], axis=2)
    )
    return Combined(
        mix(ways), usage.effect._replace(probability=(usage_only + both) * by_share), probabilities[:, 1:].sum(axis=1)
    )
