"""One worker's task: a batch of loci, from counts to draws, left in a file to be read a library at a time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from inference.abundance import programs
from inference.abundance.chains import Chains, diagnose, sample_chunk, whole_chains
from inference.abundance.counts import Study
from inference.abundance.padding import Chunk, make_chunks
from inference.abundance.posteriors import Posterior, bias_variance, findings_of, fit_apart, fit_pooled, given_bias
from inference.abundance.settings import CHAINS, Settings
from inference.engines.batching import seeds
from inference.learning.priors import Findings, Priors, default_priors

SEPARATED = 4.0  # two isoforms are told apart if the sd of one's part in their fragments is under 1 / sqrt(this)
LEAST_GROUP_FRAGMENTS, LEAST_GROUP_SHARE = 10, 0.05  # of their gene; any two isoforms with no reads look alike
TRAITS = ("converged", "steps", "support", "spread", "bias_variance", "acceptance", "r_hat", "ess", "divergences")


def record_type(settings: Settings) -> np.dtype:
    """What is kept of one transcript in one library. Draws are log abundances less the log of their mode."""
    numbers = [(name, "f4") for name in ("counts", "length", "variance", "covariance", "pooled", "unpooled")]
    draws = [("pooled_draws", "f2", (settings.draws,)), ("unpooled_draws", "f2", (settings.unpooled_draws,))]
    return np.dtype(numbers + draws, align=True)


class Fitted(NamedTuple):
    path: Path  # its records (library, transcript); beside it, `exons` and `junctions` (library, ...)
    traits: pd.DataFrame  # indexed by row of the annotation; `group` is the row of a group's first member
    fates: np.ndarray  # (library, fate)
    exons: pd.DataFrame
    junctions: pd.DataFrame
    chains: list[Chains]


def survey_batch(study: Study, settings: Settings, rows: np.ndarray, number: int) -> list[Findings]:
    loci, counts, *_ = study.batch(rows)
    chunks = make_chunks(loci, counts, np.ones(len(loci.start), bool), settings.per_sample_bias, number % 2 == 1)
    return [findings_of(chunk, fit_apart(chunk, default_priors(len(counts)))) for chunk in chunks]


def _groups(apart: Posterior, rows: np.ndarray) -> np.ndarray:
    """For each isoform (locus, isoform), the least row among those that the reads cannot tell it from."""
    assigned, spliced = apart.residuals.assigned.sum(axis=1), rows >= 0
    of_gene = (apart.locus.spliced @ assigned[..., None]).swapaxes(1, 2) @ apart.locus.spliced
    least = np.maximum(LEAST_GROUP_SHARE * np.minimum(of_gene, of_gene.swapaxes(1, 2)), LEAST_GROUP_FRAGMENTS)
    deep = assigned[:, :, None] + assigned[:, None] >= least
    locus, one, other = np.nonzero(
        (apart.residuals.separation < SEPARATED) & deep & spliced[:, :, None] & spliced[:, None]
    )
    links = coo_array(
        (np.ones(len(locus)), (locus * rows.shape[1] + one, locus * rows.shape[1] + other)), [rows.size] * 2
    )
    count, component = connected_components(links, directed=False)
    least = np.full(count, rows.max())
    np.minimum.at(least, component, rows.ravel())
    return least[component].reshape(rows.shape)


def _estimates(chunk: Chunk, apart: Posterior, pooled: Posterior) -> dict[str, np.ndarray]:
    """Each (locus, library, isoform). An exon table counts a fragment several times, which `scale` undoes."""
    residuals, exposure = apart.residuals, chunk.locus.exposure.sum(axis=2)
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


def _traits(apart: Posterior, pooled: Posterior, variance: np.ndarray) -> dict[str, np.ndarray]:
    precision = np.median(pooled.locus.precision @ pooled.locus.spliced, axis=1)
    return {
        "converged": (apart.mode.converged & pooled.mode.converged)[:, None],
        "steps": np.maximum(apart.mode.steps, pooled.mode.steps)[:, None],
        "support": pooled.residuals.support,
        "spread": np.where(precision > 0, precision, np.nan) ** -0.5,
        "bias_variance": variance[:, None],
    }


def _fit_chunk(
    chunk: Chunk, rows: np.ndarray, identity: np.ndarray, priors: Priors, settings: Settings, chosen: bool
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], list[Chains]]:
    apart = fit_apart(chunk, priors)
    variance = bias_variance(chunk, apart, priors)
    pooled = fit_pooled(chunk, apart, priors, variance, settings.pool)
    estimates, traits = (
        _estimates(chunk, apart, pooled),
        _traits(apart, pooled, variance) | {"group": _groups(apart, rows)},
    )
    if not settings.draws:
        return estimates, traits, []

    def draw(posterior: Posterior, stream: int, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        own = seeds(settings.seed, stream, identity)
        values, acceptance = programs.draw(
            posterior.log_abundance, posterior.locus, own, wanted=wanted, draws=settings.draws
        )
        return values[..., :wanted], acceptance[:, None]

    estimates["unpooled_draws"] = draw(apart._replace(locus=given_bias(apart)), 0, settings.unpooled_draws)[0]
    mode = pooled.log_abundance[: chunk.distinct]
    if settings.nuts and (chosen or settings.chosen is None):
        values, diverging = sample_chunk(chunk, pooled, seeds(settings.seed, 1, identity), settings.draws)
        traits |= diagnose(values, diverging)
        thinned = values[:, :, np.linspace(0, values.shape[2] - 1, settings.draws // CHAINS, dtype=int)]
        estimates["pooled_draws"] = (
            np.moveaxis(thinned.reshape(len(mode), -1, *mode.shape[1:]), 1, -1) - mode[..., None]
        )
    else:
        estimates["pooled_draws"], traits["acceptance"] = draw(pooled, 1, settings.draws)
        if not chosen:
            return estimates, traits, []
        values = np.moveaxis(estimates["pooled_draws"][: len(mode)] + mode[..., None], -1, 1)[:, None]
        diverging = np.zeros(values.shape[:3], bool)
    chains = whole_chains(chunk, rows, pooled, values, diverging, seeds(settings.seed, 2, identity)) if chosen else []
    return estimates, traits, chains


def fit_batch(study: Study, priors: Priors, settings: Settings, scratch: Path, rows: np.ndarray, number: int) -> Fitted:
    loci, counts, exons, junctions = study.batch(rows)
    path, spliced = scratch / f"batch{number}.npy", loci.transcript >= 0
    rows, place = loci.transcript[spliced], np.where(spliced, spliced.cumsum() - 1, -1)
    records = np.zeros((len(counts), len(rows)), record_type(settings))
    records["length"] = [own.lengths[spliced] for own in counts]
    traits = {name: np.full(len(rows), np.nan) for name in TRAITS} | {"group": rows.copy()}

    chosen, chains = np.zeros(len(loci.start), bool), []
    if settings.chosen is not None:
        chosen = np.logical_or.reduceat(settings.chosen[loci.transcript] & spliced, loci.first_isoform[:-1])
    for whole in (False, True)[: 1 + chosen.any()]:
        for chunk in make_chunks(loci, counts, chosen == whole, settings.per_sample_bias, number % 2 == 1):
            own = np.where(chunk.isoform >= 0, loci.transcript[chunk.isoform], -1)
            identity = (3 * loci.start + loci.lane + 1)[chunk.members]
            estimates, found, more = _fit_chunk(chunk, own, identity, priors, settings, whole)
            locus, isoform = np.nonzero(own[: chunk.distinct] >= 0)
            at = place[chunk.isoform[locus, isoform]]
            for name, values in estimates.items():
                records[name][:, at] = values[locus, :, isoform].swapaxes(0, 1)
            for name, values in found.items():
                traits[name][at] = values[locus, isoform % values.shape[1]]
            chains += more
    np.save(path, records)
    np.save(path.with_suffix(".exons.npy"), np.array([own.exon_counts for own in counts], np.float32))
    np.save(path.with_suffix(".junctions.npy"), np.array([own.junction_counts for own in counts], np.float32))
    return Fitted(path, pd.DataFrame(traits, rows), np.array([own.fates for own in counts]), exons, junctions, chains)
