"""The hyperparameters of each model. One that is None is learned from the study.

A command's `priors=` states some of them. The model is then given all of them, filled in for its own locus or row.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.tree_util import register_dataclass
from numpyro.distributions import constraints

from models.arrays import Array

POSITIVE = constraints.positive, "a positive number"
NONNEGATIVE = constraints.nonnegative, "0 or more"
REAL = constraints.real, "a number"
PROBABILITY = constraints.open_interval(0, 1), "between 0 and 1"
# Normal laws of effects, in natural logs. Those about 0 suit a study in which most changes are small. Alone, they would
# credit rows near 0 with changes merely because others lie far from it, and so understate the FDR.
_SIGNED = tuple(sign * 0.15 * 2 ** (step / 2) for sign in (-1, 1) for step in range(1, 11))
EFFECT_SIZES = (*_SIGNED, *[0.0] * 6)
EFFECT_SDS = (*(0.15 * abs(size) for size in _SIGNED), *(0.15 * 2**step for step in range(6)))


def _hyperparameter(default: Any = None, kind: tuple[Any, str] = POSITIVE, length: Any = None) -> Any:
    """A stated value must be one number of this `kind`, or a list of them of this `length`, which `...` leaves free."""
    support, words = kind
    words += "" if length is None else ", or a list of them" if length is ... else f", or a list of {length}"
    return field(default=default, metadata={"support": support, "words": words, "length": length})


@register_dataclass
@dataclass(frozen=True)
class AbundancePriors:
    """Of `models.abundance.model`.

    Attributes:
        concentration: Of the Dirichlet prior on a gene's isoform shares. Below 1, it favours a few isoforms. It is
            learned for each isoform, from what predicts shares in the study.
        spread: The sd of log shares between libraries. It is learned for each gene, and may be wider for an outlying
            library. The model sees it by (library, gene), infinite where libraries are not pooled.
        unspliced_level: The typical log ratio of unspliced to spliced RNA. It is learned for each library.
        total_rate: The rate of the Gamma(1/2) prior on a gene's abundance, in bases.
        bias_variance: Of the Gamma bias over 100 bases. It is learned for each locus.
        isoform_bias_variance: Of each isoform's log bias. It is learned for each locus.
        strange: The probability that a window's coverage is far from its isoforms', as over a repeat or a small RNA.
    """

    concentration: Array = _hyperparameter()
    spread: Array = _hyperparameter()
    unspliced_level: Array = _hyperparameter(kind=REAL)
    total_rate: Array = _hyperparameter(1e-3)
    bias_variance: Array = _hyperparameter()
    isoform_bias_variance: Array = _hyperparameter(kind=NONNEGATIVE)
    strange: Array = _hyperparameter(0.01, (constraints.interval(0, 0.5), "from 0 to 0.5"))


@register_dataclass
@dataclass(frozen=True)
class SparsityPriors:
    """Of `models.sparsity.model`.

    Attributes:
        power: p of the Lp prior. At 1 it is Laplace's, and a smaller one keeps fewer isoforms.
        new_cost: Minus the log prior of a new isoform that has 100 fragments.
        known_cost: The same for an annotated isoform.
    """

    power: Array = _hyperparameter(0.5, (constraints.interval(1e-3, 1), "from 0.001 to 1"))
    new_cost: Array = _hyperparameter(5.0)
    known_cost: Array = _hyperparameter(1e-3)


@register_dataclass
@dataclass(frozen=True)
class ChangePriors:
    """Of `models.expression.model`. Those that are learned are learned for each table. Logs are natural.

    Attributes:
        degrees: Of freedom, with which rows' variances scatter about the typical one.
        variance: The typical variance of log expression between replicates, from the shallowest rows to the deepest.
        changed: The probability that a row changes.
        sizes: The log fold changes round which effects lie.
        size_sds: The sd of effects about each of the sizes.
        size_weights: How common each of the sizes is.
        confounding: What noise that rows share adds to the variance of an estimate, as a multiple of it.
        factors: The most latent factors to look for. By default it follows the degrees of freedom, up to 15.
    """

    degrees: Array = _hyperparameter()
    variance: Array = _hyperparameter(length=...)
    changed: Array = _hyperparameter(kind=PROBABILITY)
    sizes: Array = _hyperparameter(EFFECT_SIZES, REAL, length=...)
    size_sds: Array = _hyperparameter(EFFECT_SDS, length=...)
    size_weights: Array = _hyperparameter(length=...)
    confounding: Array = _hyperparameter(kind=NONNEGATIVE)
    factors: Array = _hyperparameter(kind=(constraints.integer_interval(0, 100), "a whole number up to 100"))

    def hidden_variance(self, variance: Array) -> Array:
        """What `confounding` adds to the `variance` of a row's libraries."""
        return self.confounding * (variance + self.variance[-1]) / 2

    def variance_at(self, level: Array) -> Array:
        """The typical variance at a rank by depth from 0 to 1. Its log is linear between evenly spaced knots."""
        knots = np.arange(len(self.variance))
        nearness = (1 - abs(level[..., None] * knots[-1] - knots)).clip(0)
        xp = nearness.__array_namespace__()
        return xp.exp((nearness * xp.log(self.variance)).sum(axis=-1))


@register_dataclass
@dataclass(frozen=True)
class LNNMVPriors:
    """Of `models.expression.lnnmv`.

    Attributes:
        pattern_weights: How common each pattern is, from all groups equal to all different.
        degrees: Of freedom, with which rows' variances scatter about the typical one.
        variance: The typical variance of log expression between replicates.
        mean: Of the blocks' mean log expression.
        mean_sd: Its sd.
    """

    pattern_weights: Array = _hyperparameter(length=...)
    degrees: Array = _hyperparameter()
    variance: Array = _hyperparameter()
    mean: Array = _hyperparameter(kind=REAL)
    mean_sd: Array = _hyperparameter()


@register_dataclass
@dataclass(frozen=True)
class GaGaPriors:
    """Of `models.expression.gaga`.

    Attributes:
        pattern_weights: How common each pattern is, from all groups equal to all different.
        shape: The mean of the rows' Gamma shapes.
        shape_concentration: How closely the shapes keep to it.
        mean: The harmonic mean of the blocks' means.
        mean_concentration: How closely those keep to it.
    """

    pattern_weights: Array = _hyperparameter(length=...)
    shape: Array = _hyperparameter()
    shape_concentration: Array = _hyperparameter()
    mean: Array = _hyperparameter()
    mean_concentration: Array = _hyperparameter()


@register_dataclass
@dataclass(frozen=True)
class MMDiffPriors:
    """Of `models.expression.mmdiff`. The defaults are the published ones.

    Attributes:
        changed: The probability that a row changes.
        rho_shape: Of the Gamma prior on the scale rho of a row's variances.
        rho_rate: Its rate.
        variance_shape: Of the inverse Gamma prior on each group's variance.
        effect_shape: Of the inverse Gamma prior on the effect's variance.
        effect_rate: Its rate.
        intercept_sd: Of the row's mean, about the table's median.
        covariate_sd: Of each other coefficient.
    """

    changed: Array = _hyperparameter(0.1, PROBABILITY)
    rho_shape: Array = _hyperparameter(1.2)
    rho_rate: Array = _hyperparameter(2.0)
    variance_shape: Array = _hyperparameter(2.0)
    effect_shape: Array = _hyperparameter(1.4)
    effect_rate: Array = _hyperparameter(2.0)
    intercept_sd: Array = _hyperparameter(5.0)
    covariate_sd: Array = _hyperparameter(2.0)


@register_dataclass
@dataclass(frozen=True)
class CensoredPriors:
    """Of `models.censored.model`. The defaults are wide enough to move no estimate that the counts determine.

    Attributes:
        log_abundance_sd: Of each isoform's log abundance, about its gene's level.
        effect_sd: Of each isoform's natural log fold change.
        coefficient_sd: Of the terms for GC and for the design's other columns.
    """

    log_abundance_sd: Array = _hyperparameter(5.0)
    effect_sd: Array = _hyperparameter(3.0)
    coefficient_sd: Array = _hyperparameter(10.0)


@register_dataclass
@dataclass(frozen=True)
class NegativeBinomialPriors(CensoredPriors):
    """Of `models.censored.negative_binomial`, which has those of `CensoredPriors` too.

    Attributes:
        log_dispersion: The prior mean of a gene's log dispersion.
        log_dispersion_sd: Its sd.
    """

    log_dispersion: Array = _hyperparameter(-3.0, REAL)
    log_dispersion_sd: Array = _hyperparameter(3.0)
