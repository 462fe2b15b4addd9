"""The sparsity model on the shared engine: which candidates stay, and their fragments in each library."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import optax

from inference.discovery.search import Problem
from inference.engines.batching import batched, chunk_size, chunks, stack, take
from inference.engines.mode import find_mode
from models.arrays import Array
from models.geometry.events import exposures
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


def _filled(values: np.ndarray, shape: tuple[int, ...], fill: float = 0.0) -> np.ndarray:
    padded = np.full(shape, fill, np.float32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def pad(locus: Candidates, events: int, isoforms: int) -> Candidates:
    libraries = len(locus.counts)
    return Candidates(
        _filled(locus.counts, (libraries, events)),
        _filled(locus.exposure, (events, isoforms)),
        _filled(locus.noise, (libraries, events), 1e-9),
        _filled(locus.bias_shape, (events,), 1),
        _filled(locus.penalty, (isoforms,)),
        np.float32(locus.power),
    )


def _shape(events: int, isoforms: int) -> tuple[int, int]:
    for shape in SHAPES:
        if events <= shape[0] and isoforms <= shape[1]:
            return shape
    return max(1 << (events - 1).bit_length(), shape[0]), max(1 << (isoforms - 1).bit_length(), shape[1])


def map_loci(program: Callable[..., Any], loci: list[Candidates], most: int, *starts: list[np.ndarray]) -> list[Any]:
    """A batched program on each locus, padded. `starts` are (library, isoform)."""
    by_shape, results = defaultdict(list), [None] * len(loci)
    for index, locus in enumerate(loci):
        by_shape[_shape(*locus.exposure.shape)].append(index)
    for (events, isoforms), members in by_shape.items():
        libraries = len(loci[0].counts)
        size = chunk_size(events * (isoforms + 4 * libraries), most)
        # Loci of like depth need about as many steps, and a chunk takes as many as its slowest.
        order = np.array(sorted(members, key=lambda index: loci[index].counts.sum()))
        for chunk in chunks(order, size):
            first = [np.stack([_filled(start[index], (libraries, isoforms)) for index in chunk]) for start in starts]
            found = program(stack(pad(loci[index], events, isoforms) for index in chunk), *first)
            for at, index in enumerate(chunk):
                results[index] = take(found, at)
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
        change = jnp.log(jnp.maximum(1 - gradient[SITE] / (fragments * resistance(locus, fragments) + 1e-12), 0.01))
        return {SITE: jnp.maximum(change, jnp.log(LEAST) - parameters[SITE])}

    start = jnp.log(jnp.maximum(start, LEAST))
    return jnp.exp(
        find_mode(in_fragments, {SITE: start}, locus, optax.stateless(step), TOLERANCE, MAX_STEPS).parameters[SITE]
    )


find_modes = batched(_mode, double=True)
