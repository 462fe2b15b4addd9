"""The sparsity model on the shared engine: which candidates stay, and their fragments in each library."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax

from inference.discovery.search import Problem
from inference.engines.batching import batched, chunk_size, map_chunks
from inference.engines.mode import find_mode
from models.arrays import Array
from models.events import exposures
from models.sparsity import LOOSE, SITE, Candidates, model, resistance

PENALTY = 0.5  # at p = 1/2; any p costs the same at `TYPICAL_FRAGMENTS`
TYPICAL_FRAGMENTS = 100.0
TOLERANCE, MAX_STEPS = 0.3, 150
LEAST = 1e-6  # fragments
SHAPES = [(128, 8), (384, 24), (1024, 64)]  # events and isoforms; beyond them, powers of 2


def candidates(
    problem: Problem, paths: list[np.ndarray], questioned: np.ndarray, power: float
) -> tuple[Candidates, np.ndarray]:
    """The `paths` and then the unspliced locus; and each one's effective length."""
    locus, events = problem.locus, problem.locus.counts.shape[1]
    exposure = np.c_[exposures(locus.graph, problem.protocol, paths), problem.fixed[:, -1]][:events]
    lengths = np.maximum(exposure[: 2 * locus.bins].sum(axis=0) / locus.graph.seen.sum(), 20)
    depth = locus.counts.sum(axis=1, keepdims=True) + 1e-3
    penalty = np.where(np.append(questioned, False), PENALTY * TYPICAL_FRAGMENTS ** (0.5 - power), LOOSE)
    noise = problem.noise[:events] / 10 * depth / depth.sum()
    return Candidates(
        locus.counts, exposure / lengths, noise, 1 / problem.bias_variance[:events], penalty, np.float64(power)
    ), lengths


def pad(locus: Candidates, events: int, isoforms: int) -> Candidates:
    rows, columns = (0, events - len(locus.exposure)), (0, isoforms - len(locus.penalty))
    padded = (
        np.pad(locus.counts, [(0, 0), rows]),
        np.pad(locus.exposure, [rows, columns]),
        np.pad(locus.noise, [(0, 0), rows], constant_values=1e-9),
        np.pad(locus.bias_shape, rows, constant_values=1),
        np.pad(locus.penalty, columns),
        locus.power,
    )
    return Candidates(*(np.asarray(field, np.float32) for field in padded))


def map_loci(program: Callable[..., Any], loci: list[Candidates], most: int, *starts: list[np.ndarray]) -> list[Any]:
    """A batched program on each locus, padded. `starts` are (library, isoform)."""
    by_shape, results = defaultdict(list), [None] * len(loci)
    for index, locus in enumerate(loci):
        fits = (shape for shape in SHAPES if np.all(np.less_equal(locus.exposure.shape, shape)))
        by_shape[
            next(
                fits,
                tuple(
                    max(1 << (size - 1).bit_length(), least)
                    for size, least in zip(locus.exposure.shape, SHAPES[-1], strict=True)
                ),
            )
        ].append(index)
    for (events, isoforms), members in by_shape.items():
        stacked = jax.tree.map(
            lambda *values: np.stack(values), *(pad(loci[index], events, isoforms) for index in members)
        )
        first = [
            np.stack([np.pad(start[index], [(0, 0), (0, isoforms - start[index].shape[1])]) for index in members])
            for start in starts
        ]
        found = map_chunks(program, chunk_size(events * (isoforms + 4 * len(loci[0].counts)), most), stacked, *first)
        for at, index in enumerate(members):
            results[index] = jax.tree.map(itemgetter(at), found)
    return results


def _mode(locus: Candidates, start: Array) -> Array:
    """The mode in the fragments themselves, by EM on the model's gradient."""

    def in_fragments(locus: Candidates) -> None:
        """NumPyro works in log fragments, whose Jacobian would keep every isoform away from 0."""
        with numpyro.handlers.trace() as sites:
            model(locus)
        numpyro.factor("no_jacobian", -jnp.log(sites[SITE]["value"]).sum())

    def step(gradient: dict[str, Array], parameters: dict[str, Array]) -> dict[str, Array]:
        fragments = jnp.exp(parameters[SITE])
        change = jnp.log(jnp.maximum(1 - gradient[SITE] / (fragments * resistance(locus, fragments) + 1e-30), 0.01))
        return {SITE: jnp.maximum(change, jnp.log(LEAST) - parameters[SITE])}

    start = jnp.log(jnp.maximum(start, LEAST))
    return jnp.exp(
        find_mode(in_fragments, {SITE: start}, locus, optax.stateless(step), TOLERANCE, MAX_STEPS).parameters[SITE]
    )


find_modes = batched(_mode, double=True)
