"""The abundance model: isoforms of one locus in every library of a study.

    log L = sum y log(W alpha) + sum_w [lgamma(a + Y) - lgamma(a) + a log a - (a + Y) log(a + sum_l E alpha)]

with alpha = exp(log_abundance) in fragments per base, under the prior of `models.distributions.shares`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro

from models.arrays import Array
from models.distributions.fragments import TINY, ClassCounts, WindowCounts
from models.distributions.shares import IsoformPrior

SITE = "log_abundance"


class Locus(NamedTuple):
    """Zeros pad every axis. Libraries of one bias group share a bias: there is one group, or one each."""

    class_counts: Array  # y (library, class)
    weights: Array  # W (library, class, isoform)
    window_counts: Array  # Y (bias group, window)
    exposure: Array  # E (library, window, isoform), in bases
    bias_shape: Array  # a (window,)
    spliced: Array  # (gene, isoform), as in `IsoformPrior`; so are the next five
    unspliced: Array
    precision: Array
    concentration: Array
    unspliced_level: Array
    total_rate: Array | float = 0.0
    window: Array | None = None  # (class,) the window of each class, if they nest; only simulation needs it


def prior(locus: Locus) -> IsoformPrior:
    return IsoformPrior(*(getattr(locus, name) for name in IsoformPrior.pytree_data_fields))


def by_bias_group(values: Array, locus: Locus) -> Array:
    """Sum an array (library, ...) over the libraries of each bias group."""
    return values.reshape(len(locus.window_counts), -1, *values.shape[1:]).sum(axis=1)


def rates(locus: Locus, abundance: Array) -> tuple[Array, Array]:
    """W alpha (library, class) and Z (bias group, window)."""
    by_window = jnp.einsum("lwk,lk->lw", locus.exposure, abundance)
    return jnp.einsum("lck,lk->lc", locus.weights, abundance), by_bias_group(by_window, locus)


def observe(locus: Locus, abundance: Array, simulate: bool = False) -> None:
    """The likelihood of `abundance` (library, isoform); or, to `simulate`, new counts in place of the locus's."""
    rate, mean_count = rates(locus, abundance)
    windows, classes = (None, None) if simulate else (locus.window_counts, locus.class_counts)
    totals = numpyro.sample("window_counts", WindowCounts(mean_count, locus.bias_shape), obs=windows)
    numpyro.sample("class_counts", ClassCounts(rate, mean_count, totals, locus.window), obs=classes)


def model(locus: Locus, simulate: bool = False) -> None:
    observe(locus, jnp.exp(numpyro.sample(SITE, prior(locus))), simulate)


class Allocation(NamedTuple):
    """Where a locus's fragments go, given the abundances."""

    responsibility: Array  # (library, class, isoform) the chance that a fragment came from each isoform
    assigned: Array  # (library, isoform) fragments
    mean_count: Array  # Z (bias group, window)
    bias: Array  # (bias group, window) its posterior mean, (a + Y) / (a + Z)
    biased_length: Array  # (library, isoform) bases: E summed over windows, each times its bias


def allocate(locus: Locus, abundance: Array) -> Allocation:
    rate, mean_count = rates(locus, abundance)
    responsibility = locus.weights * abundance[:, None, :] / (rate[..., None] + TINY)
    bias = (locus.bias_shape + locus.window_counts) / (locus.bias_shape + mean_count)
    each = jnp.broadcast_to(bias, locus.exposure.shape[:2])
    assigned = jnp.einsum("lc,lck->lk", locus.class_counts, responsibility)
    return Allocation(responsibility, assigned, mean_count, bias, jnp.einsum("lw,lwk->lk", each, locus.exposure))
