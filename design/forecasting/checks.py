"""casper's checks of the model against the pilot."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from data.groups import totals
from design.future.predictive import MAX_MEAN, simulate_levels
from design.future.samples import Analysis, unstructured
from design.future.truth import draw_truth
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import PilotPosterior
from inference.changes.libraries import library_table
from inference.changes.preparation.least_squares import residuals
from inference.changes.preparation.tables import Tables

PREDICTIVE_DRAWS, PREDICTIVE_GENES = 19, 1000
LEVELS = np.r_[0.001, 0.01, np.linspace(0.05, 0.95, 19), 0.99, 0.999]


def _standardised(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    left = residuals(values, design)
    return left / (left.std(axis=1, keepdims=True) + 1e-12)


def _within_range(pilot: Pilot, posterior: PilotPosterior, tables: Tables, rng: np.random.Generator) -> float:
    """The share of the pilot's gene counts that lie within the range of predictive draws."""
    tested = np.flatnonzero(tables.by_name[tables.coarsest].tested)
    genes = tested[:: 1 + len(tested) // PREDICTIVE_GENES]
    measured = tables.measured(tables.coarsest).rows(genes)
    if pilot.design:  # its own effects, whatever the user states of the next study's
        posterior = posterior._replace(stated=None)
    draws = []
    for _ in range(PREDICTIVE_DRAWS):
        truth = draw_truth(pilot, posterior, genes, rng)
        levels = simulate_levels(posterior, truth, unstructured(pilot.treated), Analysis(), 1.0, rng)
        mean = totals(truth.gene, np.exp(levels.T)).T * np.exp(measured.log_length)
        draws.append(rng.poisson(np.minimum(mean, MAX_MEAN)))
    low, high = np.min(draws, axis=0) - 0.5, np.max(draws, axis=0) + 0.5
    return float(np.mean((low <= measured.fragments) & (measured.fragments <= high)))


def _quantiles(observed: np.ndarray, expected: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"level": LEVELS, "observed": np.quantile(observed, LEVELS), "expected": expected})


def check_pilot(pilot: Pilot, posterior: PilotPosterior, seed: int) -> dict[str, pd.DataFrame]:
    """Each statistic beside what the model expects; the quantiles of the residuals; and the samples' components."""
    if (tables := posterior.tables) is None:
        return {}
    rng = np.random.default_rng([seed, 4])
    design = pilot.analysed
    values = tables.by_name[tables.coarsest].log_expression(design.matrix).values
    seen = _standardised(values, design.matrix)
    normal = _standardised(rng.standard_normal(values.shape), design.matrix)
    seen_skew, normal_skew = (seen**3).mean(axis=1), (normal**3).mean(axis=1)
    in_range = _within_range(pilot, posterior, tables, rng)
    checks = {
        "residual kurtosis": [(seen**4).mean(), (normal**4).mean()],
        "mean skewness of rows": [seen_skew.mean(), normal_skew.mean()],
        "sd of skewness of rows": [seen_skew.std(), normal_skew.std()],
        "counts within the predictive range": [in_range, (PREDICTIVE_DRAWS - 1) / (PREDICTIVE_DRAWS + 1)],
    }
    means = values.mean(axis=1)
    quantiles = {
        "residual": _quantiles(seen, np.quantile(normal, LEVELS)),
        "skewness": _quantiles(seen_skew, np.quantile(normal_skew, LEVELS)),
        "row mean": _quantiles(means, means.mean() + means.std() * ndtri(LEVELS)),
    }
    treated, control = (pilot.design and pilot.design.levels) or ("treated", "control")
    groups = pd.Series(np.where(pilot.treated, treated, control), pilot.samples)
    return {
        "checks": pd.DataFrame(checks, ["observed", "expected"]).T.rename_axis("check"),
        "quantiles": pd.concat(quantiles, names=["of"]).droplevel(1),
        "pilot_samples": library_table(pilot.counts, tables, design, groups)[0],
    }
