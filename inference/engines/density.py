"""A NumPyro model as a function of one array, and that function's curvature."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve, solve_triangular
from numpyro.infer.util import potential_energy

from models.arrays import Array

Model = Callable[[Any], None]  # a NumPyro model that takes one locus's data
Parameters = dict[str, Array]  # by site, in NumPyro's unconstrained coordinates
# Minus the Hessian, roughly: its diagonal blocks (block, size, size), which split the flattened parameters
# evenly, and its value (size, size) for a move that is the same in every block.
Curvature = Callable[[Parameters, Any], tuple[Array, Array]]


def energy(model: Model, data: Any) -> Callable[[Parameters], Array]:
    """Minus the log density."""
    return jax.jit(lambda parameters: potential_energy(model, (data,), {}, parameters))


def exact_curvature(model: Model) -> Curvature:
    """The whole Hessian as one block, by automatic differentiation. It suits any small model, at its mode."""

    def curvature(parameters: Parameters, data: Any) -> tuple[Array, Array]:
        flat, unflatten = ravel_pytree(parameters)
        hessian = jax.hessian(lambda flat: energy(model, data)(unflatten(flat)))(flat)
        return hessian[None], hessian

    return curvature


class Metric(NamedTuple):
    """Cholesky factors of the blocks D, of their sum S and of the common curvature H. They stand for

        covariance = blockdiag(D^-1) + [H^-1 - S^-1 in every block of rows and columns]

    which is the Hessian's inverse when the blocks are alike and interact only through their sum.
    """

    blocks: Array
    total: Array
    common: Array


def make_metric(blocks: Array, common: Array) -> Metric:
    roots = jnp.linalg.cholesky(jnp.concatenate([blocks, blocks.sum(axis=0)[None], common[None]]))
    return Metric(roots[:-2], roots[-2], roots[-1])


def _stacked(metric: Metric) -> Array:
    return jnp.concatenate([metric.blocks, metric.total[None], metric.common[None]])


def solve(metric: Metric, gradient: Array) -> Array:
    """The covariance times a flat vector, once."""
    gradient = gradient.reshape(metric.blocks.shape[:2])
    total = gradient.sum(axis=0)
    solved = cho_solve((_stacked(metric), True), jnp.vstack([gradient, total, total])[..., None])[..., 0]
    return (solved[:-2] + solved[-1] - solved[-2]).ravel()


def dynamics(metric: Metric) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """Two linear maps of flat vectors, for repeated use: unit normals to momentum, and momentum to velocity."""
    roots, shape = _stacked(metric), metric.blocks.shape[:2]
    inverse_roots = solve_triangular(roots, jnp.broadcast_to(jnp.eye(shape[1]), roots.shape), lower=True)
    inverses = jnp.swapaxes(inverse_roots, 1, 2) @ inverse_roots
    own_inverses, coupling = inverses[:-2], inverses[-1] - inverses[-2]
    # Momenta drawn block by block have a sum of variance S. These share out the change to variance H.
    change = inverses[-2] @ (metric.common @ inverse_roots[-2] - jnp.eye(shape[1]))
    corrections = metric.blocks @ jnp.swapaxes(metric.blocks, 1, 2) @ change

    def momentum(noise: Array) -> Array:
        own = jnp.einsum("bij,bj->bi", metric.blocks, noise.reshape(shape))
        return (own + corrections @ own.sum(axis=0)).ravel()

    def velocity(momentum: Array) -> Array:
        momentum = momentum.reshape(shape)
        return (jnp.einsum("bij,bj->bi", own_inverses, momentum) + coupling @ momentum.sum(axis=0)).ravel()

    return momentum, velocity
