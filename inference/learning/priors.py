"""The abundance model's hyperparameters, by empirical Bayes: first the study's, from a pilot, and then each locus's."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from inference.engines.padding import pad_libraries
from inference.learning.bias_dispersion import VARIANCES, learn_variance_weights
from inference.learning.mixture import learn_weights, posterior_mean
from inference.learning.presence import EVEN, Presence, Shares, concentrations, learn_presence
from inference.learning.spread import SPREADS, Scores, learn_spread
from models.arrays import Array, Locus
from models.priors import AbundancePriors

DEEP = 100  # fragments of a gene in one library, for its shares to be taken as measured
DEFAULT_UNSPLICED, DEFAULT_VARIANCE = np.log(0.02), 0.03
MAX_BIAS_VARIANCE = 0.05  # a freer bias would discard the coverage that tells nested isoforms apart
TELLING_BASES = 250  # the fragments that tell an isoform from its siblings have each of their two ends within these
# Unpooled libraries each have a prior that evens their shares out, and together these would bend a shared bias.
# So beyond this many, the bias's variance falls in proportion.
UNPOOLED_LIBRARIES = 6


class StudyPriors(NamedTuple):
    """What all loci share."""

    stated: AbundancePriors  # by the user; NaN where nothing was
    presence: Presence
    unspliced_level: Array  # (library,) padded
    typical_variance: Array  # of the Gamma bias over 100 bases
    variance_weights: Array  # over `VARIANCES`
    spread_weights: Array  # over `SPREADS`


class PriorEvidence(NamedTuple):
    """What a chunk of loci says of the priors. Genes' values are NaN in libraries where they are shallow."""

    shares: Shares
    unspliced_level: np.ndarray  # (gene, library)
    variance_evidence: np.ndarray  # (locus, variance)
    spread_evidence: np.ndarray  # (gene with several isoforms, spread)


def _study_priors(stated: AbundancePriors, *learned: Any) -> StudyPriors:
    """One compiled program serves whatever is stated, since what is not is NaN."""
    stated = AbundancePriors(**{name: np.nan if value is None else value for name, value in vars(stated).items()})
    return jax.tree.map(np.float32, StudyPriors(stated, *learned))


def default_priors(stated: AbundancePriors, libraries: int) -> StudyPriors:
    """Before anything is learned."""
    weights = learn_variance_weights(np.zeros((0, len(VARIANCES)))), np.full(len(SPREADS), 1 / len(SPREADS))
    level = pad_libraries(np.full(libraries, DEFAULT_UNSPLICED), DEFAULT_UNSPLICED)
    return _study_priors(stated, EVEN, level, DEFAULT_VARIANCE, *weights)


def prior_evidence(
    locus: Locus,
    predictors: np.ndarray,
    abundance: np.ndarray,
    variance: np.ndarray,
    covariance: np.ndarray,
    assigned: np.ndarray,
    of_variance: np.ndarray,
    of_spread: np.ndarray,
) -> PriorEvidence:
    """From a chunk's unpooled fit, in arrays (locus, library, isoform), and its log evidence.

    `variance` is of log abundance, and `covariance` of that with the gene's total. Uncertain shares are estimated
    as more even than they are, so their variances count towards their squares.
    """
    is_gene, isoforms = locus.spliced.any(axis=2), locus.spliced.sum(axis=2)

    def by_gene(values: np.ndarray, members: np.ndarray) -> np.ndarray:
        return (members @ values.swapaxes(1, 2))[is_gene]

    total = np.where(by_gene(assigned, locus.spliced) >= DEEP, by_gene(abundance, locus.spliced), np.nan)
    unspliced = by_gene(abundance, locus.unspliced)

    def summed(values: np.ndarray, power: int) -> np.ndarray:
        return by_gene(abundance**power * values, locus.spliced) / total**power

    squares = summed(np.ones(1), 2)
    scatter = summed(variance, 2) + (squares * summed(covariance, 1) - 2 * summed(covariance, 2)) / total
    measured = (isoforms[is_gene] > 1) & ~np.isnan(total).all(axis=1)
    gene, isoform = np.nonzero(locus.spliced[is_gene][measured])
    member = np.nonzero(is_gene)[0][measured][gene]
    share = np.nanmean(abundance[member, :, isoform] / total[measured][gene], axis=1)
    dominance = np.nanmean(np.minimum(squares + scatter, 1)[measured], axis=1)
    return PriorEvidence(
        shares=Shares(isoforms[is_gene][measured], dominance, share, predictors[member, isoform]),
        unspliced_level=np.log(np.where(unspliced > 0, unspliced, np.nan) / total),
        variance_evidence=of_variance,
        spread_evidence=of_spread[isoforms > 1],
    )


def learn_priors(stated: AbundancePriors, parts: list[PriorEvidence]) -> StudyPriors:
    """From the evidence of all the pilot's chunks."""
    found = jax.tree.map(lambda *values: np.concatenate(values), *parts)
    levels = np.pad(found.unspliced_level, [(1, 0), (0, 0)], constant_values=DEFAULT_UNSPLICED)
    variance_weights = learn_variance_weights(found.variance_evidence)
    return _study_priors(
        stated,
        learn_presence(found.shares),
        np.nanmedian(levels, axis=0),
        variance_weights @ VARIANCES.clip(max=MAX_BIAS_VARIANCE),
        variance_weights,
        learn_weights(found.spread_evidence),
    )


def _unpooled_variance(variance: Array, locus: Locus) -> Array:
    sharing = locus.sequenced.sum(axis=-1) if locus.window_counts.shape[-2] == 1 else np.float32(1)
    return variance / (sharing / UNPOOLED_LIBRARIES).clip(1)


def typical_priors(study: StudyPriors) -> AbundancePriors:
    """Of a locus of which nothing is known yet, with its libraries unpooled."""
    learned = {"concentration": np.nan, "unspliced_level": study.unspliced_level}
    learned |= {"bias_variance": study.typical_variance, "total_rate": np.nan, "strange": np.nan}
    stated = vars(study.stated)
    values = {name: np.where(np.isnan(stated[name]), value, stated[name]) for name, value in learned.items()}
    return AbundancePriors(**values, spread=np.inf, isoform_bias_variance=0.0)


def unpooled_priors(study: StudyPriors, loci: Locus, predictors: np.ndarray) -> AbundancePriors:
    """Of each locus of a chunk, for its first fit."""
    typical, (length, libraries), genes = typical_priors(study), loci.sequenced.shape, loci.spliced.shape[1]
    shapes = {"spread": (length, libraries, genes), "unspliced_level": (length, libraries)}
    shapes["concentration"] = predictors.shape[:2]
    values = vars(replace(typical, bias_variance=_unpooled_variance(typical.bias_variance, loci)))
    if np.isnan(typical.concentration):
        values["concentration"] = concentrations(study.presence, predictors, loci.spliced)
    return AbundancePriors(**{name: np.full(shapes.get(name, length), values[name], np.float32) for name in values})


def locus_priors(
    study: StudyPriors, locus: Locus, unpooled: AbundancePriors, variance_evidence: Array, scores: Scores, pool: Array
) -> AbundancePriors:
    """Of one locus, for its final fit: the posterior means of its variances, from the evidence of its first."""

    def unless_stated(name: str, learned: Array) -> Array:
        return jnp.where(jnp.isnan(stated := getattr(study.stated, name)), learned, stated)

    weights = study.variance_weights
    variance = unless_stated(
        "bias_variance", posterior_mean(variance_evidence, weights, VARIANCES.clip(max=MAX_BIAS_VARIANCE))
    )
    telling = posterior_mean(variance_evidence, weights, VARIANCES) * 2 * 100 / TELLING_BASES
    spread = unless_stated("spread", learn_spread(scores, study.spread_weights, locus.sequenced.sum()))
    return replace(
        unpooled,
        spread=jnp.where(pool & (locus.spliced.sum(axis=1) > 1), spread, jnp.inf),
        bias_variance=jnp.where(pool, variance, _unpooled_variance(variance, locus)),
        isoform_bias_variance=unless_stated("isoform_bias_variance", telling),
    )
