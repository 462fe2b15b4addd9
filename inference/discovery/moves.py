"""Hill climbing over the paths of a splice graph.

A path's score is what adding it to the present isoforms would gain in log likelihood, with their abundances free to
give way, less its prior cost. Its neighbours end elsewhere, take another edge, or cross over with a known path.
"""

from typing import NamedTuple

import numpy as np

from data.alignments.intron_chains import mix
from data.kernels import kernel
from models.geometry.bias import MAX_FRAGMENT
from models.geometry.events import Graph, Protocol, expose_path, junction_between

MIN_FITTING = 0.5  # of fragments, that a path must be long enough for
TEMPERATURE = 1.5  # of the posterior over paths, since a path's neighbours are not all its rivals
MAX_SWEEPS = 12
MAX_EXTENSION = 12  # bins by which a path's end moves outwards in one step
NEW_PAIR_COST = 1.5  # of two junctions that follow each other in no known transcript


class Guide(NamedTuple):
    """What makes one path likelier than another, before any is fitted."""

    end_cost: np.ndarray  # (side, bin)
    follows: np.ndarray  # (junction, junction) in some known transcript
    onward: np.ndarray  # (side, bin) the next bin along the heaviest edge to the left or right, or -1
    donor: np.ndarray  # (junction,) the bin that it leaves
    used: np.ndarray  # (junction,) some read crosses it


class Basis(NamedTuple):
    """The present fit, as weighted least squares."""

    root_weight: np.ndarray  # (event,)
    residual: np.ndarray  # (event,) times the root weight
    orthonormal: np.ndarray  # Q (event, isoform) of the weighted exposures of the isoforms in use
    inverse: np.ndarray  # (isoform, isoform) of R
    abundance: np.ndarray


@kernel(fastmath=True)
def _gain(basis: Basis, event: np.ndarray, rate: np.ndarray, along: np.ndarray) -> float:
    root_weight, residual, orthonormal, inverse, abundance = basis
    slope = curvature = 0.0
    along[:] = 0
    for index in range(len(event)):
        row = np.uint64(event[index])
        value = rate[index] * root_weight[row]
        slope, curvature = slope + value * residual[row], curvature + value * value
        for column in range(len(along)):
            along[column] += value * orthonormal[row, column]
    if slope <= 0:
        return 0.0
    floor = 1e-9 * curvature
    for column in range(len(along)):
        curvature -= along[column] ** 2
    step = slope / max(curvature, floor)
    for column in range(len(along)):  # no isoform can give up more than it has
        taken = 0.0
        for other in range(column, len(along)):
            taken += inverse[column, other] * along[other]
        step = min(step, abundance[column] / taken) if taken > 0 else step
    return step * slope - step**2 * max(curvature, floor) / 2


@kernel
def _cost_and_chain(guide: Guide, path: np.ndarray, event: np.ndarray, bins: int) -> tuple[float, np.uint64]:
    cost = guide.end_cost[0, path[0]] + guide.end_cost[1, path[-1]]
    chain = np.uint64(1)
    previous = -1
    for junction in event[2 * len(path) :] - 2 * bins:
        if junction < len(guide.donor):
            cost += NEW_PAIR_COST * (previous >= 0 and not guide.follows[previous, junction])
            chain, previous = mix(chain, junction), junction
    return cost, chain


@kernel
def walk(onward: np.ndarray, start: int, stops: np.ndarray) -> np.ndarray:
    """The bins from `start` along the heaviest edges, up to one that `stops` marks."""
    out, count = np.empty(len(onward), np.int64), 0
    while start >= 0:
        out[count], count = start, count + 1
        start = -1 if stops[start] else onward[start]
    return out[:count]


@kernel
def _neighbours(graph: Graph, guide: Guide, path: np.ndarray, templates: np.ndarray) -> list[np.ndarray]:
    """The path itself comes first. `templates` (path, bin) marks the bins of other paths."""
    bins, found = len(graph.size), [path]
    on = np.zeros(bins, np.bool_)
    on[path] = True
    for step in range(1, len(path)):
        found.append(path[step:])
        found.append(path[:step])
    for reach in range(1, MAX_EXTENSION + 1):
        if path[0] >= reach:
            found.append(np.concatenate((np.arange(path[0] - reach, path[0]), path)))
        if path[-1] + reach < bins:
            found.append(np.concatenate((path, np.arange(path[-1] + 1, path[-1] + 1 + reach))))

    edges = [(guide.donor[at], graph.acceptor[at]) for at in range(len(guide.donor)) if guide.used[at]]
    for step in range(1, len(path)):
        if path[step] != path[step - 1] + 1:
            edges.append((path[step - 1], path[step - 1] + 1))
            edges.append((path[step] - 1, path[step]))
            found.append(np.concatenate((path[: step - 1], np.arange(path[step - 1], path[step]), path[step:])))
    for left, right in edges:
        if (on[left] or on[right]) and not (on[left] and on[right] and path[np.searchsorted(path, left) + 1] == right):
            before = walk(guide.onward[0], left, on)[::-1]
            after = walk(guide.onward[1], right, on)
            head = path[: np.searchsorted(path, before[0]) * on[before[0]]]
            tail = path[np.searchsorted(path, after[-1]) + 1 if on[after[-1]] else len(path) :]
            found.append(np.concatenate((head, before, after, tail)))
            if not on[right]:  # or it ends in the exon that it enters
                found.append(np.concatenate((head, before, after[: _run(after)])))
            if not on[left]:
                found.append(np.concatenate((before[len(before) - _run(-before[::-1]) :], after, tail)))

    for template in templates:
        other = np.flatnonzero(template)
        for at in range(len(other)):
            if on[other[at]]:
                step = np.searchsorted(path, other[at])
                if at and (step == 0 or path[step - 1] != other[at - 1]):
                    found.append(np.concatenate((other[:at], path[step:])))
                if at + 1 < len(other) and (step + 1 == len(path) or path[step + 1] != other[at + 1]):
                    found.append(np.concatenate((path[:step], other[at:])))
    return found


@kernel
def _run(bins: np.ndarray) -> int:
    """How many of the first bins touch."""
    count = 1
    while count < len(bins) and bins[count] == bins[count - 1] + 1:
        count += 1
    return count


@kernel
def _scored(
    graph: Graph, protocol: Protocol, guide: Guide, basis: Basis, templates: np.ndarray, path: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The path's neighbours, their scores, and a hash of each one's intron chain."""
    paths = _neighbours(graph, guide, path, templates)
    room = graph.events + 2 * len(graph.size)
    event = np.empty(room, np.int64)
    rate = np.empty(room)
    along = np.empty(len(basis.abundance))
    scores = np.full(len(paths), -np.inf)
    chains = np.zeros(len(paths), np.uint64)
    for index in range(len(paths)):
        used = expose_path(graph, protocol, paths[index], event, rate)
        if used > 0 and protocol.shorter[min(graph.size[paths[index]].sum(), MAX_FRAGMENT)] >= MIN_FITTING:
            cost, chain = _cost_and_chain(guide, paths[index], event[:used], len(graph.size))
            scores[index] = _gain(basis, event[:used], rate[:used], along) - cost
            chains[index] = chain
    return paths, scores, chains


@kernel
def maximise(
    graph: Graph, protocol: Protocol, guide: Guide, basis: Basis, templates: np.ndarray, path: np.ndarray, worth: float
) -> tuple[np.ndarray, float, float]:
    """The best path reached from `path`, its score, and its intron chain's part of the neighbours' posterior mass.

    It gives up on a path whose neighbours all score under `worth`.
    """
    paths, scores, chains = _scored(graph, protocol, guide, basis, templates, path)
    for _ in range(MAX_SWEEPS):
        if scores.max() < max(worth, scores[0] + 1e-6):
            break
        paths, scores, chains = _scored(graph, protocol, guide, basis, templates, paths[scores.argmax()])
    best = scores.argmax()
    if scores[best] < worth:
        return path, -np.inf, 0.0
    order = np.argsort(scores)  # a path that two moves lead to counts once
    mass = np.exp((scores[order] - scores[best]) / TEMPERATURE)
    mass[:-1] *= mass[1:] > mass[:-1] * (1 + 1e-9)
    return paths[best].copy(), scores[best], mass[chains[order] == chains[best]].sum() / mass.sum()


@kernel
def mark_follows(graph: Graph, path: np.ndarray, follows: np.ndarray) -> None:
    previous = -1
    for step in range(1, len(path)):
        if path[step] != path[step - 1] + 1:
            junction = junction_between(graph.first_out, graph.acceptor, path[step - 1], path[step])
            if previous >= 0:
                follows[previous, junction] = True
            previous = junction
