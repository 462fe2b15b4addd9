"""NSMAP: the abundance likelihood over candidate isoforms, under an Lp prior that keeps few of them.

    log p = log L - sum_k penalty_k (sum_l phi_lk)^p

phi (library, isoform) is in fragments. The sum over libraries is inside the power, so the study has one set of
isoforms. Events are both classes and windows, and their Gamma bias is shared by the libraries.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.arrays import Array
from models.distributions.fragments import ClassCounts, WindowCounts

SITE = "fragments"
LOOSE = 1e-4  # the penalty on an isoform that is not in question


class Candidates(NamedTuple):
    """Zeros pad every axis."""

    counts: Array  # (library, event)
    exposure: Array  # (event, isoform) for each fragment of the isoform
    noise: Array  # (library, event) the counts that no isoform need explain
    bias_shape: Array  # (event,)
    penalty: Array  # (isoform,)
    power: Array


class PowerPrior(dist.Distribution):
    """Over phi (library, isoform), up to a constant. Each isoform's total T has the density exp(-penalty T^p)."""

    support = dist.constraints.independent(dist.constraints.positive, 2)
    pytree_data_fields = ("penalty", "power")

    def __init__(self, penalty: Array, power: Array, libraries: int) -> None:
        self.penalty, self.power = penalty, power
        super().__init__(event_shape=(libraries, len(penalty)), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        return -(self.penalty * value.sum(axis=0) ** self.power).sum()


def rates(locus: Candidates, fragments: Array) -> Array:
    return fragments @ locus.exposure.T + locus.noise


def model(locus: Candidates) -> None:
    rate = rates(locus, numpyro.sample(SITE, PowerPrior(locus.penalty, locus.power, len(locus.counts))))
    mean_count = rate.sum(axis=0)[None]
    totals = locus.counts.sum(axis=0)[None]
    numpyro.sample("event_counts", WindowCounts(mean_count, locus.bias_shape), obs=totals)
    numpyro.sample("library_counts", ClassCounts(rate, mean_count, totals, jnp.arange(rate.shape[1])), obs=locus.counts)


def resistance(locus: Candidates, fragments: Array) -> Array:
    """The part of the log density's gradient (isoform,) that pulls abundances down. EM divides by it."""
    bias = (locus.bias_shape + locus.counts.sum(axis=0)) / (locus.bias_shape + rates(locus, fragments).sum(axis=0))
    return bias @ locus.exposure + locus.penalty * locus.power * fragments.sum(axis=0) ** (locus.power - 1)
