"""A gene's isoforms share evidence, since they change together. A gene is in one of five states.

| State | Its isoforms |
|---|---|
| No change | None changes |
| Only its total changes | So does each one that is expressed at all |
| Only its usage changes | Each changes with its share, which is measured free of the noise common to the gene |
| Both change | Each speaks for itself |
| One isoform changes alone | The total and the usage follow from that one, and its siblings do not change |
"""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from data.groups import shares
from inference.changes.default.priors import Moderated
from inference.changes.effects import EffectPosterior, calls, log_student, mix, q_values
from inference.changes.preparation.tables import Tables
from inference.engines.batching import take
from inference.learning.hyperparameters import evenly
from inference.learning.mixture import change_weights

SHARE_CLASSES = np.array([0.03, 0.1, 0.25])  # an isoform's part in a change of usage depends on its usual share
ABSENT_ODDS = 2.0  # of an isoform with no support at all
PSEUDOCOUNT = 5.0
PRIOR_GENES = 16_384  # from which the proportions of the states are learned


class Evidence(NamedTuple):
    """Of a table's rows, each by itself."""

    effect: EffectPosterior
    log_factor: np.ndarray  # of Bayes, for a change of any size
    moderated: Moderated


UNTESTED = Evidence(EffectPosterior(0.0, 0.0, 1.0, 0.0), np.array(0.0), Moderated(*np.array([0, 1e6, 1])))


def _of_all_rows(is_tested: np.ndarray, evidence: Evidence | None) -> Evidence:
    def spread(default: float, values: np.ndarray) -> np.ndarray:
        whole = np.full(len(is_tested), default, float)
        whole[is_tested] = values
        return whole

    return jax.tree.map(spread, UNTESTED, evidence or UNTESTED)


def _any_isoform(log_factor: np.ndarray, weight: np.ndarray, gene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's weighted mean factor, in logs, which holds however isoforms depend on each other; and their parts."""
    top = np.full(gene.max() + 1, -np.inf)
    np.maximum.at(top, gene, log_factor)
    weighted = weight * np.exp(log_factor - top[gene])
    total = np.bincount(gene, weighted)
    return top + np.log(total / np.bincount(gene, weight)), weighted / total[gene]


def _alone(usage: Evidence, total: Moderated, share: np.ndarray) -> np.ndarray:
    """The log Bayes factor that each isoform alone changes. Its effect is then its usage's, and moves its gene's total.

    `share` is the mean over the study, so either side of the comparison has half of the effect.
    """
    high, low = (1 - share + share * np.exp(sign * usage.effect.mean / 2) for sign in (1, -1))
    slope = 1 - (1 - share) * (1 / high + 1 / low) / 2
    variance = total.variance + slope**2 * usage.effect.variance
    if_changed = log_student(total.estimate - np.log(high / low), variance, total.degrees)
    return usage.log_factor + if_changed - log_student(*total)


def _taking_part(log_factor: np.ndarray, state: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """The probability that each isoform changes, given that its gene is in a state that has the probability `state`."""
    prior = np.full(len(SHARE_CLASSES) + 1, 0.3)
    for _ in range(20):
        probability = expit(log_factor + logit(prior)[kind])
        prior = (np.bincount(kind, state * probability, len(prior)) + 0.3 * PSEUDOCOUNT) / (
            np.bincount(kind, state, len(prior)) + PSEUDOCOUNT
        )
    return probability


def _presence(support: np.ndarray) -> np.ndarray:
    """The probability that an isoform is expressed, if its abundance is sqrt(support) times its sd.

    No bias model is exact, so an absent isoform's ratio is given Student's tails, with 3 degrees of freedom.
    """
    return 1 / (1 + ABSENT_ODDS * (1 + support / 3) ** -2)


def _combined(
    evidence: dict[str, Evidence], tables: Tables, gene: np.ndarray
) -> tuple[EffectPosterior, EffectPosterior, np.ndarray]:
    """The effects of transcripts and of usage, and the probability that each gene's usage changes."""
    transcripts, totals, usage = (evidence[name] for name in ("transcripts", "genes", "usage"))
    has_own, has_usage = (tables.by_name[name].tested for name in ("transcripts", "usage"))
    share = shares(gene, tables.measured("transcripts").molecules.mean(axis=1) + 1e-20)
    weight, several = np.sqrt(share) * has_usage + 1e-12, np.bincount(gene, has_usage) > 0
    by_usage, _ = _any_isoform(usage.log_factor, weight, gene)
    by_one, which_one = _any_isoform(_alone(usage, take(totals.moderated, gene), share), weight, gene)

    states = np.c_[np.zeros(len(several)), totals.log_factor, by_usage, totals.log_factor + by_usage, by_one]
    probabilities = np.c_[totals.effect.probability, np.zeros((len(states), 3))]
    if several.any():
        weights = change_weights(states[several][evenly(int(several.sum()), PRIOR_GENES)], np.ones(4))
        probabilities[several] = softmax(states[several] + np.log(weights), axis=1)[:, 1:]
    total_only, usage_only, both, alone = probabilities[gene].T

    kind, sure = np.searchsorted(SHARE_CLASSES, share), np.where(probabilities > 0.5, probabilities, 0)[gene].T
    by_share = _taking_part(usage.log_factor, sure[1:].sum(axis=0) * has_usage, kind) * has_usage
    by_itself = _taking_part(transcripts.log_factor, sure[2] * has_own, kind)
    ways = [
        take(totals.effect, gene)._replace(probability=total_only * _presence(tables.support)),
        transcripts.effect._replace(probability=usage_only * by_share + both * by_itself),
        usage.effect._replace(probability=alone * which_one * has_usage),
    ]
    changed = mix(EffectPosterior(*np.stack(ways, axis=2)))
    # A row that may well be unchanged has the size that it shows by itself.
    ways.append(transcripts.effect._replace(probability=1 - changed.probability))
    sized = mix(EffectPosterior(*np.stack(ways, axis=2)))
    has_gene = tables.by_name["genes"].labels.index.notna()[gene]
    of_transcripts = np.where(has_gene, changed._replace(mean=sized.mean, variance=sized.variance), transcripts.effect)
    of_usage = (usage_only + both) * by_share + alone * (by_share + which_one * (1 - by_share))
    return (
        EffectPosterior(*of_transcripts),
        usage.effect._replace(probability=of_usage),
        probabilities[:, 1:].sum(axis=1),
    )


def shared_calls(tested: dict[str, Evidence], tables: Tables) -> dict[str, pd.DataFrame]:
    """The calls of each table's tested rows, from the evidence of those."""
    results = {tables.coarsest: calls(tested[tables.coarsest].effect)}
    if (gene := tables.gene) is None:
        return results
    evidence = {name: _of_all_rows(table.tested, tested.get(name)) for name, table in tables.by_name.items()}
    transcripts, usage, gene_usage = _combined(evidence, tables, gene)
    has_own, has_usage = (tables.by_name[name].tested for name in ("transcripts", "usage"))
    genes, which = np.unique(gene[has_usage], return_inverse=True)
    return results | {
        "transcripts": calls(take(transcripts, has_own)),
        "usage": calls(take(usage, has_usage)).assign(gene_qvalue=q_values(gene_usage[genes])[which]),
    }
