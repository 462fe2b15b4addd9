"""NSMAP as published: every path as a candidate, the generalised BLasso path, and likelihood ratio selection."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import chi2

from inference.discovery.graphs.locus import GraphLocus
from inference.engines.batching import batched
from models.arrays import Array, Candidates
from models.distributions.fragments import WindowCounts

MAX_CANDIDATES = 128
STEPS = 400  # in which the path would cover the locus's fragments, were it never to step back
MAX_STEPS, MAX_ISOFORMS = 4 * STEPS, 24
TOLERANCE, LEVEL = 1e-10, 0.01


class Path(NamedTuple):
    """The best iterate with each number of new isoforms."""

    loss: Any  # (size,) infinite if the path had none of that size
    fragments: Any  # (size, isoform)
    penalty: Any  # (size,) t


def all_paths(locus: GraphLocus, templates: list[np.ndarray]) -> list[np.ndarray] | None:
    """Every path from a start to an end of the `templates` along their edges and all junctions with reads.

    None if they are too many.
    """
    starts = {int(path[0]) for path in templates}
    ends = {int(path[-1]) for path in templates}
    used = locus.counts[:, 2 * locus.bins :].any(axis=0)
    edges = {pair for path in templates for pair in zip(path.tolist(), path[1:].tolist(), strict=False)}
    edges |= set(zip(locus.donor[used].tolist(), locus.graph.acceptor[used].tolist(), strict=True))
    onward: dict[int, list[int]] = {}
    for left, right in sorted(edges, reverse=True):  # leaving out edges from which no end can be reached
        if right in ends or right in onward:
            onward.setdefault(left, []).append(right)

    def paths() -> Iterator[np.ndarray]:
        stack = [[start] for start in sorted(starts)]
        while stack:
            path = stack.pop()
            if path[-1] in ends:
                yield np.array(path)
            stack += [[*path, right] for right in onward.get(path[-1], ())]

    found = list(islice(paths(), MAX_CANDIDATES + 1))
    return found if len(found) <= MAX_CANDIDATES else None


def _trace(locus: Candidates, power: Array) -> Path:
    """For one library. As in the model, only new isoforms are penalised, and only they count towards a path's size."""
    counts, allowed = locus.counts[0], locus.exposure.any(axis=0)
    step = counts.sum() / locus.exposure.sum(axis=0).max() / STEPS
    isoforms = len(allowed)
    moves = jnp.vstack([jnp.eye(isoforms), -jnp.eye(isoforms)])

    def losses(rate: Array) -> Array:
        return -WindowCounts(rate, locus.bias_shape).log_prob(counts).sum(axis=-1)

    def advance(carry: Any) -> Any:
        units, loss, penalty, best, steps = carry
        trials = units + moves
        valid = (trials >= 0).all(axis=1) & jnp.tile(allowed, 2)
        change = step * jnp.vstack([locus.exposure.T, -locus.exposure.T]) * valid[:, None]
        tried = jnp.where(valid, losses(locus.exposure @ (step * units) + locus.noise[0] + change), jnp.inf)
        growth = ((step * trials.clip(0)) ** power - (step * units) ** power) @ locus.is_new
        objective = tried + jnp.minimum(penalty, 1e30) * growth
        forward = jnp.where(locus.is_new > 0, tried[:isoforms], jnp.inf).argmin()
        descends = objective.min() < loss - TOLERANCE
        chosen = jnp.where(descends, objective.argmin(), forward)
        penalty = jnp.where(descends, penalty, jnp.minimum(penalty, (loss - tried[forward]) / growth[forward]))
        units, loss = trials[chosen], tried[chosen]
        improves = (jnp.arange(MAX_ISOFORMS + 1) == (units > 0) @ locus.is_new) & (loss < best.loss)
        best = Path(
            jnp.where(improves, loss, best.loss),
            jnp.where(improves[:, None], step * units, best.fragments),
            jnp.where(improves, penalty, best.penalty),
        )
        return units, loss, penalty, best, steps + 1

    empty = Path(
        jnp.full(MAX_ISOFORMS + 1, jnp.inf), jnp.zeros((MAX_ISOFORMS + 1, isoforms)), jnp.zeros(MAX_ISOFORMS + 1)
    )
    first = jnp.zeros(isoforms), losses(locus.noise[0]), jnp.inf, empty, 0
    return jax.lax.while_loop(lambda carry: (carry[2] > 0) & (carry[4] < MAX_STEPS), advance, first)[3]


trace_paths = batched(_trace, double=True)


def select(path: Path, repeats: float) -> tuple[int, float]:
    """The number of new isoforms at which one more no longer passes the test, and the least statistic on the way."""
    sizes, least = np.flatnonzero(np.isfinite(path.loss)), np.inf
    for size, larger in pairwise(sizes):
        statistic = 2 * (path.loss[size] - path.loss[larger]) / repeats
        if chi2.sf(statistic, larger - size) > LEVEL:
            return int(size), least
        least = min(least, statistic)
    return (sizes[-1] if len(sizes) else 0), least
