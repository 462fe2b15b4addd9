"""NumPyro's No-U-Turn sampler, in coordinates that the curvature at the mode makes round; and its diagnostics."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc
from scipy.stats import norm, rankdata

from inference.engines.curvature import Curvature, dynamics
from inference.engines.devices import current_device
from inference.engines.model import Energy, Parameters
from inference.engines.sampling import CHAINS, NutsOptions
from models.arrays import Array

MAX_TREE_DEPTH = 8


class SampleStats(NamedTuple):
    """Of each draw (chain, draw), under ArviZ's names."""

    diverging: Array
    energy: Array  # potential and kinetic
    lp: Array  # the log density
    acceptance_rate: Array
    n_steps: Array


def sample(
    energy: Energy,
    mode: Parameters,
    key: Array,
    curvature: Curvature,
    draws: int,
    options: NutsOptions,
    thinning: Array = 1,
) -> tuple[Parameters, SampleStats]:
    """Each site's parameters (chain, draw, ...). Chains run side by side on a GPU, and in turn on a CPU.

    A draw is kept after every `thinning` transitions, which one compiled program can vary.
    """
    start, unflatten = ravel_pytree(mode)
    to_momentum, to_velocity = dynamics(curvature(mode))

    def locate(whitened: Array) -> Parameters:
        return optax.tree.add(mode, to_velocity(to_momentum(unflatten(whitened))))

    begin, advance = hmc(lambda whitened: energy(locate(whitened)), algo="NUTS")

    def transition(_: int, carry: Any) -> Any:
        state = advance(carry[0])
        return state, carry[1] | state.diverging

    def step(state: Any, transitions: Array) -> Any:
        state, diverged = jax.lax.fori_loop(0, transitions, transition, (state, jnp.array(False)))
        stats = SampleStats(diverged, state.energy, -state.potential_energy, state.accept_prob, state.num_steps)
        return state, (state.z, stats)

    def chain(key: Array) -> tuple[Array, SampleStats]:
        start_key, key = jax.random.split(key)
        state = begin(
            jax.random.uniform(start_key, start.shape, minval=-1),
            options.warmup,
            step_size=0.2,
            target_accept_prob=options.target_accept,
            max_tree_depth=MAX_TREE_DEPTH,
            rng_key=key,
        )
        # The first step is the whole warm-up.
        kept = jax.lax.scan(step, state, jnp.full(1 + draws, thinning).at[0].set(options.warmup))[1]
        return jax.tree.map(lambda values: values[1:], kept)

    keys = jax.random.split(key, CHAINS)
    whitened, stats = jax.lax.map(chain, keys) if current_device().platform == "cpu" else jax.vmap(chain)(keys)
    return jax.vmap(jax.vmap(locate))(whitened), stats


def joint_stats(stats: SampleStats) -> SampleStats:
    """ArviZ's `sample_stats` for several loci's chains (locus, chain, draw), taken as those of one model."""
    return SampleStats(
        diverging=stats.diverging.any(axis=0),
        energy=stats.energy.sum(axis=0),
        lp=stats.lp.sum(axis=0),
        acceptance_rate=stats.acceptance_rate.mean(axis=0),
        n_steps=stats.n_steps.max(axis=0),
    )


def mixing(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and the effective sample size of values (chain, draw, ...), both on normalised ranks."""
    pooled = chains.reshape(-1, *chains.shape[2:])
    scores = norm.ppf((rankdata(pooled, axis=0) - 3 / 8) / (len(pooled) + 1 / 4)).reshape(chains.shape)
    with np.errstate(invalid="ignore", divide="ignore"):
        size = effective_sample_size(scores)
        # Draws that alternate can make the estimate of the autocorrelation time tiny or negative.
        size = np.where(size < 0, np.inf, size).clip(max=len(pooled) * np.log10(len(pooled)))
        return np.nan_to_num(split_gelman_rubin(scores), nan=np.inf, posinf=np.inf), size
