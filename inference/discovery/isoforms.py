"""From a chromosome's loci to its isoforms, known and new, with their fragments in each library."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from data.annotation.genome import Genome
from inference.discovery import blasso
from inference.discovery.graphs.chromosome import LibraryReads, chromosome_loci
from inference.discovery.graphs.layout import GraphLayout, Known
from inference.discovery.graphs.locus import MIN_FRAGMENTS, GraphLocus
from inference.discovery.search import REPEATS, Found, LeastSquaresFit, Problem, fit, pose, propose
from inference.discovery.selection import candidates, find_modes, map_loci
from inference.running.methods import Method
from models.arrays import Candidates
from models.geometry.events import Protocol

DEEP = 100.0  # fragments in an event, for its misfit to be put down to bias
MAX_AT_ONCE = 64  # loci


class SearchSettings(NamedTuple):
    method: Method
    protocol: Protocol
    bias_variance: float
    blasso: bool = False
    chosen: np.ndarray | None = None  # by row of the annotation: its locus is kept for NUTS or for a plot
    max_loci: int | None = None  # of a chromosome, for a rough pass
    # Only each locus's main isoform is kept, to learn bias on. Before that is known, others mimic 3' decay.
    is_draft: bool = False


class Isoform(NamedTuple):
    row: int  # of the annotation, or -1 if it is new
    strand: int
    exons: np.ndarray  # (exon, 2) within the chromosome
    fragments: np.ndarray  # (library,)
    length: float  # effective
    junction_reads: float  # across its weakest junction, or its weakest new one
    confidence: float

    @property
    def molecules(self) -> np.ndarray:
        return self.fragments / self.length


class Searched(NamedTuple):
    layout: GraphLayout
    problem: Problem
    found: list[Found]
    fitted: LeastSquaresFit

    @property
    def locus(self) -> GraphLocus:
        return self.problem.locus


class Member(NamedTuple):
    """A path that takes part in a locus's last fit."""

    path: np.ndarray
    row: int  # as in `Isoform`
    confidence: float


class Posed(NamedTuple):
    """A locus's last fit. Its candidates are the `members`, then the unspliced locus."""

    members: list[Member]
    candidates: Candidates
    lengths: np.ndarray  # effective
    start: np.ndarray  # (library, candidate) fragments


class Kept(NamedTuple):
    """A chosen locus."""

    candidates: Candidates
    isoforms: list[Isoform]
    sparsity_path: blasso.Path | None


def _search(layout: GraphLayout, locus: GraphLocus, settings: SearchSettings) -> Searched:
    deep = locus.counts[:, : 2 * locus.bins].sum() >= MIN_FRAGMENTS * locus.graph.seen.sum()
    if deep and (len(locus.donor) or not locus.known):
        found, problem, fitted = propose(locus, settings.protocol, settings.bias_variance)
        return Searched(layout, problem, found, fitted)
    problem = pose(locus, settings.protocol, settings.bias_variance)
    return Searched(layout, problem, [], fit(problem, [], problem.counts))


def misfits(searched: Searched) -> np.ndarray:
    """The squared relative errors of the deep bins, less Poisson's part."""
    bins, mean = searched.locus.bins, searched.fitted.mean
    deep = np.flatnonzero((mean[: 2 * bins] > DEEP) & (np.tile(searched.locus.graph.size, 2) >= 40))
    return np.c_[(searched.problem.counts[deep] - mean[deep]) ** 2 / mean[deep] ** 2, 1 / mean[deep]]


def _describe(searched: Searched, member: Member, fragments: np.ndarray, length: float) -> Isoform:
    locus, path = searched.locus, member.path
    jumps = np.flatnonzero(path[1:] > path[:-1] + 1)
    exons = np.empty((len(jumps) + 1, 2), np.int64)
    exons[0, 0], exons[1:, 0] = path[0], path[jumps + 1]
    exons[-1, 1], exons[:-1, 1] = path[-1] + 1, path[jumps] + 1
    keys = locus.donor * locus.bins + locus.graph.acceptor
    junctions = np.searchsorted(keys, path[jumps] * locus.bins + path[jumps + 1])
    reads, new = searched.problem.counts[2 * locus.bins + junctions], locus.graph.phased[junctions] >= 0
    weakest = (reads[new] if new.any() else reads).min() if len(junctions) else np.nan
    strand = locus.graph.strand_group or int(np.sign(locus.graph.strand[junctions].sum()))
    return Isoform(member.row, strand, locus.edge[exons], fragments, length, weakest, member.confidence)


def _as_one_library(searched: Searched, paths: list[np.ndarray]) -> Candidates:
    """For BLasso. The unspliced locus joins the noise, at the level that the search found."""
    known = {path.tobytes() for path in searched.locus.known}
    posed = candidates(searched.problem, paths, np.array([path.tobytes() not in known for path in paths]))[0]
    unspliced = searched.fitted.abundance[len(searched.locus.known)] * searched.problem.fixed[: len(posed.exposure), -1]
    return posed._replace(
        exposure=posed.exposure[:, :-1],
        is_new=posed.is_new[:-1],
        counts=posed.counts.sum(axis=0, keepdims=True),
        noise=posed.noise.sum(axis=0, keepdims=True) + unspliced,
        sequenced=np.ones(1),
    )


def _by_blasso(loci: list[Searched], power: float) -> Iterator[tuple[Searched, blasso.Path]]:
    """Selection among all paths, or among those of the search where all would be too many."""
    options = []
    for searched in loci:
        templates = searched.locus.known + [proposal.path for proposal in searched.found]
        options.append(blasso.all_paths(searched.locus, templates) or templates)
    posed = [_as_one_library(searched, paths) for searched, paths in zip(loci, options, strict=True)]
    traces = map_loci(partial(blasso.trace_paths, power=power), posed, 1)
    for searched, paths, locus, trace in zip(loci, options, posed, traces, strict=True):
        size, statistic = blasso.select(trace, REPEATS)
        new = [
            path
            for path, is_new, amount in zip(paths, locus.is_new, trace.fragments[size], strict=False)
            if is_new and amount
        ]
        found = [Found(path, statistic / 2, expit(statistic / 8)) for path in new]
        fitted = fit(searched.problem, new, searched.fitted.mean, rounds=2)
        yield searched._replace(found=found, fitted=fitted), trace


def _pose_last_fit(searched: Searched) -> Posed:
    """With the new paths, and those known ones that the search gave any abundance."""
    locus = searched.locus
    known, (unspliced,), new = np.split(searched.fitted.abundance, [len(locus.known), len(locus.known) + 1])
    rows = searched.layout.known.rows[locus.known_index]
    members = [Member(locus.known[at], rows[at], 1.0) for at in np.flatnonzero(known)]
    members += [Member(proposal.path, -1, proposal.confidence) for proposal in searched.found]
    is_new = np.array([member.row < 0 for member in members], bool)
    posed, lengths = candidates(searched.problem, [member.path for member in members], is_new)
    depth = locus.counts.sum(axis=1, keepdims=True)
    fragments = np.concatenate([known[known > 0], new, [unspliced]]) * lengths + 0.1
    return Posed(members, posed, lengths, (depth / depth.sum() * fragments).astype(np.float32))


def find_isoforms(
    libraries: list[LibraryReads], genome: Genome | None, settings: SearchSettings, contig: int, known: Known
) -> tuple[list[list[Isoform]], list[Kept], np.ndarray]:
    """Each locus's isoforms; the chosen loci; and the `misfits` of all."""
    laid_out = islice(chromosome_loci(libraries, genome, contig, known), settings.max_loci)
    loci = [_search(layout, locus, settings) for layout, locus in laid_out]
    loci = [searched for searched in loci if searched.found or searched.locus.known]
    errors = np.concatenate([np.zeros((0, 2)), *map(misfits, loci)])
    traces, (_, model, priors) = {}, settings.method
    if settings.blasso:
        spliced = [at for at, searched in enumerate(loci) if len(searched.locus.donor)]
        for at, selected in zip(spliced, _by_blasso([loci[at] for at in spliced], priors.power), strict=True):
            loci[at], traces[at] = selected

    posed = [_pose_last_fit(searched) for searched in loci]
    program = partial(find_modes, model=model, priors=priors)
    modes = map_loci(
        program, [problem.candidates for problem in posed], MAX_AT_ONCE, [problem.start for problem in posed]
    )
    isoforms, kept = [], []
    for at, (searched, problem, fragments) in enumerate(zip(loci, posed, modes, strict=True)):
        columns = zip(problem.members, fragments[: len(libraries)].T.astype(np.float32), problem.lengths, strict=False)
        isoforms.append([_describe(searched, *column) for column in columns])
        if settings.is_draft:
            isoforms[-1] = [max(isoforms[-1], key=lambda isoform: isoform.fragments.sum())]
        if (
            settings.chosen is not None
            and settings.chosen[searched.layout.known.rows[searched.locus.known_index]].any()
        ):
            kept.append(Kept(problem.candidates, isoforms[-1], traces.get(at)))
    return isoforms, kept, errors
