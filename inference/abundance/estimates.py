"""A chunk of loci, from counts to everything that is reported of its isoforms.

It is fitted twice: with the libraries unpooled, and then with their isoform shares pooled.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from inference.abundance import programs
from inference.abundance.allocation import SITE
from inference.abundance.chains import Chains, sample_chunk
from inference.abundance.chunks import Chunk
from inference.abundance.misfit import coverage_misfit
from inference.abundance.programs import Fit, Survey
from inference.abundance.settings import FitSettings
from inference.engines.batching import seeds, take
from inference.engines.devices import borrowed_device
from inference.engines.model import Model
from inference.learning.priors import PriorEvidence, StudyPriors, prior_evidence, unpooled_priors
from models.arrays import Locus
from models.priors import AbundancePriors

SEPARATED = 4.0  # two isoforms are told apart if the sd of one's part in their fragments is under 1 / sqrt(this)
MIN_GROUP_FRAGMENTS, MIN_GROUP_SHARE = 10, 0.05  # of their gene; any two isoforms with no reads look alike
UNPOOLED, POOLED = range(2)  # streams of random numbers


class Unpooled(NamedTuple):
    """A chunk after its first fit, on the device."""

    locus: Locus
    priors: AbundancePriors
    fitted: Fit
    survey: Survey


class Estimates(NamedTuple):
    records: dict[str, np.ndarray]  # (locus, library, isoform, ...)
    traits: dict[str, np.ndarray]  # (locus, isoform or 1)
    chains: list[Chains]


def rough_start(loci: Locus) -> np.ndarray:
    """Log abundances (locus, library, isoform) with every fragment split by its weights alone."""
    assigned = (loci.class_counts[:, :, None] @ loci.weights)[:, :, 0]
    return np.log((assigned + 0.1) / (loci.exposure.sum(axis=2) + 1)) * loci.is_real


def fit_unpooled(chunk: Chunk, model: Model, study: StudyPriors, pool: bool) -> Unpooled:
    """Call it, and whatever takes its result, within `borrowed_device`. `pool` is for the fit that comes next."""
    priors = unpooled_priors(study, chunk.locus, chunk.predictors)
    # At the rough start any window may look strange, and would then lose its pull. So none is, in a first fit.
    ordinary = replace(priors, strange=0 * priors.strange)
    start, locus, ordinary, priors = jax.device_put((rough_start(chunk.locus), chunk.locus, ordinary, priors))
    start = programs.fit(start, locus, ordinary, model=model).parameters[SITE]
    fitted = programs.fit(start, locus, priors, model=model)
    return Unpooled(locus, priors, fitted, programs.survey(fitted, locus, priors, study=study, pool=pool, model=model))


def fit_pooled(unpooled: Unpooled, model: Model) -> Fit:
    """The final fit, under each locus's own priors."""
    return programs.fit(unpooled.survey.start, unpooled.locus, unpooled.survey.priors, model=model)


@borrowed_device()
def survey_chunk(chunk: Chunk, model: Model, study: StudyPriors) -> PriorEvidence:
    """What the chunk's loci, each taken once, say of the priors."""
    _, _, fitted, survey = fit_unpooled(chunk, model, study, pool=True)
    at_mode = fitted.parameters[SITE], survey.variance, survey.covariance, fitted.assigned
    evidence = survey.variance_evidence, survey.spread_evidence
    arrays = chunk.locus, chunk.predictors, *jax.device_get(at_mode + evidence)
    locus, predictors, log_abundance, *others = take(arrays, slice(chunk.distinct))
    return prior_evidence(locus, predictors, np.exp(log_abundance), *others)


def _groups(locus: Locus, fitted: Fit, survey: Survey, rows: np.ndarray) -> np.ndarray:
    """For each isoform (locus, isoform), the least row among those that the reads cannot tell it from."""
    assigned = fitted.assigned.sum(axis=1)
    of_gene = (locus.spliced @ assigned[..., None]).swapaxes(1, 2) @ locus.spliced
    needed = np.maximum(MIN_GROUP_SHARE * np.minimum(of_gene, of_gene.swapaxes(1, 2)), MIN_GROUP_FRAGMENTS)
    deep = assigned[:, :, None] + assigned[:, None] >= needed
    spliced = (rows[:, :, None] >= 0) & (rows[:, None] >= 0)
    member, one, other = np.nonzero((survey.separation < SEPARATED) & deep & spliced)
    first = member * rows.shape[1]
    links = coo_array((np.ones(len(member)), (first + one, first + other)), [rows.size] * 2)
    count, component = connected_components(links, directed=False)
    least = np.full(count, rows.max())
    np.minimum.at(least, component, rows.ravel())
    return least[component].reshape(rows.shape)


def _at_the_mode(chunk: Chunk, unpooled: Fit, survey: Survey, pooled: Fit) -> dict[str, np.ndarray]:
    """An exon table counts a fragment several times, which `scale` undoes."""
    real = np.s_[:, : chunk.libraries]
    exposure = chunk.locus.exposure[real].sum(axis=2)
    seen = exposure > 0
    scale = chunk.lengths / np.where(seen, exposure, 1)
    return {
        "counts": unpooled.assigned[real] * scale,
        "length": np.where(seen, unpooled.biased_length[real] * scale, chunk.lengths),
        "variance": survey.variance[real],
        "covariance": survey.covariance[real],
        "unpooled": np.exp(unpooled.parameters[SITE][real]) * seen,
        "pooled": np.exp(pooled.estimate[real]) * seen,
    }


def _traits(chunk: Chunk, unpooled: Fit, priors: AbundancePriors, pooled: Fit) -> dict[str, np.ndarray]:
    precision = np.median(priors.spread[:, : chunk.libraries] ** -2 @ chunk.locus.spliced, axis=1)
    return {
        "converged": (unpooled.converged & pooled.converged)[:, None],
        "steps": np.maximum(unpooled.steps, pooled.steps)[:, None],
        "support": 1 / np.diagonal(pooled.common_covariance, axis1=1, axis2=2),
        "spread": np.where(precision > 0, precision, np.nan) ** -0.5,
        "coverage_misfit": coverage_misfit(chunk.locus, np.exp(pooled.parameters[SITE]), pooled.expected),
        "bias_variance": priors.bias_variance[:, None],
    }


@borrowed_device()
def estimate_chunk(
    chunk: Chunk, rows: np.ndarray, identity: np.ndarray, study: StudyPriors, settings: FitSettings, chosen: bool
) -> Estimates:
    """`rows` (locus, isoform) are the annotation's, or -1. `identity` seeds each locus. `chosen` loci keep chains."""
    model = settings.method.model
    first = fit_unpooled(chunk, model, study, settings.pool)
    final = fit_pooled(first, model)
    keeps_chains = chosen or (settings.nuts is not None and settings.chosen is None)

    def draw(fitted: Fit, priors: AbundancePriors, stream: int, wanted: int) -> tuple[jax.Array, jax.Array]:
        options = {"unpooled": stream == UNPOOLED, "wanted": wanted, "draws": settings.draws, "model": model}
        return programs.draw(fitted, first.locus, priors, seeds(settings.seed, stream, identity), **options)

    drawn = {}
    if settings.draws:
        drawn["unpooled_draws"], _ = draw(first.fitted, first.priors, UNPOOLED, settings.unpooled_draws)
    if settings.draws and not keeps_chains:
        drawn["pooled_draws"], drawn["acceptance"] = draw(final, first.survey.priors, POOLED, settings.draws)
    unpooled, survey, pooled, drawn = jax.device_get((first.fitted, first.survey, final, drawn))

    traits = _traits(chunk, unpooled, survey.priors, pooled) | {"group": _groups(chunk.locus, unpooled, survey, rows)}
    records = _at_the_mode(chunk, unpooled, survey, pooled)
    chains: list[Chains] = []
    if keeps_chains:
        chain_seeds = seeds(settings.seed, POOLED, identity)
        drawn["pooled_draws"], mixed, chains = sample_chunk(
            chunk, rows, pooled, survey.priors, chain_seeds, settings, chosen
        )
        traits |= mixed
    if "acceptance" in drawn:
        traits["acceptance"] = drawn["acceptance"][:, None]
    if settings.draws:
        records["unpooled_draws"] = drawn["unpooled_draws"][:, : chunk.libraries, :, : settings.unpooled_draws]
        records["pooled_draws"] = drawn["pooled_draws"][:, : chunk.libraries]
    return Estimates(records, traits, chains)
