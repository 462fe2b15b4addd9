"""The sparsity model on the shared engine: which candidates stay, and their fragments in each library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from data.errors import InputError
from inference.discovery.search import Problem
from inference.engines.batching import batched, chunk_size, stack, take
from inference.engines.model import Model, Parameters, energy, initial_parameters, sites_at
from inference.engines.optimise import optimise, plain_newton
from inference.engines.padding import Shape, chunks_by_shape, pad, padded_libraries
from models.arrays import Array, Candidates
from models.distributions.fragments import TINY, FragmentCounts
from models.geometry.events import exposures
from models.priors import SparsityPriors

SITE = "fragments"
TOLERANCE, MAX_STEPS = 0.3, 150
MIN_FRAGMENTS = 1e-6  # at which an isoform is held, since its logarithm must stay finite
MAX_FACTOR = 100.0  # by which one step changes an abundance
SHAPES = [(128, 8), (384, 24), (1024, 64)]  # events and isoforms


def candidates(problem: Problem, paths: list[np.ndarray], is_new: np.ndarray) -> tuple[Candidates, np.ndarray]:
    """The `paths` and then the unspliced locus; and each one's effective length."""
    locus, events = problem.locus, problem.locus.counts.shape[1]
    exposure = np.c_[exposures(locus.graph, problem.protocol, paths), problem.fixed[:, -1]][:events]
    lengths = np.maximum(exposure[: 2 * locus.bins].sum(axis=0) / locus.graph.seen.sum(), 20)
    depth = locus.counts.sum(axis=1, keepdims=True) + 1e-3
    posed = Candidates(
        counts=locus.counts,
        exposure=exposure / lengths,
        noise=problem.noise[:events] / 10 * depth / depth.sum(),
        bias_shape=1 / problem.bias_variance[:events],
        is_new=np.append(is_new, False),
        sequenced=np.ones(len(depth)),
    )
    return posed, lengths


def padded(locus: Candidates, events: int, isoforms: int) -> Candidates:
    """In single precision, with this many events and isoforms."""
    libraries, locus = padded_libraries(len(locus.counts)), Candidates(*map(np.float32, locus))
    return Candidates(
        counts=pad(locus.counts, (libraries, events)),
        exposure=pad(locus.exposure, (events, isoforms)),
        noise=pad(locus.noise, (libraries, events), 1e-9),
        bias_shape=pad(locus.bias_shape, (events,), 1),
        is_new=pad(locus.is_new, (isoforms,)),
        sequenced=pad(locus.sequenced, (libraries,)),
    )


def map_loci(program: Callable[..., Any], loci: list[Candidates], limit: int, *starts: list[np.ndarray]) -> list[Any]:
    """A batched program on each locus, padded, up to `limit` at a time. `starts` are (library, isoform)."""
    if not loci:
        return []
    libraries, results = padded_libraries(len(loci[0].counts)), [None] * len(loci)
    sizes = np.array([locus.exposure.shape for locus in loci])
    order = np.argsort([locus.counts.sum() for locus in loci], kind="stable")

    def length(shape: Shape) -> int:
        return chunk_size(shape[0] * (shape[1] + 4 * libraries), limit)

    for shape, members in chunks_by_shape(sizes, SHAPES, order, length):
        first = [np.stack([pad(start[at], (libraries, shape[1])) for at in members]) for start in starts]
        found = jax.device_get(program(stack(padded(loci[at], *shape) for at in members), *first))
        for place, at in enumerate(members):
            results[at] = take(found, place)
    return results


def _em(model: Model, locus: Candidates) -> optax.GradientTransformation:
    """EM's step for the log fragments, whatever their prior; and Newton's for any other site.

    The energy's gradient is what pulls an isoform down, less the fragments assigned to it. EM scales it by their ratio.
    """

    def step(gradient: Any, parameters: Any) -> Parameters:
        counts, fragments = sites_at(model, parameters)["counts"], jnp.exp(parameters[SITE])
        weight = 1 if counts["scale"] is None else counts["scale"]
        assigned = weight * fragments * ((locus.counts / counts["fn"].rate) @ locus.exposure)
        factor = (assigned / jnp.maximum(assigned + gradient[SITE], TINY)).clip(1 / MAX_FACTOR, MAX_FACTOR)
        steps = {SITE: jnp.maximum(jnp.log(factor), jnp.log(MIN_FRAGMENTS) - parameters[SITE])}
        if others := {name: value for name, value in parameters.items() if name != SITE}:
            newton = plain_newton(lambda others: energy(model, jacobian=False)(parameters | others))
            steps |= newton.update({name: gradient[name] for name in others}, newton.init(others), others)[0]
        return steps

    return optax.stateless(step)


def _mode(locus: Candidates, start: Array, priors: SparsityPriors, model: Model) -> Array:
    """The mode in the fragments themselves. That in their logs would keep every isoform away from 0."""
    model = partial(model, locus, priors)
    first = initial_parameters(model, {SITE: jnp.maximum(start, MIN_FRAGMENTS)})
    if SITE not in first or not isinstance(sites_at(model, first).get("counts", {}).get("fn"), FragmentCounts):
        raise InputError(f"`model` must sample the site {SITE}, and observe the site counts under event_counts")
    mode = optimise(energy(model, jacobian=False), first, _em(model, locus), tolerance=TOLERANCE, max_steps=MAX_STEPS)
    return sites_at(model, mode.parameters)[SITE]["value"]


find_modes = batched(_mode, double=True, static=("model",))
