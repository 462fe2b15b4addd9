"""A chunk of loci, from counts to everything that is reported of its isoforms."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from inference.abundance import programs
from inference.abundance.chains import Chains, diagnose, sample_chunk, whole_chains
from inference.abundance.padding import Chunk
from inference.abundance.posteriors import Posterior, bias_variances, fit_apart, fit_pooled, given_bias
from inference.abundance.settings import CHAINS, Settings
from inference.engines.batching import seeds
from inference.learning.priors import Priors
from models.isoform_bias import draw_isoform_bias

SEPARATED = 4.0  # two isoforms are told apart if the sd of one's part in their fragments is under 1 / sqrt(this)
MIN_GROUP_FRAGMENTS, MIN_GROUP_SHARE = 10, 0.05  # of their gene; any two isoforms with no reads look alike
UNPOOLED, POOLED, CHECKS, ISOFORM_BIAS = range(4)  # streams of random numbers


class Estimates(NamedTuple):
    records: dict[str, np.ndarray]  # (locus, library, isoform, ...)
    traits: dict[str, np.ndarray]  # (locus, isoform or 1)
    chains: list[Chains]


def _groups(apart: Posterior, rows: np.ndarray) -> np.ndarray:
    """For each isoform (locus, isoform), the least row among those that the reads cannot tell it from."""
    assigned = apart.residuals.assigned.sum(axis=1)
    of_gene = (apart.locus.spliced @ assigned[..., None]).swapaxes(1, 2) @ apart.locus.spliced
    needed = np.maximum(MIN_GROUP_SHARE * np.minimum(of_gene, of_gene.swapaxes(1, 2)), MIN_GROUP_FRAGMENTS)
    deep = assigned[:, :, None] + assigned[:, None] >= needed
    spliced = (rows[:, :, None] >= 0) & (rows[:, None] >= 0)
    locus, one, other = np.nonzero((apart.residuals.separation < SEPARATED) & deep & spliced)
    first = locus * rows.shape[1]
    links = coo_array((np.ones(len(locus)), (first + one, first + other)), [rows.size] * 2)
    count, component = connected_components(links, directed=False)
    least = np.full(count, rows.max())
    np.minimum.at(least, component, rows.ravel())
    return least[component].reshape(rows.shape)


def _at_the_mode(chunk: Chunk, apart: Posterior, pooled: Posterior) -> dict[str, np.ndarray]:
    """An exon table counts a fragment several times, which `scale` undoes."""
    residuals = apart.residuals
    exposure = chunk.locus.exposure.sum(axis=2)
    seen = exposure > 0
    scale = chunk.lengths / np.where(seen, exposure, 1)
    return {
        "counts": residuals.assigned * scale,
        "length": np.where(seen, residuals.biased_length * scale, chunk.lengths),
        "variance": residuals.variance,
        "covariance": residuals.covariance,
        "unpooled": np.exp(apart.log_abundance) * seen,
        "pooled": np.exp(pooled.log_abundance) * seen,
    }


def _traits(apart: Posterior, pooled: Posterior) -> dict[str, np.ndarray]:
    precision = np.median(pooled.locus.precision @ pooled.locus.spliced, axis=1)
    return {
        "converged": (apart.mode.converged & pooled.mode.converged)[:, None],
        "steps": np.maximum(apart.mode.steps, pooled.mode.steps)[:, None],
        "support": pooled.residuals.support,
        "spread": np.where(precision > 0, precision, np.nan) ** -0.5,
    }


def _draw_unpooled(apart: Posterior, own_seeds: np.ndarray, settings: Settings) -> np.ndarray:
    wanted = settings.unpooled_draws
    draws, _ = programs.draw(apart.log_abundance, given_bias(apart), own_seeds, wanted=wanted, draws=settings.draws)
    return draws[..., :wanted]


def _thinned(chains: np.ndarray, draws: int) -> np.ndarray:
    """(locus, chain, draw, library, isoform) to this many draws (locus, library, isoform, draw), chain by chain."""
    kept = chains[:, :, np.linspace(0, chains.shape[2] - 1, draws // CHAINS, dtype=int)]
    return np.moveaxis(kept.reshape(len(chains), -1, *chains.shape[3:]), 1, -1)


def estimate_chunk(
    chunk: Chunk, rows: np.ndarray, identity: np.ndarray, priors: Priors, settings: Settings, chosen: bool
) -> Estimates:
    """`rows` (locus, isoform) are the annotation's, or -1. `identity` seeds each locus. `chosen` loci keep chains."""
    apart = fit_apart(chunk, priors)
    window_variance, whole_variance = bias_variances(chunk, apart, priors)
    pooled = fit_pooled(chunk, apart, priors, window_variance, settings.pool)
    records = _at_the_mode(chunk, apart, pooled)
    traits = _traits(apart, pooled) | {"bias_variance": window_variance[:, None], "group": _groups(apart, rows)}
    if not settings.draws:
        return Estimates(records, traits, [])

    def stream(number: int) -> np.ndarray:
        return seeds(settings.seed, number, identity)

    def isoform_bias(draws: int) -> np.ndarray:
        return draw_isoform_bias(whole_variance, stream(ISOFORM_BIAS), rows.shape[1], draws)[: chunk.distinct]

    records["unpooled_draws"] = _draw_unpooled(apart, stream(UNPOOLED), settings)
    mode = pooled.log_abundance[: chunk.distinct, ..., None]
    if settings.nuts and (chosen or settings.chosen is None):
        values, diverging = sample_chunk(chunk, pooled, stream(POOLED), settings.draws)
        traits |= diagnose(values, diverging)
        draws = _thinned(values, settings.draws) - mode
    else:
        draws, acceptance = programs.draw(
            pooled.log_abundance, pooled.locus, stream(POOLED), wanted=settings.draws, draws=settings.draws
        )
        draws, traits["acceptance"] = draws[: chunk.distinct], acceptance[:, None]
        if chosen:
            values = np.moveaxis(draws + mode, -1, 1)[:, None]
            diverging = np.zeros(values.shape[:3], bool)
    records["pooled_draws"] = draws + isoform_bias(settings.draws)[:, None]
    if not chosen:
        return Estimates(records, traits, [])
    by_draw = isoform_bias(values.shape[1] * values.shape[2]).swapaxes(1, 2).reshape(*values.shape[:3], 1, -1)
    return Estimates(records, traits, whole_chains(rows, pooled, values, by_draw, diverging, stream(CHECKS)))
