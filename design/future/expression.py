"""Draws from a model of change, by `Predictive`: rows' latent variables, and their log expression in new samples."""

from functools import partial

import numpy as np

from data.errors import InputError
from inference.changes.programs import MAX_ROWS
from inference.engines.batching import as_key, batched, chunk_size, map_chunks, seeds
from inference.engines.model import Model
from inference.engines.padding import pad_libraries
from inference.engines.simulate import simulate
from inference.running.methods import Method
from models.arrays import Array, Contrast
from models.priors import ChangePriors

SITE = "log_expression"
Latent = dict[str, np.ndarray]  # by site (row, ...), with the `effect` and the `variance` among them


def random_seeds(count: int, rng: np.random.Generator) -> np.ndarray:
    """One for each of `count` rows."""
    return seeds(int(rng.integers(1 << 62)), 0, np.arange(count))


def _draw(given: dict[str, Array], seed: Array, row: Contrast, priors: ChangePriors, model: Model) -> dict[str, Array]:
    sites = simulate(partial(model, row, priors), as_key(seed), SITE, given)
    if missing := {"effect", "variance", SITE} - sites.keys():
        raise InputError(f"`model` needs a site called {min(missing)} for a design to be drawn from it")
    return sites


_draws = batched(_draw, double=False, static=("model",))


def _replicates(method: Method, priors: ChangePriors, given: Latent, seeds: np.ndarray, samples: int) -> Latent:
    """Every site of shallow rows, in this many `samples` of one group that are measured without error."""
    ones = pad_libraries(np.ones(samples, np.float32))
    row = Contrast(0 * ones, 0 * ones, ones, *np.array([0, samples, 0], np.float32))
    given = {name: values.astype(np.float32) if values.dtype.kind == "f" else values for name, values in given.items()}
    length = chunk_size(len(ones), MAX_ROWS)
    return map_chunks(_draws, length, given, seeds, row=row, priors=priors, model=method.model)


def draw_from_prior(method: Method, priors: ChangePriors, rows: int, rng: np.random.Generator) -> Latent:
    """The latent variables of rows of which nothing has been seen."""
    sites = _replicates(method, priors, {}, random_seeds(rows, rng), 1)
    return {name: values for name, values in sites.items() if name != SITE}


def draw_noise(
    method: Method, priors: ChangePriors, latent: Latent, samples: int, rng: np.random.Generator
) -> np.ndarray:
    """How far the log expression (row, sample) of new replicates lies from their group's mean."""
    seeds = random_seeds(len(latent["variance"]), rng)
    return _replicates(method, priors, latent, seeds, samples)[SITE][:, :samples]
