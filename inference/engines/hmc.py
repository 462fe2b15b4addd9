"""Fast posterior draws: short Hamiltonian paths from the mode, with the curvature there as their mass."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from inference.engines.curvature import Curvature, dynamics
from inference.engines.model import Energy, Parameters
from models.arrays import Array

WARMUP = 12
ACCEPTANCE = 0.85  # the rate that warm-up tunes the step towards
ORDERS = 509  # in which the strata of the momenta may come; each may start anywhere


def _stratified_normals(key: Array, draws: int, size: int) -> Array:
    """Unit normals (warm-up and draw, size), as a Latin hypercube: each element's draws take every stratum once.

    Each is still normal, so every transition leaves the posterior as it is. But a draw is close to a linear function
    of its momentum, and so quantiles have much less Monte Carlo error than they would with independent ones.
    """
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(draws, dtype=np.int16), (ORDERS, 1)), axis=1)
    order, shift = jax.random.uniform(key, (2, size))
    order = (order * ORDERS * draws).astype(int)
    stratum = (
        jnp.asarray(orders).at[order // draws, (order + jnp.arange(WARMUP + draws)[:, None]) % draws].get(mode="clip")
    )
    level = (stratum / draws + shift) % 1
    return 2**0.5 * jax.lax.erf_inv((2 * level - 1) * (1 - 1e-6))


def sample(
    energy: Energy,
    mode: Parameters,
    key: Array,
    curvature: Curvature,
    draws: int,
    *,
    leapfrogs: Array = 4,
    wanted: Array | None = None,
    free: Parameters | None = None,
) -> tuple[Parameters, Array]:
    """One chain (draw, ...) of each site's parameters, and its mean probability of acceptance.

    Only the first `wanted` are drawn, if that is given: one compiled program then serves any number. `free` is 0
    for the elements that may stay at the mode, because nothing else depends on them.
    """
    to_momentum, to_velocity = dynamics(curvature(mode))
    moving, unflatten = ravel_pytree(optax.tree.ones_like(mode) | (free or {}))
    stop = WARMUP + (draws if wanted is None else wanted)
    momentum_key, key = jax.random.split(key)
    uniforms = jax.random.uniform(key, (WARMUP + draws, 2))
    normals = moving * _stratified_normals(momentum_key, draws, len(moving))
    momenta = jax.vmap(lambda noise: to_momentum(unflatten(noise)))(normals)
    moved = optax.tree.add_scale

    def transition(index: Array, carry: Any) -> Any:
        position, potential, log_step, positions, accepted = carry
        step = jnp.exp(log_step) * (0.6 + 0.8 * uniforms[index, 0])

        def leapfrog(_: int, state: Any) -> Any:
            midway, momentum, _ = state
            momentum = moved(momentum, -step, jax.grad(energy)(midway))
            velocity = to_velocity(momentum)
            return moved(midway, step, velocity), momentum, velocity

        first = jax.tree.map(lambda values: values[index], momenta)
        first_velocity = to_velocity(first)
        state = moved(position, step / 2, first_velocity), first, first_velocity
        beyond, last, velocity = jax.lax.fori_loop(0, leapfrogs, leapfrog, state)
        proposal = moved(beyond, -step / 2, velocity)
        proposed = energy(proposal)
        gain = potential - proposed + (optax.tree.vdot(first, first_velocity) - optax.tree.vdot(last, velocity)) / 2
        acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
        position, potential = optax.tree.where(
            uniforms[index, 1] < acceptance, (proposal, proposed), (position, potential)
        )
        log_step += (index < WARMUP) * (acceptance - ACCEPTANCE) * 2 / (index + 3)
        positions = jax.tree.map(
            lambda chain, value: jax.lax.dynamic_update_index_in_dim(chain, value, index, 0), positions, position
        )
        return position, potential, log_step, positions, accepted + (index >= WARMUP) * acceptance

    first = mode, energy(mode), jnp.log(0.8 * moving.sum() ** -0.25), optax.tree.zeros_like(momenta), 0.0
    *_, positions, accepted = jax.lax.fori_loop(0, stop, transition, first)
    return jax.tree.map(lambda chain: chain[WARMUP:], positions), accepted / (stop - WARMUP)
