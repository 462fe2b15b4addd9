"""The censored model's maximum, its standard errors, and the likelihood ratio under each relabelling."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve

from inference.engines.batching import batched
from inference.engines.density import Parameters
from models.arrays import Array
from models.censored import Gene, by_count, counts_given, log_rates, priors

MAX_STEPS, LONGEST_STEP = 100, 2.0
SHAPES = np.geomspace(0.3, 3e4, 16)  # of the negative binomial, among which the likelihood is profiled


class Climbed(NamedTuple):
    parameters: Parameters
    log_density: Array  # with what one more step would gain
    converged: Array


class Errors(NamedTuple):
    """Matrices are over the log abundances, the effects and the coefficients, in that order."""

    log_likelihood: Array
    covariance: Array  # the inverse of the observed information
    scores: Array  # (subject, parameter)
    exon_scores: Array  # (2, exon, parameter): how each group's score answers to a shift in an exon's log rate
    residuals: Array  # (2, exon): the shift that would fit each group's counts best
    profile: Array  # the log likelihood at each of the `SHAPES`


ORDER = ("log_abundance", "effect", "coefficients")


def _flatten(parameters: Parameters) -> tuple[Array, Any]:
    flat, unflatten = ravel_pytree([parameters[name] for name in ORDER])
    return flat, lambda flat: dict(zip(ORDER, unflatten(flat), strict=True))


def _expand(gene: Gene, flat: Array, unflatten: Any) -> tuple[Array, Array, Array, Array]:
    """`by_count`, and the log rates' Jacobian (subject, exon, parameter)."""

    def log_rate(flat: Array) -> Array:
        return log_rates(gene, unflatten(flat))

    return *by_count(gene, log_rate(flat)), jax.jacfwd(log_rate)(flat)


def _prior_precision(gene: Gene) -> Array:
    return _flatten({name: 1 / prior.variance for name, prior in priors(gene).items()})[0]


def climb(gene: Gene, start: Parameters, tolerance: Array) -> Climbed:
    """Gauss-Newton steps, halved when they fail, until one would gain less than `tolerance`."""
    flat, unflatten = _flatten(start)
    precision = _prior_precision(gene)

    def step(carry: Any) -> Any:
        best, best_value, direction, gain, steps = carry
        trial = best + direction
        value, slope, bend, jacobian = _expand(gene, trial, unflatten)
        value = value.sum() - precision @ trial**2 / 2
        jacobian = jacobian.reshape(-1, len(trial))
        gradient = slope.ravel() @ jacobian - precision * trial
        # A rate that the counts would send to zero bends as much as it pulls.
        curvature = (jacobian.T * -bend.ravel()) @ jacobian + jnp.diag(
            precision + jnp.maximum(-gradient, 0) * is_abundance
        )
        newton = cho_solve((jnp.linalg.cholesky(curvature), True), gradient)
        better = trial, value, newton / jnp.maximum(jnp.abs(newton).max() / LONGEST_STEP, 1), gradient @ newton / 2
        worse = best, best_value, direction / 3, gain / 2
        return *jax.tree.map(lambda new, old: jnp.where(value >= best_value, new, old), better, worse), steps + 1

    is_abundance = jnp.arange(len(flat)) < len(start["log_abundance"])
    first = flat, -jnp.inf, jnp.zeros_like(flat), jnp.inf, 0
    best, value, _, gain, _ = jax.lax.while_loop(
        lambda carry: (carry[3] > tolerance) & (carry[4] < MAX_STEPS), step, first
    )
    return Climbed(unflatten(best), value + gain, gain <= tolerance)


def _relabelled(varied: dict[str, Array], start: Parameters, gene: Gene, tolerance: Array) -> Climbed:
    return climb(gene._replace(**varied), start, tolerance)


def _errors(parameters: Parameters, gene: Gene) -> Errors:
    flat, unflatten = _flatten(parameters)
    value, slope, bend, jacobian = _expand(gene, flat, unflatten)
    precision = _prior_precision(gene)
    outer = jnp.einsum("mjp,mj,mjq->pq", jacobian, -bend, jacobian) + jnp.diag(precision)
    observed = outer - jax.hessian(lambda flat: (slope * log_rates(gene, unflatten(flat))).sum())(flat)
    information = jnp.where(jnp.isfinite(jnp.linalg.cholesky(observed)).all(), observed, outer)
    sides = jnp.stack([1 - gene.group, gene.group])
    log_rate = log_rates(gene, parameters)

    def likelihood(shape: Array) -> Array:
        return counts_given(gene._replace(shape=shape), log_rate).log_prob(gene.counts).sum()

    return Errors(
        value.sum(),
        jnp.linalg.inv(information),
        jnp.einsum("mj,mjp->mp", slope, jacobian),
        jnp.einsum("gm,mj,mjp->gjp", sides, -bend, jacobian),
        sides @ slope / (sides @ -bend + 1e-9),
        jnp.zeros(0) if gene.shape is None else jax.lax.map(likelihood, jnp.asarray(SHAPES)),
    )


fit_relabelled = batched(_relabelled, double=True)  # over what is `varied`, and the starts
find_errors = batched(_errors, double=True)
