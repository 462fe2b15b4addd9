"""A chunk of loci fitted twice: with the libraries apart, then with their isoform shares pooled."""

from typing import NamedTuple

import jax
import numpy as np

from inference.abundance import programs
from inference.abundance.padding import Chunk
from inference.engines.mode import Mode
from inference.learning.bias_dispersion import FREEST, VARIANCES, bias_shape, variance_evidence
from inference.learning.mixture import posterior_mean
from inference.learning.priors import Findings, Priors, findings
from inference.learning.spread import precisions
from models.abundance import SITE, Locus
from models.residuals import Residuals

FIXED_BIAS = 1e9  # a shape that leaves the bias no freedom
# Unpooled libraries each have a prior that evens their shares out, and together these would bend a shared bias.
# So beyond this many, the bias stiffens in proportion.
UNPOOLED_LIBRARIES = 6


class Posterior(NamedTuple):
    locus: Locus
    mode: Mode
    residuals: Residuals

    @property
    def log_abundance(self) -> np.ndarray:
        return np.asarray(self.mode.parameters[SITE], np.float32)


def _fit(start: np.ndarray, locus: Locus) -> Posterior:
    return Posterior(locus, *programs.fit(start.astype(np.float32), locus))


def _unpooled_shape(chunk: Chunk, variance: np.ndarray | float) -> np.ndarray:
    sharing = chunk.locus.exposure.shape[1] / chunk.locus.window_counts.shape[1]
    return bias_shape(chunk.window_bases, variance) * max(sharing / UNPOOLED_LIBRARIES, 1)


def fit_apart(chunk: Chunk, priors: Priors) -> Posterior:
    locus = chunk.locus._replace(
        bias_shape=_unpooled_shape(chunk, priors.typical_variance),
        concentration=np.full_like(chunk.locus.concentration, priors.concentration),
        unspliced_level=np.full_like(chunk.locus.unspliced_level, priors.unspliced_level),
    )
    return _fit(programs.rough_start(locus), locus)


def findings_of(chunk: Chunk, apart: Posterior) -> Findings:
    """What the chunk's loci, each taken once, say of the priors."""
    inputs = apart.locus, np.exp(apart.log_abundance), apart.residuals, chunk.window_bases
    return findings(*jax.tree.map(lambda values: values[: chunk.distinct], inputs))


def bias_variances(chunk: Chunk, apart: Posterior, priors: Priors) -> tuple[np.ndarray, np.ndarray]:
    """Each locus's own variance of bias over 100 bases: as much as its windows may take up, and the whole of it."""
    evidence = variance_evidence(apart.residuals, chunk.locus.window_counts, chunk.window_bases)
    allowed = posterior_mean(evidence, priors.variance_weights, VARIANCES.clip(max=FREEST))
    whole = posterior_mean(evidence, priors.variance_weights, np.sqrt(VARIANCES)) ** 2
    return allowed.astype(np.float32), whole.astype(np.float32)


def fit_pooled(chunk: Chunk, apart: Posterior, priors: Priors, variance: np.ndarray, pool: bool) -> Posterior:
    if not pool:
        return _fit(apart.log_abundance, apart.locus._replace(bias_shape=_unpooled_shape(chunk, variance[:, None])))
    locus = apart.locus._replace(bias_shape=bias_shape(chunk.window_bases, variance[:, None]))
    precision = precisions(apart.residuals, locus.spliced, priors.spread_weights)
    return _fit(apart.residuals.average, locus._replace(precision=precision))


def given_bias(apart: Posterior) -> Locus:
    """The locus with its bias fixed where it was fitted. Its error is the same in all libraries, and cancels."""
    if len(apart.residuals.bias[0]) > 1:  # unless each has its own
        return apart.locus
    exposure = (apart.locus.exposure * apart.residuals.bias[..., None]).astype(np.float32)
    return apart.locus._replace(exposure=exposure, bias_shape=np.full_like(apart.locus.bias_shape, FIXED_BIAS))
