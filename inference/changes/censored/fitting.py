"""A censored model joined to the engines: its mode, and its derivatives there. Genes are stacked, and of one shape."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import compute_log_probs

from data.errors import InputError
from inference.engines.batching import batched, chunk_size, map_chunks
from inference.engines.curvature import covariance
from inference.engines.model import Model, Parameters, constrained, energy, initial_parameters, sites_at
from inference.engines.optimise import Mode, optimise, plain_newton
from inference.running.methods import Method
from models.arrays import Array, Gene

SITES = ("log_abundance", "effect", "coefficients")
MAX_STEPS = 100
MAX_FITS = 16  # in a chunk
CELLS_PER_COUNT = 64  # that a count's tail takes up


class Derivatives(NamedTuple):
    """At a mode. The axis `parameter` runs over the values of the `SITES`, in that order."""

    estimate: Array  # (parameter,)
    log_likelihood: Array
    covariance: Array  # (parameter, parameter) the inverse of the observed information
    scores: Array  # (subject, parameter)
    influence: Array  # (subject, parameter) how far each subject's score moves the estimate
    exon_response: Array  # (exon, parameter) how far the estimate moves with an error in an exon's log rate
    exon_information: Array  # (2, exon) in each group, on such an error
    exon_residuals: Array  # (2, exon) the error that would fit each group's counts best


def _origin(gene: Gene, priors: Any, model: Model) -> Parameters:
    start = initial_parameters(partial(model, gene, priors), {})
    if missing := [name for name in SITES if name not in sites_at(partial(model, gene, priors), start)]:
        raise InputError(f"`model` must have a site called {missing[0]}")
    return start


def _fit(gene: Gene, start: Parameters, held: Parameters, min_gain: Array, priors: Any, model: Model) -> Mode:
    joint = energy(partial(model, gene, priors))

    def objective(parameters: Parameters) -> Array:
        return joint(parameters | held)

    return optimise(objective, start, plain_newton(objective), tolerance=0.0, min_gain=min_gain, max_steps=MAX_STEPS)


def _derivatives(gene: Gene, mode: Parameters, priors: Any, model: Model) -> Derivatives:
    flat, unflatten = ravel_pytree(mode)

    def log_probs(flat: Array, shift: Array) -> tuple[Array, Array]:
        """The log joint and each count's log likelihood, with a `shift` (subject, exon) in the log rates."""
        shifted = partial(model, gene._replace(offset=gene.offset + shift), priors)
        by_site = compute_log_probs(constrained(shifted, unflatten(flat)), (), {}, {}, sum_log_prob=False)[0]
        return -energy(shifted)(unflatten(flat)), by_site["counts"]

    def estimate(flat: Array) -> Array:
        sites = sites_at(partial(model, gene, priors), unflatten(flat))
        return jnp.concatenate([sites[name]["value"] for name in SITES])

    unshifted = jnp.zeros(gene.counts.shape)
    ((_, slope), pointwise), linear = jax.linearize(jax.grad(log_probs, (0, 1), has_aux=True), flat, unshifted)
    (hessian, mixed), scores = jax.vmap(linear, (0, None), -1)(jnp.eye(len(flat)), unshifted)
    (_, second), _ = linear(jnp.zeros_like(flat), jnp.ones_like(unshifted))

    jacobian = jax.jacfwd(estimate)(flat)
    response = covariance(-hessian) @ jacobian.T
    sides = jnp.stack([1 - gene.group, gene.group])
    return Derivatives(
        estimate=estimate(flat),
        log_likelihood=pointwise.sum(),
        covariance=jacobian @ response,
        scores=scores.sum(axis=1) @ jnp.linalg.pinv(jacobian),
        influence=scores.sum(axis=1) @ response,
        exon_response=mixed.sum(axis=0) @ response,
        exon_information=sides @ -second,
        exon_residuals=sides @ slope / (sides @ -second + 1e-9),
    )


def _map(function: Any, method: Method, genes: Gene, *others: Any) -> Any:
    length = chunk_size(CELLS_PER_COUNT * genes.counts[0].size, MAX_FITS)
    program = batched(function, double=True, static=("model",))
    return map_chunks(program, length, genes, *others, priors=method.priors, model=method.model)


def fit_genes(
    method: Method, genes: Gene, start: Parameters | None = None, min_gain: Array = 1e-4, hold: bool = False
) -> Mode:
    """Each gene's mode, to within `min_gain` (gene,) of its log density. It may `hold` all but the `SITES`."""
    start = start or _map(_origin, method, genes)
    held = {name: values for name, values in start.items() if hold and name not in SITES}
    free = {name: values for name, values in start.items() if name not in held}
    return _map(_fit, method, genes, free, held, np.broadcast_to(np.float64(min_gain), len(genes.counts)))


def differentiate(method: Method, genes: Gene, modes: Mode) -> Derivatives:
    """The model's own derivatives at each gene's mode."""
    return _map(_derivatives, method, genes, modes.parameters)
