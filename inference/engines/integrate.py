"""Sums over a model's discrete sites and integrals over its continuous ones, for a model with few of either."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers

from inference.engines.curvature import hessian, positive
from inference.engines.model import (
    Model,
    Parameters,
    Site,
    discrete_states,
    energy,
    initial_parameters,
    latent_sites,
    sites_at,
)
from inference.engines.optimise import optimise, plain_newton
from models.arrays import Array
from models.distributions.marginal import Marginal

LINE_NODES, SPACE_NODES = 32, 512  # in one dimension, and in several
PROPOSAL_DEGREES, PROPOSAL_SCALE = 5, 1.15  # of the Student's t that places nodes in several


class Nodes(NamedTuple):
    """A quadrature rule. Arrays begin (node,), or (state, node) if each state of the discrete sites has its rule."""

    parameters: Parameters
    log_weight: Array


class Integral(NamedTuple):
    """The joint density of a model and its data, at every state and node."""

    states: dict[str, Array]  # (state,) the value of each discrete site
    log_mass: Array  # (state, node), which sums to the marginal likelihood
    statistics: Any  # (state, node, ...)

    @property
    def by_state(self) -> Array:
        """The log joint probability (state,) of each state and the data."""
        return jax.nn.logsumexp(self.log_mass, axis=1)

    def mean(self, values: Array) -> Array:
        """The posterior mean (state,) of values (state, node), given each state."""
        probability = jax.nn.softmax(self.log_mass, axis=1)
        return jnp.where(probability > 0, probability * values, 0).sum(axis=1)


@cache
def _standard_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (node, size) and their log weights, for a density like a unit normal's but with longer tails.

    On a line it is the trapezoid rule after a sinh map. Otherwise it is importance sampling at Sobol' points.
    """
    if size == 1:
        even, step = np.linspace(-3, 3, LINE_NODES, retstep=True)
        return 1.5 * np.sinh(even)[:, None], np.log(1.5 * np.cosh(even) * step)
    from scipy import stats

    proposal = stats.t(PROPOSAL_DEGREES, scale=PROPOSAL_SCALE)
    points = proposal.ppf(stats.qmc.Sobol(size, rng=0).random(SPACE_NODES))
    return points, -proposal.logpdf(points).sum(axis=1) - np.log(SPACE_NODES)


def _over_states(function: Callable[..., Any], model: Model, *arguments: Any, axis: int | None = 0) -> Any:
    """`function` of the model in each state, and of the `arguments`, which have an `axis` of states or none."""

    def in_state(state: dict[str, Array], *arguments: Any) -> Any:
        return function(handlers.substitute(model, state), *arguments)

    states = discrete_states(model)
    count = max(map(len, states.values()), default=1)
    return jax.vmap(in_state, (0, *[axis] * len(arguments)), axis_size=count)(states, *arguments)


def about_modes(model: Model) -> Nodes:
    """Nodes for any model: about the mode in each state, and spaced by the curvature there."""

    def about_mode(model: Model) -> Nodes:
        if not (start := initial_parameters(model, {})):
            return Nodes({}, jnp.zeros(1))
        objective = energy(model)
        mode = optimise(objective, start, plain_newton(objective), min_gain=1e-3, max_steps=50).parameters
        centre, unflatten = ravel_pytree(mode)
        root = positive(hessian(objective, mode, tuple(mode)), power=-0.5)
        points, log_weight = _standard_rule(len(centre))
        return Nodes(jax.vmap(unflatten)(centre + points @ root), log_weight + jnp.linalg.slogdet(root)[1])

    return _over_states(about_mode, model)


def integrate(model: Model, nodes: Nodes, statistic: Callable[[dict[str, Site]], Any] = lambda _: None) -> Integral:
    """The model's mass at the `nodes`, with a `statistic` of its trace at each."""

    def in_state(model: Model, nodes: Nodes) -> tuple[Array, Any]:
        objective = energy(model)

        def at(parameters: Parameters, log_weight: Array) -> tuple[Array, Any]:
            log_mass = log_weight - objective(parameters)
            return jnp.where(jnp.isnan(log_mass), -jnp.inf, log_mass), statistic(sites_at(model, parameters))

        return jax.vmap(at)(*nodes)

    axis = 0 if nodes.log_weight.ndim > 1 else None
    return Integral(discrete_states(model), *_over_states(in_state, model, nodes, axis=axis))


def draw(model: Model, nodes: Nodes, key: Array) -> dict[str, Array]:
    """One posterior draw of every latent site, and of the variables that closed forms integrate out."""
    integral, (choice_key, key) = integrate(model, nodes), jax.random.split(key)
    cumulative = jax.nn.softmax(integral.log_mass, axis=None).cumsum()
    chosen = (cumulative < jax.random.uniform(choice_key) * cumulative[-1]).sum()
    state, node = jnp.unravel_index(chosen, integral.log_mass.shape)
    at = (state, node) if nodes.log_weight.ndim > 1 else node
    in_state = handlers.substitute(model, {name: values[state] for name, values in integral.states.items()})
    sites = sites_at(in_state, {name: values[at] for name, values in nodes.parameters.items()})
    values = {name: sites[name]["value"] for name in latent_sites(model)}
    for number, site in enumerate(sites.values()):
        if isinstance(law := site.get("fn"), Marginal):
            values[law.latent] = law.posterior(site["value"]).sample(jax.random.fold_in(key, number))
    return values


def moments(sites: dict[str, Site], name: str) -> tuple[Array, Array] | None:
    """The mean and variance of a site in a trace, or of a variable that is integrated out of it; None if neither."""
    if name in sites:
        return sites[name]["value"], jnp.zeros(jnp.shape(sites[name]["value"]))
    for site in sites.values():
        if isinstance(law := site.get("fn"), Marginal) and law.latent == name:
            posterior = law.posterior(site["value"])
            return posterior.mean, posterior.variance
    return None
