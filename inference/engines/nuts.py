"""NumPyro's No-U-Turn sampler, in coordinates that the curvature at the mode makes round."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc

from inference.engines.density import Curvature, Model, Parameters, dynamics, energy, make_metric
from models.arrays import Array

WARMUP = 200
MAX_TREE_DEPTH = 8
ACCEPTANCE = 0.9


def sample(
    model: Model,
    mode: Parameters,
    data: Any,
    key: Array,
    curvature: Curvature,
    draws: int,
    chains: int = 4,
    thinning: Array = 1,
) -> tuple[Parameters, Array]:
    """Each site's values (chain, draw, ...), and whether each draw (chain, draw) diverged.

    A draw is kept after every `thinning` transitions, which one compiled program can vary.
    """
    start, unflatten = ravel_pytree(mode)
    to_momentum, to_velocity = dynamics(make_metric(*curvature(mode, data)))
    objective = energy(model, data)

    def locate(whitened: Array) -> Parameters:
        return unflatten(start + to_velocity(to_momentum(whitened)))

    begin, advance = hmc(lambda whitened: objective(locate(whitened)), algo="NUTS")

    def chain(key: Array) -> tuple[Array, Array]:
        def transition(_: int, carry: Any) -> Any:
            state = advance(carry[0])
            return state, carry[1] | state.diverging

        def step(state: Any, _: None) -> Any:
            state, diverged = jax.lax.fori_loop(0, thinning, transition, (state, jnp.array(False)))
            return state, (state.z, diverged)

        place, key = jax.random.split(key)
        first = jax.random.uniform(place, start.shape, minval=-1)
        state = begin(
            first, WARMUP, step_size=0.2, target_accept_prob=ACCEPTANCE, max_tree_depth=MAX_TREE_DEPTH, rng_key=key
        )
        return jax.lax.scan(step, state, length=WARMUP + draws)[1]

    whitened, diverging = jax.lax.map(chain, jax.random.split(key, chains))
    return jax.vmap(jax.vmap(locate))(whitened[:, WARMUP:]), jnp.asarray(diverging[:, WARMUP:])
