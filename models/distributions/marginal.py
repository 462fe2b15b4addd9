"""Distributions with a latent variable integrated out in closed form, and the way back to their hierarchies."""

from collections.abc import Callable
from typing import Any

import jax
import numpyro
from numpyro.distributions import Distribution

from models.arrays import Array


class Marginal(Distribution):
    """The law of x, where latent ~ `prior` and x ~ `given(latent)`. A subclass has `log_prob` in closed form."""

    latent: str  # the name of its site in the `explicit` hierarchy
    prior: Any

    def given(self, latent: Array) -> Distribution:
        """The law of x, were the latent variable known."""
        raise NotImplementedError

    def posterior(self, value: Array) -> Distribution:
        """The law of the latent variable, once x is seen."""
        raise NotImplementedError

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            return jax.vmap(lambda key: self.sample(key, sample_shape[1:]))(jax.random.split(key, sample_shape[0]))
        latent_key, value_key = jax.random.split(key)
        return self.given(self.prior.sample(latent_key)).sample(value_key)


def explicit(model: Callable[..., None]) -> Callable[..., None]:
    """The same model, with a site for each latent variable that an observed `Marginal` integrates out."""

    def expand(_: str, marginal: Marginal, __: Array) -> tuple[Distribution, None]:
        return marginal.given(numpyro.sample(marginal.latent, marginal.prior)), None

    def choose(site: dict[str, Any]) -> Any:
        return expand if site["is_observed"] and isinstance(site["fn"], Marginal) else None

    return numpyro.handlers.reparam(model, config=choose)
