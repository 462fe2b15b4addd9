"""The abundances of one locus's isoforms in every library of a study, after PGseq."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.arrays import Locus
from models.distributions.fragments import locus_counts
from models.distributions.shares import IsoformPrior
from models.priors import AbundancePriors

MAX_LOG_SHAPE = 14.0  # of PGseq's bias: pieces with no overdispersion would send the shape to infinity


def model(locus: Locus, priors: AbundancePriors) -> None:
    """Fragments are a Poisson process, times a Gamma bias for each window.

        log alpha ~ IsoformPrior                  (library, isoform), in fragments per base
        beta_w ~ Gamma(a_w, a_w),   1 / a_w = 100 bias_variance / bases_w + window_variance_w,  plus 1 if w is strange
        y_lc ~ Poisson(beta_w(c) sum_k W_lck (alpha_lk + dna_lk))
        log true alpha = log alpha - e,   e_k ~ Normal(0, isoform_bias_variance + isoform_variance_k)

    W holds each library's bias and where its molecules end. The locus's variances say how uncertain it is.
    e is the bias at the one junction or short exon that tells an isoform from its siblings. It looks just like
    abundance and is the same in every library, so no reads can tell of it.

    A variant needs the sites `log_abundance` and `counts`. Estimates are of `true_log_abundance`, if it has that.
    """
    prior = IsoformPrior(locus, priors.concentration, priors.spread, priors.unspliced_level, priors.total_rate)
    log_abundance = numpyro.sample("log_abundance", prior)

    bias_shape = 1 / (100 * priors.bias_variance / locus.window_bases + locus.window_variance)
    counts = locus_counts(locus, jnp.exp(log_abundance), bias_shape, priors.strange)
    numpyro.sample("counts", counts, obs=locus.class_counts)

    isoform_bias = numpyro.sample("isoform_bias", dist.Normal(0, 1).expand(locus.shape[1:]))
    isoform_sd = (priors.isoform_bias_variance + locus.isoform_variance) ** 0.5
    numpyro.deterministic("true_log_abundance", log_abundance - isoform_sd * isoform_bias)


def pgseq(locus: Locus) -> None:
    """PGseq as published: exon pieces are both classes and windows, with one shape, and there are no priors.

        beta_i ~ Gamma(a, a),    y_ir ~ Poisson(beta_i w_r l_i sum_k M_ik m_rk)

    Its sites are the square roots of m and of 1 / a, in which a maximum at 0 is an ordinary smooth one.
    """
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    abundance = numpyro.deterministic("abundance", numpyro.sample("root_abundance", flat.expand(locus.shape)) ** 2)
    variance = numpyro.sample("root_variance", flat) ** 2 + jnp.exp(-MAX_LOG_SHAPE)
    bias_shape = numpyro.deterministic("bias_shape", 1 / variance)
    numpyro.sample("counts", locus_counts(locus, abundance, bias_shape), obs=locus.class_counts)
