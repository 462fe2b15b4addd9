"""Candidates for a locus, generated from the likelihood's gradient and the reads' phasing.

Paths are added one at a time while any pays its cost; then each is taken out and sought afresh. Near a fit, the
likelihood of `models.sparsity` is that of weighted least squares, with the variance mean + v mean^2.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.optimize import nnls
from scipy.special import expit

from inference.discovery.graphs.locus import GraphLocus
from inference.discovery.moves import Basis, Guide, mark_follows, maximise, walk
from models.geometry.events import Protocol, exposures

ISOFORM_COST = 8.0  # in log likelihood, like the others
NEW_END_COST = 3.0  # of ending in one particular bin, where no known transcript does
REPEATS = 2.0  # events in which a fragment is counted, for one fragment's worth of evidence
STRAY = 0.001  # of the deepest bin's density: the fragments that no isoform need explain
EVEN = 0.01  # the bias variance at which a step in coverage needs twice the evidence of a junction
STEEPNESS = 3.0  # of confidence in the log of the evidence
PLAIN = 40.0  # a score beyond which other seeds need not be tried
MAX_NEW, SEEDS, POLISHES = 24, 3, 2
SURPRISE = 3.0  # sds by which an event must exceed its fit to seed a search


class Problem(NamedTuple):
    locus: GraphLocus
    protocol: Protocol
    guide: Guide
    counts: np.ndarray
    noise: np.ndarray
    weight: np.ndarray  # (event,) 0 for one that others repeat
    bias_variance: np.ndarray  # v (event,)
    fixed: np.ndarray  # exposures of the known paths, then of the unspliced locus


class LeastSquaresFit(NamedTuple):
    abundance: np.ndarray  # of the fixed paths, then the new
    mean: np.ndarray
    basis: Basis


class Found(NamedTuple):
    path: np.ndarray
    score: float
    confidence: float


def _guide(locus: GraphLocus, protocol: Protocol, counts: np.ndarray) -> Guide:
    graph = locus.graph
    bins = locus.bins
    junctions = len(locus.donor)
    end_cost = np.full((2, bins), NEW_END_COST * bool(locus.known))
    follows = np.full((junctions, junctions), not locus.known)
    for path in locus.known:
        end_cost[[0, 1], path[[0, -1]]] = 0
        mark_follows(graph, path, follows)
    # LibraryReads from one bin into the next: what the thinner of the two holds, and no junction accounts for.
    density = (counts[:bins] + counts[bins : 2 * bins]) * protocol.read_length
    density, reads = density / graph.size, counts[2 * bins : 2 * bins + junctions]
    left = np.r_[np.arange(bins - 1), locus.donor]
    right = np.r_[np.arange(1, bins), graph.acceptor]
    flow = np.r_[np.minimum(density[:-1], density[1:]), reads]
    onward = np.full((2, bins), -1)
    for side, (source, target) in enumerate([(right, left), (left, right)]):
        order = np.argsort(flow)
        order = order[flow[order] > 0.05 * density[source[order]]]
        onward[side, source[order]] = target[order]
    return Guide(end_cost, follows, onward, locus.donor, reads > 0)


def pose(
    locus: GraphLocus, protocol: Protocol, bias_variance: float, libraries: np.ndarray | slice = slice(None)
) -> Problem:
    counts = locus.pooled(libraries)
    bins = locus.bins
    junctions = len(locus.donor)
    weight = np.full(len(counts), 1 / REPEATS)
    variance = np.full(len(counts), bias_variance)
    weight[2 * bins : 2 * bins + junctions] *= locus.graph.phased < 0
    size = np.r_[locus.graph.size, locus.graph.size, np.full(len(counts) - 2 * bins, protocol.read_length)]
    variance *= np.clip(80 / size, 1, 4)  # a short stretch has fewer bases to even its bias out
    noise = STRAY * (counts[: 2 * bins] / np.maximum(size[: 2 * bins], 40)).max() * np.minimum(size, 200) + 0.05
    unspliced = np.zeros(len(counts))
    unspliced[: 2 * bins] = np.outer(locus.graph.seen, locus.graph.size).ravel()
    fixed = np.c_[exposures(locus.graph, protocol, locus.known), unspliced]
    return Problem(locus, protocol, _guide(locus, protocol, counts), counts, noise, weight, variance, fixed)


def fit(problem: Problem, paths: list[np.ndarray], mean: np.ndarray, rounds: int = 1) -> LeastSquaresFit:
    """Abundances, by least squares with weights from an earlier `mean`."""
    columns = np.c_[problem.fixed, exposures(problem.locus.graph, problem.protocol, paths)]
    for _ in range(rounds):
        # Between the fit and the count, so that a count far from its fit weighs about as in the likelihood.
        level = np.maximum(np.sqrt((mean + problem.noise) * problem.counts), mean / 2) + problem.noise + 0.5
        root_weight = np.sqrt(problem.weight / (level + problem.bias_variance * level**2))
        weighted, target = columns * root_weight[:, None], problem.counts * root_weight
        gram = weighted.T @ weighted
        root = np.linalg.cholesky(gram + np.diag(1e-8 * gram.diagonal() + 1e-30))
        abundance = nnls(root.T, dtrtri(root, lower=1)[0] @ (target @ weighted), maxiter=50 * len(root))[0]
        mean = columns @ abundance
    active = np.flatnonzero(abundance > 0)
    gram = gram[active[:, None], active]
    inverse = np.zeros((0, 0))
    if len(active):
        inverse = dtrtri(np.linalg.cholesky(gram + np.diag(1e-8 * gram.diagonal())), lower=1)[0].T.copy()
    return LeastSquaresFit(
        abundance,
        mean,
        Basis(root_weight, target - mean * root_weight, weighted[:, active] @ inverse, inverse, abundance[active]),
    )


def _seeds(problem: Problem, fitted: LeastSquaresFit, paths: list[np.ndarray]) -> list[np.ndarray]:
    """Heavy paths through the junctions and bins that are worst explained, and the most abundant isoforms."""
    locus, onward, bins = problem.locus, problem.guide.onward, problem.locus.bins
    excess = (problem.counts - fitted.mean - problem.noise) / np.sqrt(
        fitted.mean + 1 + problem.bias_variance * fitted.mean**2
    )
    by_junction = excess[2 * bins : 2 * bins + len(locus.donor)]
    by_bin = (excess[:bins] + excess[bins : 2 * bins]) / 2**0.5
    pairs = [
        (locus.donor[at], locus.graph.acceptor[at])
        for at in np.argsort(-by_junction)[:SEEDS]
        if by_junction[at] > SURPRISE
    ]
    pairs += [(at, at) for at in np.argsort(-by_bin)[:1] if by_bin[at] > SURPRISE]
    nowhere = np.zeros(bins, bool)
    seeds = [np.union1d(walk(onward[0], left, nowhere), walk(onward[1], right, nowhere)) for left, right in pairs]
    present = [*locus.known, *paths]
    abundance = np.delete(fitted.abundance, len(locus.known))
    return seeds + [present[at] for at in np.argsort(-abundance)[: SEEDS - 1] if abundance[at] > 0.1 * abundance.sum()]


def _templates(locus: GraphLocus, paths: list[np.ndarray]) -> np.ndarray:
    marks = np.zeros((len(locus.known) + len(paths), locus.bins), bool)
    for row, path in zip(marks, [*locus.known, *paths], strict=True):
        row[path] = True
    return marks


def _sharing_ends(problem: Problem, others: list[np.ndarray]) -> Guide:
    """In a locus with no known transcript, an isoform ends where the `others` do, or is as likely to end anywhere."""
    if problem.locus.known or not others:
        return problem.guide
    end_cost = np.full_like(problem.guide.end_cost, np.log(problem.locus.bins))
    for path in others:
        end_cost[[0, 1], path[[0, -1]]] = 0
    return problem.guide._replace(end_cost=end_cost)


def _probability_real(problem: Problem, found: Found) -> float:
    """A path with no new junction rests on steps in coverage, which mean the less the more uneven the library is."""
    locus, graph = problem.locus, problem.locus.graph
    junctions = exposures(graph, problem.protocol, [found.path])[2 * locus.bins : 2 * locus.bins + len(locus.donor), 0]
    needed = ISOFORM_COST * (1 if junctions[graph.phased >= 0].any() else 1 + problem.bias_variance.min() / EVEN)
    return expit(STEEPNESS * np.log(found.score / needed))


def search(problem: Problem, paths: list[np.ndarray]) -> tuple[list[Found], LeastSquaresFit]:
    """Starting with these new `paths`."""
    locus, paths = problem.locus, list(paths)
    fitted = fit(problem, paths, problem.counts, rounds=2)
    found: list[Found] = []

    def best(seeds: list[np.ndarray], others: list[np.ndarray], basis: Basis) -> Found:
        templates, guide = _templates(locus, others), _sharing_ends(problem, others)
        top = Found(np.zeros(0), -np.inf, 0)
        for seed in seeds:
            proposal = Found(*maximise(locus.graph, problem.protocol, guide, basis, templates, seed, 0.0))
            if (top := max(top, proposal, key=lambda found: found.score)).score > PLAIN:
                break
        return top

    for _ in range(POLISHES):
        before = len(paths)
        while (
            len(paths) < MAX_NEW
            and (proposal := best(_seeds(problem, fitted, paths), paths, fitted.basis)).score > ISOFORM_COST
        ):
            paths.append(proposal.path)
            fitted = fit(problem, paths, fitted.mean, rounds=2)
        if not paths or (found and len(paths) == before == 1):
            break
        found, pending = [], paths
        while pending:
            others = [earlier.path for earlier in found] + pending[1:]
            proposal = best(pending[:1], others, fit(problem, others, fitted.mean, rounds=2).basis)
            pending = pending[1:]
            if proposal.score > ISOFORM_COST:
                found.append(proposal._replace(confidence=proposal.confidence * _probability_real(problem, proposal)))
        paths = [proposal.path for proposal in found]
        fitted = fit(problem, paths, fitted.mean)
    return found, fitted


def carriers(locus: GraphLocus) -> list[np.ndarray]:
    """The few libraries that hold most of some new junction's reads, for up to `SEEDS` junctions."""
    reads = locus.counts[:, 2 * locus.bins :][:, locus.graph.phased >= 0]
    has = reads >= np.maximum(0.1 * reads.max(axis=0, initial=0), 2)
    rare = np.flatnonzero(
        has.any(axis=0)
        & (has.mean(axis=0) <= 0.25)
        & ((reads * has).sum(axis=0) > np.maximum(0.8 * reads.sum(axis=0), 10))
    )
    return [np.flatnonzero(has[:, at]) for at in rare[np.argsort(-reads.sum(axis=0)[rare])[:SEEDS]]]


def propose(
    locus: GraphLocus, protocol: Protocol, bias_variance: float
) -> tuple[list[Found], Problem, LeastSquaresFit]:
    """An isoform of a few libraries is sought in those alone, where it stands out, and then kept as it is."""
    rare: list[Found] = []
    for libraries in carriers(locus):
        settled = locus._replace(known=locus.known + [proposal.path for proposal in rare])
        rare += search(pose(settled, protocol, bias_variance, libraries), [])[0]
    problem = pose(locus, protocol, bias_variance)
    if not rare:
        found, fitted = search(problem, [])
        return found, problem, fitted
    settled = locus._replace(known=locus.known + [proposal.path for proposal in rare])
    found, fitted = search(pose(settled, protocol, bias_variance), [])
    return rare + found, problem, fit(problem, [proposal.path for proposal in rare + found], fitted.mean)
