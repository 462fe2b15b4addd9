"""A gene's isoforms share evidence. A gene may change in its total, in its isoform usage, in both or in neither.

If only its total changes, so does every isoform that is expressed at all. If only its usage does, an isoform changes
with its share, which is measured free of the noise common to the gene. If both do, each isoform speaks for itself.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from inference.changes.hierarchy import learn_shares
from inference.changes.verdicts import Verdict, mix

SHARE_CLASSES = np.array([0.03, 0.1, 0.25])  # an isoform's part in a change of usage depends on its usual share
ABSENT_ODDS = 2.0  # of an isoform with no support at all
PSEUDOCOUNT = 5.0


class Judged(NamedTuple):
    """Every row of a table. One that is not tested has a log Bayes factor of 0."""

    tested: np.ndarray
    log_factor: np.ndarray
    verdict: Verdict


class Combined(NamedTuple):
    transcripts: Verdict
    usage: Verdict
    gene_usage: np.ndarray  # (gene,) the chance that its usage changes


def _gene_log_factors(usage: Judged, gene: np.ndarray, share: np.ndarray) -> np.ndarray:
    """A weighted mean of the isoforms' factors, which holds however they depend on each other."""
    weight = np.sqrt(share) * usage.tested + 1e-12
    top = np.zeros(gene.max() + 1)
    np.maximum.at(top, gene, usage.log_factor)
    mean = np.bincount(gene, weight * np.exp(usage.log_factor - top[gene])) / np.bincount(gene, weight)
    return top + np.log(mean + 1e-300)


def _taking_part(log_factor: np.ndarray, state: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """The chance that each isoform changes, given that its gene is in a state that has the chance `state`."""
    prior = np.full(len(SHARE_CLASSES) + 1, 0.3)
    for _ in range(20):
        chance = expit(log_factor + logit(prior)[kind])
        prior = (np.bincount(kind, state * chance, len(prior)) + 0.3 * PSEUDOCOUNT) / (
            np.bincount(kind, state, len(prior)) + PSEUDOCOUNT
        )
    return chance


def presence(support: np.ndarray) -> np.ndarray:
    """The chance that an isoform is expressed, if its abundance is sqrt(support) times its sd.

    No bias model is exact, so an absent isoform's ratio is given Student's tails, with 3 degrees of freedom.
    """
    return 1 / (1 + ABSENT_ODDS * (1 + support / 3) ** -2)


def share_evidence(
    own: Judged, totals: Judged, usage: Judged, gene: np.ndarray, share: np.ndarray, present: np.ndarray
) -> Combined:
    """`share` is each transcript's usual part of its gene's molecules, and `present` the chance that it has any."""
    several = np.bincount(gene, usage.tested) > 0
    by_usage = _gene_log_factors(usage, gene, share)
    states = np.c_[totals.log_factor, by_usage, totals.log_factor + by_usage]
    chances = np.c_[totals.verdict.chance, np.zeros((len(states), 2))]
    if several.any():
        weights = learn_shares(states[several])
        chances[several] = softmax(np.pad(states[several], [(0, 0), (1, 0)]) + np.log(weights), axis=1)[:, 1:]
    total_only, usage_only, both = chances[gene].T

    kind = np.searchsorted(SHARE_CLASSES, share)
    sure = np.where(chances > 0.5, chances, 0)[gene].T
    by_share = _taking_part(usage.log_factor, (sure[1] + sure[2]) * usage.tested, kind) * usage.tested
    by_itself = _taking_part(own.log_factor, sure[2] * own.tested, kind)

    from_usage = own.verdict._replace(chance=usage_only * by_share)
    from_total = Verdict(*(field[gene] for field in totals.verdict))._replace(chance=total_only * present)
    ways = Verdict(*np.stack([from_total, from_usage, own.verdict._replace(chance=both * by_itself)], axis=2))
    return Combined(
        mix(ways), usage.verdict._replace(chance=(usage_only + both) * by_share), chances[:, 1:].sum(axis=1)
    )
