"""From a chromosome's loci to its isoforms, known and new, with their fragments in each library."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from data.sequence import Genome
from inference.discovery import blasso
from inference.discovery.chromosome import Reads, chromosome_loci
from inference.discovery.layout import Known, Layout
from inference.discovery.locus import LEAST_FRAGMENTS, Locus
from inference.discovery.search import REPEATS, Fitted, Found, Problem, fit, pose, propose
from inference.discovery.selection import candidates, find_modes, map_loci
from models.events import Protocol
from models.sparsity import Candidates

DEEP = 100.0  # fragments in an event, for its misfit to be put down to bias


class Settings(NamedTuple):
    protocol: Protocol
    bias_variance: float
    blasso: bool
    power: float
    chosen: np.ndarray | None  # by row of the annotation: its locus is kept for NUTS or for a plot
    most_loci: int | None = None  # of a chromosome, for a rough pass


class Isoform(NamedTuple):
    row: int  # of the annotation, or -1 if it is new
    strand: int
    exons: np.ndarray  # (exon, 2) within the chromosome
    fragments: np.ndarray  # (library,)
    length: float  # effective
    junction_reads: float  # across its weakest junction, or its weakest new one
    confidence: float


class Searched(NamedTuple):
    layout: Layout
    problem: Problem
    found: list[Found]
    fitted: Fitted


class Kept(NamedTuple):
    """A chosen locus."""

    candidates: Candidates
    isoforms: list[Isoform]
    sparsity_path: Any  # a `blasso.Path`, if that was the method


def _search(layout: Layout, locus: Locus, settings: Settings) -> Searched:
    if locus.counts[:, : 2 * locus.bins].sum() >= LEAST_FRAGMENTS * locus.graph.seen.sum() and (
        len(locus.donor) or not locus.known
    ):
        found, problem, fitted = propose(locus, settings.protocol, settings.bias_variance)
        return Searched(layout, problem, found, fitted)
    problem = pose(locus, settings.protocol, settings.bias_variance)
    return Searched(layout, problem, [], fit(problem, [], problem.counts))


def misfits(searched: Searched) -> np.ndarray:
    """The squared relative errors of the deep bins, less Poisson's part."""
    bins, mean = searched.problem.locus.bins, searched.fitted.mean
    deep = np.flatnonzero((mean[: 2 * bins] > DEEP) & (np.tile(searched.problem.locus.graph.size, 2) >= 40))
    return np.c_[(searched.problem.counts[deep] - mean[deep]) ** 2 / mean[deep] ** 2, 1 / mean[deep]]


def _describe(
    searched: Searched, path: np.ndarray, row: int, fragments: np.ndarray, length: float, confidence: float
) -> Isoform:
    locus = searched.problem.locus
    jumps = np.flatnonzero(np.diff(path) > 1)
    exons = np.c_[locus.edge[path[np.r_[0, jumps + 1]]], locus.edge[path[np.r_[jumps, -1]] + 1]]
    keys = locus.donor * locus.bins + locus.graph.acceptor
    own = np.searchsorted(keys, path[jumps] * locus.bins + path[jumps + 1])
    reads, new = searched.problem.counts[2 * locus.bins + own], locus.graph.phased[own] >= 0
    strand = locus.graph.lane or int(np.sign(locus.graph.strand[own].sum()))
    return Isoform(
        row,
        strand,
        exons,
        fragments,
        length,
        (reads[new] if new.any() else reads).min() if len(own) else np.nan,
        confidence,
    )


def _by_blasso(loci: list[Searched], settings: Settings) -> tuple[list[Searched], list[Any]]:
    """Selection among all paths, or among those of the search where all would be too many."""
    options, posed = [], []
    for searched in loci:
        templates = searched.problem.locus.known + [own.path for own in searched.found]
        options.append(paths := blasso.all_paths(searched.problem.locus, templates) or templates)
        own = candidates(searched.problem, paths, np.ones(len(paths), bool), settings.power)[0]
        unspliced = (
            searched.fitted.abundance[len(searched.problem.locus.known)]
            * searched.problem.fixed[: len(own.exposure), -1]
        )
        noise = own.noise.sum(axis=0, keepdims=True) + unspliced
        posed.append(
            own._replace(
                counts=own.counts.sum(axis=0, keepdims=True), noise=noise, penalty=np.append(np.ones(len(paths)), 0)
            )
        )
    traces, results = map_loci(blasso.trace_paths, posed, 1), []
    for searched, paths, trace in zip(loci, options, traces, strict=True):
        size, statistic = blasso.select(trace, REPEATS)
        known = {path.tobytes() for path in searched.problem.locus.known}
        kept = [paths[at] for at in np.flatnonzero(trace.fragments[size])]
        found = [Found(path, statistic / 2, expit(statistic / 8)) for path in kept if path.tobytes() not in known]
        fitted = fit(searched.problem, [own.path for own in found], searched.fitted.mean, rounds=2)
        results.append(searched._replace(found=found, fitted=fitted))
    return results, traces


def find_isoforms(
    libraries: list[Reads], genome: Genome | None, settings: Settings, contig: int, known: Known
) -> tuple[list[list[Isoform]], list[Kept], np.ndarray]:
    """Each locus's isoforms; the chosen loci; and the `misfits` of all."""
    loci = [
        _search(layout, locus, settings)
        for layout, locus in islice(chromosome_loci(libraries, genome, contig, known), settings.most_loci)
    ]
    loci = [searched for searched in loci if searched.found or searched.problem.locus.known]
    errors = np.concatenate([np.zeros((0, 2)), *map(misfits, loci)])
    traces = [None] * len(loci)
    if settings.blasso:
        spliced = [at for at, searched in enumerate(loci) if len(searched.problem.locus.donor)]
        for at, searched, trace in zip(spliced, *_by_blasso([loci[at] for at in spliced], settings), strict=True):
            loci[at], traces[at] = searched, trace

    posed, starts, members = [], [], []
    for layout, problem, found, fitted in loci:
        locus = problem.locus
        abundance = np.r_[np.delete(fitted.abundance, len(locus.known)), fitted.abundance[len(locus.known)]]
        rows = np.r_[layout.known.rows[locus.known_index], np.full(len(found), -1)]
        paths = locus.known + [own.path for own in found]
        confidence = [1.0] * len(locus.known) + [own.confidence for own in found]
        used = np.flatnonzero((abundance[:-1] > 0) | (rows < 0))
        own, lengths = candidates(problem, [paths[at] for at in used], rows[used] < 0, settings.power)
        depth = locus.counts.sum(axis=1, keepdims=True)
        posed.append(own)
        starts.append((depth / depth.sum() * (abundance[[*used, -1]] * lengths + 0.1)).astype(np.float32))
        members.append(
            [(paths[at], rows[at], length, confidence[at]) for at, length in zip(used, lengths, strict=False)]
        )

    isoforms, kept = [], []
    for searched, own, locus_members, fragments, trace in zip(
        loci, posed, members, map_loci(find_modes, posed, 64, starts), traces, strict=True
    ):
        described = [
            _describe(searched, path, row, fragments[:, at].astype(np.float32), length, sure)
            for at, (path, row, length, sure) in enumerate(locus_members)
        ]
        isoforms.append(described)
        if (
            settings.chosen is not None
            and settings.chosen[searched.layout.known.rows[searched.problem.locus.known_index]].any()
        ):
            kept.append(Kept(own, described, trace))
    return isoforms, kept, errors
