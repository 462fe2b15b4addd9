"""NSMAP's Lp prior."""

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from models.arrays import Array


class PowerPrior(Distribution):
    """Over phi (library, isoform), with the density exp(-sum_k penalty_k (sum_l phi_lk)^power), up to a constant.

    The sum is over the libraries that are `sequenced`. The others are padding, and have unit exponentials.
    """

    support = constraints.independent(constraints.positive, 2)
    pytree_data_fields = ("penalty", "power", "sequenced")

    def __init__(self, penalty: Array, power: Array, sequenced: Array) -> None:
        self.penalty, self.power, self.sequenced = penalty, power, sequenced
        super().__init__(event_shape=(len(sequenced), len(penalty)), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        return -(self.penalty * (self.sequenced @ value) ** self.power + (1 - self.sequenced) @ value).sum(axis=-1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """An isoform's total T has penalty T^power ~ Gamma(libraries / power), and is split uniformly."""
        total_key, split_key = jax.random.split(key)
        cost = jax.random.gamma(total_key, self.sequenced.sum() / self.power, (*sample_shape, len(self.penalty)))
        parts = jax.random.exponential(split_key, sample_shape + self.event_shape)
        scale = (cost / self.penalty) ** (1 / self.power) / (self.sequenced @ parts)
        return parts * jnp.where(self.sequenced[:, None] > 0, scale[..., None, :], 1)
