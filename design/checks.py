"""casper's checks of the model against the pilot."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from design.calls import Analysis, simulate_levels
from design.pilot import Pilot
from design.truth import Beliefs, draw_truth
from inference.changes.pipeline import library_table

PREDICTIVE_DRAWS = 19
LEVELS = np.r_[0.001, 0.01, np.linspace(0.05, 0.95, 19), 0.99, 0.999]


def _standardised(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    residuals = values - values @ design @ np.linalg.pinv(design)
    return residuals / (residuals.std(axis=1, keepdims=True) + 1e-12)


def _within_range(pilot: Pilot, beliefs: Beliefs, name: str, rng: np.random.Generator) -> float:
    """The share of the pilot's gene counts that lie within the range of predictive draws."""
    assert beliefs.tables is not None
    table = beliefs.tables.by_name[name]
    new = pd.DataFrame({"treated": (pilot.sides > 0).astype(int), "pair": 0, "batch": 0})
    genes = np.flatnonzero(table.tested)[:: 1 + table.tested.sum() // 1000]
    draws = []
    measured = table.measured.rows(genes)
    plain = Analysis("default", 1.0, None, True, 0.0, None, 1)
    for _ in range(PREDICTIVE_DRAWS):
        truth = draw_truth(pilot, beliefs._replace(stated=None if pilot.design else beliefs.stated), genes, rng)
        molecules = np.array(
            [np.bincount(truth.gene, own) for own in np.exp(simulate_levels(truth, new, plain, 1.0, rng)).T]
        ).T
        draws.append(rng.poisson(np.minimum(molecules * np.exp(measured.log_length), 1e15)))  # type: ignore[union-attr]
    return float(
        np.mean(
            (np.min(draws, axis=0) <= measured.fragments + 0.5) & (measured.fragments - 0.5 <= np.max(draws, axis=0))
        )
    )


def check_pilot(pilot: Pilot, beliefs: Beliefs, seed: int) -> dict[str, pd.DataFrame]:
    """Each statistic beside what the model expects; the quantiles of the residuals; and the samples' components."""
    assert beliefs.tables is not None
    rng = np.random.default_rng([seed, 4])
    name = beliefs.tables.coarsest
    rows = beliefs.tables.coarsest_rows
    seen = _standardised(rows.values, pilot.matrix)
    normal = _standardised(rng.standard_normal(rows.values.shape), pilot.matrix)
    means = rows.values.mean(axis=1)
    skews = [(values**3).mean(axis=1) for values in (seen, normal)]
    checks = {
        "residual kurtosis": [(values**4).mean() for values in (seen, normal)],
        "mean skewness of rows": [skew.mean() for skew in skews],
        "sd of skewness of rows": [skew.std() for skew in skews],
        "counts within the predictive range": [
            _within_range(pilot, beliefs, name, rng),
            (PREDICTIVE_DRAWS - 1) / (PREDICTIVE_DRAWS + 1),
        ],
    }
    quantiles = {
        "residual": (np.quantile(seen, LEVELS), np.quantile(normal, LEVELS)),
        "skewness": [np.quantile(skew, LEVELS) for skew in skews],
    }
    quantiles["row mean"] = np.quantile(means, LEVELS), means.mean() + means.std() * ndtri(LEVELS)
    groups = pd.Series(
        np.where(pilot.sides > 0, *((pilot.design and pilot.design.levels) or ("treated", "control"))), pilot.samples
    )
    return {
        "checks": pd.DataFrame(checks, ["observed", "expected"]).T.rename_axis("check"),
        "quantiles": pd.concat(
            {
                kind: pd.DataFrame({"level": LEVELS, "observed": own[0], "expected": own[1]})
                for kind, own in quantiles.items()
            },
            names=["of"],
        ).droplevel(1),
        "pilot_samples": library_table(pilot.counts, beliefs.tables, pilot.matrix, groups),
    }
