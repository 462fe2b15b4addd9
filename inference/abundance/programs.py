"""The abundance model joined to the engines. Each program takes a chunk of loci."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from inference.abundance.settings import CHAINS
from inference.engines import hmc, nuts
from inference.engines.batching import as_key, batched
from inference.engines.mode import Mode, find_mode, newton
from models.abundance import SITE, Locus, model, rates
from models.arrays import Array
from models.curvature import curvature, in_rates
from models.distributions.fragments import TINY, WindowCounts
from models.residuals import Residuals, residuals

TOLERANCE = 0.05  # fragments: how far an isoform's expected count may be from what the mode requires
MAX_STEPS = 200


class Checks(NamedTuple):
    """For each draw of each window's count."""

    log_likelihood: Array
    predicted: Array


def rough_start(locus: Locus) -> np.ndarray:
    """Log abundances (locus, library, isoform) with every fragment split by its weights alone."""
    assigned = (locus.class_counts[:, :, None] @ locus.weights)[:, :, 0]
    start = np.log((assigned + 0.1) / (locus.exposure.sum(axis=2) + 1))
    return start * (locus.spliced + locus.unspliced).sum(axis=1, keepdims=True)


def _single(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(jnp.float32), arrays)


def _fit(start: Array, locus: Locus) -> tuple[Mode, Residuals]:
    """The density and its gradient need double precision. What only steers or describes the fit does not."""
    single = _single(locus)

    def rough_curvature(parameters: dict[str, Array], _: Locus) -> tuple[Array, Array]:
        return curvature(_single(parameters), single)

    mode = find_mode(model, {SITE: start}, locus, newton(rough_curvature, locus, in_rates), TOLERANCE, MAX_STEPS)
    return mode, residuals(_single(mode.parameters), single)


def _centred(mode: Array, locus: Locus) -> Locus:
    """The same posterior, with each class's rate at the mode equal to its count: single precision then suffices."""
    scale = locus.class_counts / (rates(locus, jnp.exp(mode))[0] + TINY)
    return locus._replace(weights=locus.weights * scale[..., None])


def _draw(mode: Array, locus: Locus, seed: Array, wanted: Array, draws: int) -> tuple[Array, Array]:
    values, acceptance = hmc.draw(model, {SITE: mode}, _centred(mode, locus), as_key(seed), curvature, draws, wanted)
    return jnp.moveaxis(values[SITE] - mode, 0, -1).astype(jnp.float16), acceptance


def _sample(mode: Array, locus: Locus, seed: Array, draws: int, thinning: Array = 1) -> tuple[Array, Array]:
    values, diverging = nuts.sample(model, {SITE: mode}, locus, as_key(seed), curvature, draws, CHAINS, thinning)
    return values[SITE], diverging


def _check(values: Array, locus: Locus, seed: Array) -> Checks:
    mean_count = jax.vmap(jax.vmap(lambda value: rates(locus, jnp.exp(value))[1]))(values)
    counts = WindowCounts(mean_count, locus.bias_shape)
    return Checks(counts.log_prob(locus.window_counts), counts.sample(as_key(seed)))


fit = batched(_fit, double=True)
draw = batched(_draw, double=False, static=("draws",))  # gives (library, isoform, draw), less the mode
sample = batched(_sample, double=True, static=("draws",))
check = batched(_check, double=True)
