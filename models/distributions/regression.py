"""Normal regressions of one row, with their coefficients integrated out."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from models.arrays import Array, Observations
from models.distributions.marginal import Marginal


class Residuals(dist.Distribution):
    """r, where r^2 ~ variance * chi^2(degrees), as a density in that many dimensions. Degrees may be fractional."""

    support = dist.constraints.real
    pytree_data_fields = ("noise", "degrees")

    def __init__(self, variance: Array, degrees: Array) -> None:
        self.noise, self.degrees = variance, degrees
        super().__init__(jnp.shape(degrees), validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        size_key, sign_key = jax.random.split(key)
        squares = dist.Chi2(self.degrees + 1e-9, validate_args=False).sample(size_key, sample_shape)
        return jax.random.rademacher(sign_key, squares.shape) * jnp.sqrt(self.noise * squares)

    def log_prob(self, value: Array) -> Array:
        return -(self.degrees * jnp.log(2 * jnp.pi * self.noise) + value**2 / self.noise) / 2


class Estimate(Marginal):
    """x ~ Normal(effect, variance), where the effect has a normal `prior`, whose sd may be 0."""

    latent = "effect"
    support = dist.constraints.real
    pytree_data_fields = ("prior", "noise")

    def __init__(self, prior: dist.Normal, variance: Array) -> None:
        self.prior, self.noise = prior, variance
        super().__init__(validate_args=False)

    def given(self, latent: Array) -> dist.Distribution:
        return dist.Normal(latent, jnp.sqrt(self.noise))

    def posterior(self, value: Array) -> dist.Normal:
        kept = self.prior.variance / (self.prior.variance + self.noise)
        mean = self.prior.mean + kept * (value - self.prior.mean)
        return dist.Normal(mean, jnp.sqrt(kept * self.noise), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        total = self.noise + self.prior.variance
        return -(jnp.log(2 * jnp.pi * total) + (value - self.prior.mean) ** 2 / total) / 2


class BayesianRegression(Marginal):
    """x ~ Normal(design @ coefficients, noise), where coefficients ~ Normal(0, sds^2). An sd may be 0."""

    latent = "coefficients"
    support = dist.constraints.real_vector
    pytree_data_fields = ("row", "sds", "noise")

    def __init__(self, row: Observations, sds: Array, noise: Array) -> None:
        self.row, self.sds, self.noise = row, sds, noise
        super().__init__(event_shape=row.values.shape, validate_args=False)

    @property
    def prior(self) -> dist.Distribution:
        return dist.Normal(0, self.sds, validate_args=False)

    def given(self, latent: Array) -> dist.Distribution:
        return dist.Normal(self.row.design @ latent, jnp.sqrt(self.noise)).mask(self.row.sequenced > 0)

    def _eliminate(self, value: Array) -> tuple[Array, Array]:
        """Gaussian elimination of the normal equations, for coefficients in units of their sds.

        It returns the pivots, of which the last is the sum of squares, and the row operations. On matrices this
        small, it is many times faster under `vmap` than LAPACK is.
        """
        columns = jnp.column_stack([self.row.design * self.sds, value])
        size = columns.shape[1]
        weighted = columns * (self.row.sequenced / self.noise)[:, None]
        matrix = (weighted[:, :, None] * columns[:, None]).sum(axis=0) + jnp.diag(jnp.arange(size) < size - 1)
        operations = jnp.eye(size)
        for at in range(size - 1):
            multiples = (jnp.arange(size) > at) * matrix[:, at] / matrix[at, at]
            matrix -= jnp.outer(multiples, matrix[at])
            operations -= jnp.outer(multiples, operations[at])
        return jnp.diagonal(matrix), operations

    def posterior(self, value: Array) -> dist.Distribution:
        pivots, operations = self._eliminate(value)
        root = self.sds[:, None] * operations[:-1, :-1].T / jnp.sqrt(pivots[:-1])
        return dist.LowRankMultivariateNormal(-self.sds * operations[-1, :-1], root, 0 * self.sds, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        pivots, _ = self._eliminate(value)
        of_noise = (self.row.sequenced * jnp.log(2 * jnp.pi * self.noise)).sum()
        return -(of_noise + jnp.log(pivots[:-1]).sum() + pivots[-1]) / 2
