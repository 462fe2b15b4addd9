"""Draws from a model of change, by `Predictive`: rows' latent variables, and their log expression in new samples."""

from functools import partial

import jax.numpy as jnp
import numpy as np

from data.errors import InputError
from inference.engines.batching import as_key, batched, chunk_size, map_chunks, seeds
from inference.engines.model import Model
from inference.engines.simulate import simulate
from inference.running.methods import Method
from models.arrays import Array, Contrast
from models.priors import ChangePriors

SITE = "estimate"
OBSERVED = (SITE, "residuals", "others")
MAX_DRAWS = 8192  # in a chunk
Latent = dict[str, np.ndarray]  # by site (row, ...), with the `effect` and the `variance` among them


def random_seeds(count: int, rng: np.random.Generator) -> np.ndarray:
    """One for each of `count` rows."""
    return seeds(int(rng.integers(1 << 62)), 0, np.arange(count))


def _draw(given: dict[str, Array], seed: Array, priors: ChangePriors, model: Model) -> dict[str, Array]:
    """Every site of a shallow row, whose estimate is one new sample that is measured without error."""
    zero = jnp.zeros(())
    row = Contrast(zero, zero + 1, zero, zero[None], zero[None], zero, zero, zero, zero)
    sites = simulate(partial(model, row, priors), as_key(seed), SITE, given)
    if missing := {"effect", "variance", SITE} - sites.keys():
        raise InputError(f"`model` needs a site called {min(missing)} for a design to be drawn from it")
    return sites


_draws = batched(_draw, double=False, static=("model",))


def _sites(method: Method, priors: ChangePriors, given: Latent, count: int, rng: np.random.Generator) -> Latent:
    given = {name: values.astype(np.float32) if values.dtype.kind == "f" else values for name, values in given.items()}
    return map_chunks(
        _draws, chunk_size(1, MAX_DRAWS), given, random_seeds(count, rng), priors=priors, model=method.model
    )


def draw_from_prior(method: Method, priors: ChangePriors, rows: int, rng: np.random.Generator) -> Latent:
    """The latent variables of rows of which nothing has been seen."""
    sites = _sites(method, priors, {}, rows, rng)
    return {name: values for name, values in sites.items() if name not in OBSERVED}


def draw_noise(
    method: Method, priors: ChangePriors, latent: Latent, samples: int, rng: np.random.Generator
) -> np.ndarray:
    """How far the log expression (row, sample) of new replicates lies from their group's mean."""
    given = {name: np.repeat(values, samples, axis=0) for name, values in latent.items()}
    drawn = _sites(method, priors, given, len(given["effect"]), rng)[SITE]
    return (drawn - given["effect"]).reshape(-1, samples)
