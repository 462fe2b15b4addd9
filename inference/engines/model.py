"""A NumPyro model as the engines see it: its sites, and its energy."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import log_density, potential_energy

from models.arrays import Array

Model = Callable[..., None]  # a NumPyro model; the engines take it with its arguments bound
Parameters = dict[str, Array]  # by continuous latent site, in NumPyro's unconstrained coordinates
Energy = Callable[[Parameters], Array]  # minus the log density
Site = dict[str, Any]  # as in a NumPyro trace


def is_latent(site: Site) -> bool:
    """Whether a site is sampled, and neither observed nor fixed by a handler."""
    return site["type"] == "sample" and site["value"] is None


def constrained(model: Model, parameters: Parameters) -> Model:
    """The model with its sites at these parameters."""

    def value(site: Site) -> Array | None:
        if site["type"] != "sample" or site["name"] not in parameters:
            return None
        return biject_to(site["fn"].support)(parameters[site["name"]])

    return handlers.substitute(model, substitute_fn=value)


def sites_at(model: Model, parameters: Parameters) -> dict[str, Site]:
    """The model's trace at these parameters."""
    return handlers.trace(constrained(model, parameters)).get_trace()


def latent_sites(model: Model) -> dict[str, Any]:
    """The distribution of each latent site, in order, when the earlier ones have some feasible value."""
    found = {}

    def feasible(site: Site) -> Array | None:
        if not is_latent(site):
            return None
        law = found[site["name"]] = site["fn"]
        return law.support.feasible_like(jnp.zeros(law.shape(), int if law.support.is_discrete else float))

    handlers.substitute(model, substitute_fn=feasible)()
    return found


def initial_parameters(model: Model, values: Mapping[str, Array]) -> Parameters:
    """The parameters at which sites have these `values`, if their shapes agree. Those of the other sites are 0."""
    parameters = {}
    for name, law in latent_sites(model).items():
        if not law.support.is_discrete:
            transform = biject_to(law.support)
            origin = jnp.zeros(transform.inverse_shape(law.shape()))
            fits = name in values and jnp.shape(values[name]) == law.shape()
            parameters[name] = transform.inv(values[name]) if fits else origin
    return parameters


def discrete_states(model: Model) -> dict[str, Array]:
    """Every combination (state,) of the values of the discrete latent sites. Each must be one value of a few."""
    supports = {}
    for name, law in latent_sites(model).items():
        if law.support.is_discrete:
            if law.shape() or not law.has_enumerate_support:
                raise ValueError(f"the discrete site {name} cannot be summed over: it must be one value of a few")
            supports[name] = law.enumerate_support()
    grids = jnp.meshgrid(*supports.values(), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(supports, grids, strict=True)}


def energy(model: Model, jacobian: bool = True) -> Energy:
    """Minus the log density of the parameters, with any discrete sites summed over.

    Without the `jacobian` it is that of the sites' values, whose mode may lie on the edge of their support.
    """
    states = discrete_states(model)

    def of_state(parameters: Parameters, state: dict[str, Array]) -> Array:
        given = handlers.substitute(model, state)
        if jacobian:
            return potential_energy(given, (), {}, parameters)
        return -log_density(constrained(given, parameters), (), {}, {})[0]

    def summed(parameters: Parameters) -> Array:
        return -jax.nn.logsumexp(-jax.vmap(partial(of_state, parameters))(states))

    return jax.jit(summed if states else partial(of_state, state={}))
