"""Draws from the abundance model, by `Predictive`: the Gamma bias of each window, and the fragments of each class."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci, cells
from data.groups import shares
from data.ragged import offsets, owners, spans
from design.future.expression import random_seeds
from inference.abundance.allocation import SITE
from inference.abundance.chunks import Chunk, make_chunks
from inference.abundance.studies.counts import Counts
from inference.engines.batching import as_key, batched
from inference.engines.model import Model
from inference.engines.padding import pad_libraries
from inference.engines.simulate import simulate
from inference.learning.priors import default_priors, unpooled_priors
from inference.running.methods import Method
from models.arrays import Array, Locus
from models.geometry.paths import same_sets
from models.geometry.weights import Classes
from models.priors import AbundancePriors

# Isoforms, genes, classes and windows. Drawing is cheap, so few shapes serve.
SHAPES = [(4, 2, 16, 16), (16, 4, 128, 64), (64, 16, 512, 256), (128, 96, 2048, 1024)]


def _single(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


class Geometry(NamedTuple):
    """Loci in which every class of fragments lies in one window: that of the isoforms which can give it."""

    loci: Loci
    first_class: np.ndarray  # (locus + 1,)
    weights: np.ndarray  # W of each locus in turn, as (class, isoform)
    window: np.ndarray  # (class,) among those of all loci
    exposure: np.ndarray  # E, likewise as (window, isoform)

    def counts(self, class_counts: np.ndarray) -> Counts:
        """One library's, as `fit` takes them: without the classes that have no fragments."""
        seen, (row, isoform) = class_counts > 0, cells(self.loci, self.first_class)
        first_seen = offsets(np.bincount(owners(self.first_class)[seen], minlength=len(self.loci.start)))
        classes = Classes(first_seen, _single(class_counts[seen]), _single(shares(row, self.weights)[seen[row]]))
        by_window = np.bincount(self.window, class_counts, len(self.loci.window_bases))
        lengths = np.bincount(isoform, self.weights, len(self.loci.length))
        return Counts(classes, _single(by_window), _single(self.exposure), _single(lengths))


def path_geometry(loci: Loci, first_class: np.ndarray, weights: np.ndarray) -> Geometry:
    """From classes of exon paths. A window is as long as its greatest effective length."""
    row, isoform = cells(loci, first_class)
    locus = owners(first_class)
    window_locus, window = same_sets(locus, row[weights > 0], isoform[weights > 0])
    first_window = np.searchsorted(window_locus, np.arange(len(first_class)))
    first_cell = offsets(np.diff(loci.first_isoform)[window_locus])
    exposure = np.bincount(first_cell[window[row]] + isoform - loci.first_isoform[locus[row]], weights, first_cell[-1])
    loci = loci._replace(first_window=first_window, window_bases=np.maximum.reduceat(exposure, first_cell[:-1]))
    return Geometry(loci, first_class, weights, window, exposure)


def piece_windows(loci: Loci) -> np.ndarray:
    """The window, among those of all loci, of each of the isoforms' pieces."""
    return (loci.first_window[owners(loci.first_boundary)] + loci.window)[loci.piece]


def exon_geometry(loci: Loci) -> Geometry:
    """With `fit`'s windows of exon pieces, each of which is one class."""
    isoform, locus = owners(loci.first_piece), owners(loci.first_window)
    first_cell, window = offsets(np.diff(loci.first_isoform)[locus]), piece_windows(loci)
    cell = first_cell[window] + isoform - loci.first_isoform[locus[window]]
    exposure = np.bincount(cell, np.diff(loci.boundary)[loci.piece], first_cell[-1])
    return Geometry(loci, loci.first_window, exposure, np.arange(len(locus)), exposure)


def _draw(locus: Locus, priors: AbundancePriors, log_abundance: Array, seed: Array, site: str, model: Model) -> Array:
    return simulate(partial(model, locus, priors), as_key(seed), "counts", {SITE: log_abundance})[site]


_draws = batched(_draw, double=False, static=("site", "model"))


def _chunks(geometry: Geometry, libraries: int) -> Iterator[Chunk]:
    """With every class, and with its window."""
    every = geometry.counts(np.ones(len(geometry.window)))
    every = every._replace(classes=every.classes._replace(cells=_single(geometry.weights)))
    for chunk in make_chunks(geometry.loci, [every] * libraries, shapes=SHAPES):
        at = geometry.first_class[chunk.members, None] + np.arange(chunk.locus.class_counts.shape[-1])
        window = geometry.window.take(at, mode="clip") - geometry.loci.first_window[chunk.members, None]
        is_class = at < geometry.first_class[chunk.members + 1, None]
        yield chunk._replace(locus=chunk.locus._replace(window=window * is_class))


def draw_site(
    site: str, method: Method, geometry: Geometry, abundance: np.ndarray, bias_variance: float, rng: np.random.Generator
) -> np.ndarray:
    """The `counts` (library, class) or the `bias` (1, window), given the `abundance` (library, isoform).

    `bias_variance` is the pilot's, and holds unless the method's priors state another.
    """
    first, rows = (geometry.first_class, len(abundance)) if site == "counts" else (geometry.loci.first_window, 1)
    drawn, seeds = np.zeros((rows, first[-1])), random_seeds(len(first), rng)
    study = default_priors(method.priors, len(abundance))
    log_abundance = pad_libraries(np.log(abundance + 1e-30, dtype=np.float32), axis=0)
    for chunk in _chunks(geometry, len(abundance)):
        variance = np.full(len(chunk.members), method.priors.bias_variance or bias_variance, np.float32)
        priors = replace(unpooled_priors(study, chunk.locus, chunk.predictors), bias_variance=variance)
        given = log_abundance[:, chunk.isoform].swapaxes(0, 1)
        values = np.asarray(_draws(chunk.locus, priors, given, seeds[chunk.members], site=site, model=method.model))
        sizes = np.diff(first)[chunk.members]
        is_real = np.arange(values.shape[-1]) < sizes[:, None]
        drawn[:, spans(first[chunk.members], sizes)] = values.swapaxes(0, 1)[:rows, is_real]
    return drawn
