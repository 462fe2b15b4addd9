"""Coordinates in which the fast sampler moves freely. They change no posterior.

In logs, a minor isoform's posterior ends at a wall, and isoforms that trade fragments lie on a curved ridge. In
abundances the ridge is straight, but the prior is infinite at 0. So an abundance is softplus(z) times a knee:
logarithmic in z where it is too small for the reads to notice, and linear above.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from inference.abundance.allocation import gene_shares
from inference.engines.curvature import Blocks, covariance
from models.arrays import Array, Locus

# The knee lies at this many times 1 / rate, for the Gamma law with an abundance's mode and curvature in logs.
KNEE = 0.5
MAX_KNEE = 0.25  # of the gene's abundance
MAX_RATIO = 20.0  # of an abundance at the mode to its knee
FAR_BELOW = -15.0  # z, under which log softplus(z) is z


class Coordinates(NamedTuple):
    """Arrays are (library, isoform). A position equals the log abundances at the `mode`, and has their slope there."""

    mode: Array
    ratio: Array  # of the abundance at the mode to the knee
    pooled: Array  # 1 where only the libraries' mean is bent, since they scatter about it in logs
    is_real: Array

    def log_abundance(self, position: Array) -> tuple[Array, Array]:
        """At a `position`; and the log determinant of the Jacobian, less a constant."""
        part = self.pooled / jnp.maximum(self.pooled.sum(axis=0), 1)
        move = jnp.where(self.pooled, (part * (position - self.mode)).sum(axis=0), position - self.mode)
        z = jnp.log(jnp.expm1(self.ratio)) - move * self.ratio / jnp.expm1(-self.ratio)
        near = jnp.maximum(z, FAR_BELOW)
        softplus = jax.nn.softplus(near)
        bend = jnp.log(softplus / self.ratio) + z - near - move
        log_slope = near - softplus - jnp.log(softplus)
        return position + self.is_real * bend, (jnp.where(self.pooled, part, self.is_real) * log_slope).sum()


def coordinates(mode: Array, curvature: Blocks, locus: Locus, spread: Array) -> Coordinates:
    """From the log abundances at the `mode`, and the `curvature` there."""
    pooled = locus.is_real * (jnp.outer(locus.sequenced, locus.spliced.any(axis=1)) / spread**2 @ locus.spliced > 0)
    hessians = jnp.concatenate([curvature.blocks, curvature.common[None]])
    variance = jnp.diagonal(covariance(hessians), axis1=1, axis2=2)
    ratio = 1 / (KNEE * jnp.where(pooled, variance[-1], variance[:-1]))
    shares = gene_shares(locus, jnp.exp(mode)).sum(axis=1)
    shares = jnp.where(pooled, (pooled * shares).sum(axis=0) / jnp.maximum(pooled.sum(axis=0), 1), shares)
    return Coordinates(mode, ratio.clip(shares / MAX_KNEE, MAX_RATIO), pooled, locus.is_real)
