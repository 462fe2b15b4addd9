"""Normal regressions of one row, with their coefficients integrated out."""

import jax.numpy as jnp
import numpyro.distributions as dist

from models.arrays import Array, Contrast, Observations
from models.distributions.marginal import Marginal


class WeightedRegression(Marginal):
    """x_j ~ Normal(t_j effect, variance / weight_j), where the effect has a normal `prior`, whose sd may be 0.

    Columns that were regressed out of the row have taken their degrees of freedom, as in restricted likelihood.
    """

    latent = "effect"
    support = dist.constraints.real_vector
    pytree_data_fields = ("row", "prior", "noise")

    def __init__(self, row: Contrast, prior: dist.Normal, variance: Array) -> None:
        self.row, self.prior, self.noise = row, prior, variance
        super().__init__(event_shape=row.values.shape, validate_args=False)

    def given(self, latent: Array) -> dist.Distribution:
        real = self.row.weights > 0
        sd = jnp.sqrt(self.noise / jnp.where(real, self.row.weights, 1))
        return dist.Normal(self.row.treatment * latent, sd).mask(real)

    def posterior(self, value: Array) -> dist.Normal:
        estimate, information, _ = self.row._replace(values=value).least_squares()
        uncertainty = self.noise / information
        kept = self.prior.variance / (self.prior.variance + uncertainty)
        mean = self.prior.mean + kept * (estimate - self.prior.mean)
        return dist.Normal(mean, jnp.sqrt(kept * uncertainty), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        estimate, information, squares = self.row._replace(values=value).least_squares()
        total = self.noise / information + self.prior.variance
        of_residuals = self.row.degrees * jnp.log(2 * jnp.pi * self.noise) + squares / self.noise
        of_estimate = jnp.log(2 * jnp.pi * total) + (estimate - self.prior.mean) ** 2 / total
        of_weights = jnp.log(information) - jnp.log(jnp.where(self.row.weights > 0, self.row.weights, 1)).sum()
        return -(of_residuals + of_estimate + of_weights) / 2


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
