"""Fast posterior draws: short Hamiltonian paths from the mode, with the curvature there as their mass."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from inference.engines.density import Curvature, Model, Parameters, dynamics, energy, make_metric
from models.arrays import Array

LEAPFROGS = 4
WARMUP = 12
ACCEPTANCE = 0.75  # the rate that warm-up tunes the step towards
# A path's error in energy adds up over the curvature's blocks. To bound the sum, steps would have to shrink until
# the chain hardly moved. So beyond this many blocks, acceptance bounds the error per this many, and is approximate.
EXACT_BLOCKS = 6


def draw(
    model: Model, mode: Parameters, data: Any, key: Array, curvature: Curvature, draws: int, wanted: Array | None = None
) -> tuple[Parameters, Array]:
    """One chain of `draws` values of each site, and its mean chance of acceptance.

    Only the first `wanted` are drawn, if that is given: one compiled program then serves any number.
    """
    start, unflatten = ravel_pytree(mode)
    metric = make_metric(*curvature(mode, data))
    to_momentum, to_velocity = dynamics(metric)
    leniency = max(len(metric.blocks) / EXACT_BLOCKS, 1)
    objective = energy(model, data)
    stop = WARMUP + (draws if wanted is None else wanted)
    force = jax.grad(lambda position: -objective(unflatten(position)))
    luck = jax.random.uniform(key, (WARMUP + draws, len(start) + 2), minval=1e-7)
    momenta = jax.vmap(to_momentum)(2**0.5 * jax.lax.erf_inv(2 * luck[:, 2:] - 1))

    def transition(index: Array, carry: Any) -> Any:
        position, potential, log_step, positions, accepted = carry
        step = jnp.exp(log_step) * (0.6 + 0.8 * luck[index, 0])
        first = momenta[index]

        def leapfrog(_: int, state: Any) -> Any:
            midway, momentum, _ = state
            momentum += step * force(midway)
            velocity = to_velocity(momentum)
            return midway + step * velocity, momentum, velocity

        velocity = to_velocity(first)
        state = (position + step / 2 * velocity, first, velocity)
        beyond, last, velocity = jax.lax.fori_loop(0, LEAPFROGS, leapfrog, state)
        proposal = beyond - step / 2 * velocity
        proposed = objective(unflatten(proposal))
        gain = potential - proposed + (first @ state[2] - last @ velocity) / 2
        acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain / leniency, 0)))
        moved = luck[index, 1] < acceptance
        position = jnp.where(moved, proposal, position)
        potential = jnp.where(moved, proposed, potential)
        log_step += (index < WARMUP) * (acceptance - ACCEPTANCE) * 2 / (index + 3)
        positions = jax.lax.dynamic_update_index_in_dim(positions, position, index, 0)
        return position, potential, log_step, positions, accepted + (index >= WARMUP) * acceptance

    first = start, objective(mode), jnp.log(0.8 * (len(start) / leniency) ** -0.25), jnp.zeros_like(momenta), 0.0
    *_, positions, accepted = jax.lax.fori_loop(0, stop, transition, first)
    return jax.vmap(unflatten)(positions[WARMUP:]), accepted / (stop - WARMUP)
