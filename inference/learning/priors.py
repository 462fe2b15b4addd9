"""The priors that all loci share, learned from an unpooled fit of the pilot's loci."""

from typing import NamedTuple

import numpy as np

from inference.learning.bias_dispersion import FREEST, VARIANCES, variance_evidence
from inference.learning.mixture import learn_weights
from inference.learning.spread import SPREADS, main_directions, spread_evidence
from models.abundance import Locus
from models.residuals import Residuals

DEEP = 200  # fragments of a gene in one library, for its shares to be taken as measured
CONCENTRATIONS = np.geomspace(0.15, 2, 40)
DEFAULT_CONCENTRATION, DEFAULT_UNSPLICED, DEFAULT_VARIANCE = 0.5, np.log(0.02), 0.03


class Priors(NamedTuple):
    concentration: float
    unspliced_level: np.ndarray  # (library,)
    typical_variance: float  # of the Gamma bias over 100 bases
    variance_weights: np.ndarray  # over `VARIANCES`
    spread_weights: np.ndarray  # over `SPREADS`


class Findings(NamedTuple):
    """What a chunk of loci says of the priors. Genes' values are NaN in libraries where they are shallow."""

    isoforms: np.ndarray  # (gene,)
    dominance: np.ndarray  # (gene, library) the sum of squared shares
    unspliced_level: np.ndarray  # (gene, library)
    variance_evidence: np.ndarray  # (locus, variance)
    spread_evidence: np.ndarray  # (gene with several isoforms, spread)


def default_priors(libraries: int) -> Priors:
    flat = (np.full(len(grid), 1 / len(grid)) for grid in (VARIANCES, SPREADS))
    return Priors(DEFAULT_CONCENTRATION, np.full(libraries, DEFAULT_UNSPLICED), DEFAULT_VARIANCE, *flat)


def findings(locus: Locus, abundance: np.ndarray, residuals: Residuals, window_bases: np.ndarray) -> Findings:
    def by_gene(values: np.ndarray, members: np.ndarray) -> np.ndarray:
        return (members @ values.swapaxes(1, 2))[locus.spliced.any(axis=2)]

    total = np.where(by_gene(residuals.assigned, locus.spliced) >= DEEP, by_gene(abundance, locus.spliced), np.nan)
    unspliced = by_gene(abundance, locus.unspliced)
    return Findings(
        by_gene(np.ones_like(abundance), locus.spliced)[:, 0],
        by_gene(abundance**2, locus.spliced) / total**2,
        np.log(np.where(unspliced > 0, unspliced, np.nan) / total),
        variance_evidence(residuals, locus.window_counts, window_bases),
        spread_evidence(main_directions(residuals, locus.spliced)),
    )


def _concentration(isoforms: np.ndarray, dominance: np.ndarray) -> float:
    """Under Dirichlet(c) shares of K isoforms, the sum of their squares averages (c + 1) / (K c + 1)."""
    measured = (isoforms > 1) & ~np.isnan(dominance).all(axis=1)
    expected = (CONCENTRATIONS[:, None] + 1) / (CONCENTRATIONS[:, None] * isoforms[measured] + 1)
    misfit = (np.log(np.nanmean(dominance[measured], axis=1) / expected) ** 2).sum(axis=1)
    return float(CONCENTRATIONS[(misfit + 0.1 * np.log(CONCENTRATIONS / DEFAULT_CONCENTRATION) ** 2).argmin()])


def learn_priors(parts: list[Findings]) -> Priors:
    pooled = Findings(*map(np.concatenate, zip(*parts, strict=True)))
    levels = np.pad(pooled.unspliced_level, [(1, 0), (0, 0)], constant_values=DEFAULT_UNSPLICED)
    variance_weights = learn_weights(pooled.variance_evidence)
    return Priors(
        _concentration(pooled.isoforms, pooled.dominance),
        np.nanmedian(levels, axis=0),
        float(np.exp(variance_weights @ np.log(VARIANCES.clip(max=FREEST)))),
        variance_weights,
        learn_weights(pooled.spread_evidence),
    )
