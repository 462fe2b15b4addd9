"""Fast posterior draws: short Hamiltonian paths from the mode, with the curvature there as their mass."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from inference.engines.density import Curvature, Model, Parameters, dynamics, energy, make_metric

LEAPFROGS = 5
WARMUP = 20
ACCEPTANCE = 0.75  # the rate that warm-up tunes the step towards


def draw(
    model: Model, mode: Parameters, data: Any, key: Array, curvature: Curvature, draws: int
) -> tuple[Parameters, Array]:
    """One chain of `draws` values of each site, and its mean chance of acceptance."""
    start, unflatten = ravel_pytree(mode)
    to_momentum, to_velocity = dynamics(make_metric(*curvature(mode, data)))
    objective = energy(model, data)
    force = jax.grad(lambda position: -objective(unflatten(position)))

    def transition(carry: Any, inputs: Any) -> Any:
        (position, potential, log_step), (index, key) = carry, inputs
        noise = jax.random.normal(key, (len(start) + 2,))
        jitter, chance = jax.scipy.special.ndtr(noise[-2:])
        step, first = jnp.exp(log_step) * (0.6 + 0.8 * jitter), to_momentum(noise[:-2])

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
        acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
        position, potential = jax.tree.map(
            lambda new, old: jnp.where(chance < acceptance, new, old), (proposal, proposed), (position, potential)
        )
        log_step += (index < 0) * (acceptance - ACCEPTANCE) * 2 / (index + WARMUP + 3)
        return (position, potential, log_step), (position, acceptance)

    inputs = jnp.arange(-WARMUP, draws), jax.random.split(key, WARMUP + draws)
    first = start, objective(mode), jnp.log(0.8 * len(start) ** -0.25)
    _, (positions, acceptance) = jax.lax.scan(transition, first, inputs)
    return jax.vmap(unflatten)(positions[WARMUP:]), acceptance[WARMUP:].mean()
