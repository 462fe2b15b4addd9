"""Second derivatives of an energy, and the forms in which they set Newton's steps and the samplers' masses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve, solve_triangular

from inference.engines.model import Energy, Parameters
from models.arrays import Array

MIN_CURVATURE = 1e-3  # in any direction, where a Hessian is made positive

Linear = Callable[[Array], Array]  # a linear map of a flat vector


def diagonal(values: Array) -> Array:
    """Matrices (..., size, size) with these diagonals."""
    return values[..., None] * jnp.eye(values.shape[-1], dtype=values.dtype)


def inverse_root(roots: Array) -> Array:
    """The inverses of lower triangular matrices (..., size, size)."""
    return solve_triangular(roots, diagonal(jnp.ones(roots.shape[:-1], roots.dtype)), lower=True)


def positive(hessian: Array, power: float = 1) -> Array:
    """With each eigenvalue's size, so that Newton's step descends from a saddle too; and to a `power`."""
    values, vectors = jnp.linalg.eigh(hessian)
    return vectors * jnp.maximum(jnp.abs(values), MIN_CURVATURE)[..., None, :] ** power @ vectors.mT


def covariance(hessian: Array) -> Array:
    """Laplace's approximation: the inverse of an energy's Hessian (..., size, size) at its mode.

    Where a fit has stopped short, so that the Hessian is not positive definite, only its diagonal is used.
    """
    inverse = inverse_root(jnp.linalg.cholesky(hessian))
    alone = diagonal(1 / jnp.abs(jnp.diagonal(hessian, axis1=-2, axis2=-1)).clip(MIN_CURVATURE))
    return jnp.where(jnp.isnan(inverse).any(axis=(-2, -1), keepdims=True), alone, inverse.mT @ inverse)


class Diagonal(NamedTuple):
    """The curvature in sites whose elements do not interact."""

    sites: tuple[str, ...]
    values: Array

    def solve(self, gradient: Array) -> Array:
        return gradient / self.values

    def dynamics(self) -> tuple[Linear, Linear]:
        return (lambda noise: noise * self.values**0.5), self.solve


class Blocks(NamedTuple):
    """The curvature in sites that split into blocks of one size, such as libraries.

    With the blocks D, their sum S, and the curvature H of a move that they all make together,

        covariance = blockdiag(D^-1) + [H^-1 - S^-1 in every block of rows and columns]

    which is the Hessian's inverse when the blocks are alike and interact only through their sum.
    """

    sites: tuple[str, ...]
    blocks: Array  # D (block, size, size)
    common: Array  # H (size, size)
    coupled: Array  # (block,) 1 for those that take part in S and H

    def _roots(self) -> Array:
        """The Cholesky factors of each D, then of S and H."""
        total = jnp.tensordot(self.coupled, self.blocks, 1)
        return jnp.linalg.cholesky(jnp.concatenate([self.blocks, total[None], self.common[None]]))

    def solve(self, gradient: Array) -> Array:
        """The covariance times a flat vector, once."""
        by_block = gradient.reshape(self.blocks.shape[:2]).astype(self.blocks.dtype)
        total = self.coupled @ by_block
        solved = cho_solve((self._roots(), True), jnp.vstack([by_block, total, total])[..., None])[..., 0]
        return (solved[:-2] + jnp.outer(self.coupled, solved[-1] - solved[-2])).ravel().astype(gradient.dtype)

    def dynamics(self) -> tuple[Linear, Linear]:
        """Two maps for repeated use: from unit normals to momentum, and from momentum to velocity."""
        roots, shape = self._roots(), self.blocks.shape[:2]
        inverse_roots = inverse_root(roots)
        inverses = inverse_roots.mT @ inverse_roots
        block_inverses, coupling = inverses[:-2], inverses[-1] - inverses[-2]
        # Momenta drawn block by block have a sum of variance S. These share out the change to variance H.
        change = inverses[-2] @ (roots[-1] @ inverse_roots[-2] - jnp.eye(shape[1]))
        corrections = self.coupled[:, None, None] * self.blocks @ change

        def momentum(noise: Array) -> Array:
            by_block = jnp.einsum("bij,bj->bi", roots[:-2], noise.reshape(shape))
            return (by_block + corrections @ (self.coupled @ by_block)).ravel()

        def velocity(momentum: Array) -> Array:
            momentum = momentum.reshape(shape)
            together = jnp.outer(self.coupled, coupling @ (self.coupled @ momentum))
            return (jnp.einsum("bij,bj->bi", block_inverses, momentum) + together).ravel()

        return momentum, velocity


Parts = Sequence[Diagonal | Blocks]  # which between them hold every site once
Curvature = Callable[[Parameters], Parts]


def by_part(parts: Parts, maps: Sequence[Linear], vector: Parameters) -> Parameters:
    """Each part's map, applied to that part's sites of a vector."""
    mapped: Parameters = {}
    for part, linear in zip(parts, maps, strict=True):
        flat, unflatten = ravel_pytree({name: vector[name] for name in part.sites})
        mapped |= unflatten(linear(flat))
    return mapped


def dynamics(parts: Parts) -> tuple[Callable[[Parameters], Parameters], Callable[[Parameters], Parameters]]:
    """The maps from unit normals to momentum, and from momentum to velocity, under this mass."""
    to_momentum, to_velocity = zip(*(part.dynamics() for part in parts), strict=True)
    return (lambda noise: by_part(parts, to_momentum, noise)), (lambda momentum: by_part(parts, to_velocity, momentum))


def hessian(energy: Energy, parameters: Parameters, sites: Sequence[str]) -> Array:
    """In these sites, flattened in the order of their names, with any others held still."""
    flat, unflatten = ravel_pytree({name: parameters[name] for name in sites})
    return jax.hessian(lambda flat: energy(parameters | unflatten(flat)))(flat)


def block_hessian(energy: Energy, parameters: Parameters, site: str, signs: Array) -> Array:
    """How each block's gradient (block, size, size) answers when all blocks of a `site` move, each by its sign.

    Where signs alternate, the blocks' pulls on each other cancel, which leaves the Hessian's diagonal blocks at the
    cost of one. Where all are 1, the sum is the curvature of a common move. The site holds logarithms of rates,
    and a rate that the energy sends towards zero is taken to bend as much as it is pulled.
    """
    value = parameters[site]
    slope, answer = jax.linearize(jax.grad(lambda value: energy(parameters | {site: value})), value)
    blocks = jax.vmap(lambda unit: signs[:, None] * answer(jnp.outer(signs, unit)), out_axes=2)(jnp.eye(value.shape[1]))
    return (blocks + blocks.mT) / 2 + diagonal(jnp.maximum(-slope, 0))


def alternating(blocks: int) -> Array:
    """Signs for `block_hessian`."""
    return 1.0 - 2 * (jnp.arange(blocks) % 2)


def model_curvature(energy: Energy, site: str | None = None) -> Curvature:
    """From the energy's own derivatives: by blocks in a large `site` (block, size), and whole in all the others."""

    def curvature(parameters: Parameters) -> Parts:
        parts = []
        if site is not None:
            ones = jnp.ones(len(parameters[site]))
            signs = jnp.stack([alternating(len(ones)), ones])
            each, together = jax.vmap(lambda signs: block_hessian(energy, parameters, site, signs))(signs)
            made_positive = positive(jnp.concatenate([each, together.sum(axis=0)[None]]))
            parts.append(Blocks((site,), made_positive[:-1], made_positive[-1], ones))
        if others := tuple(name for name in parameters if name != site):
            whole = positive(hessian(energy, parameters, others))
            parts.append(Blocks(others, whole[None], whole, jnp.ones(1)))
        return parts

    return curvature
