"""MMDiff, for two groups."""

import numpy as np
import pandas as pd
from scipy.special import logit

from inference.changes.effects import calls
from inference.changes.programs import Integrator, posteriors
from inference.engines.batching import repeated
from inference.engines.padding import pad_libraries
from inference.learning.hyperparameters import filled
from inference.running.methods import Method
from models.arrays import Observations
from models.priors import MMDiffPriors


def observations(values: np.ndarray, error: np.ndarray, design: np.ndarray) -> Observations:
    """Rows as the model takes them, from `values` and `error` (row, library) and their one `design`."""
    shared = pad_libraries(design, axis=0), pad_libraries(np.ones(len(design)))
    return Observations(pad_libraries(values), pad_libraries(error), *repeated(shared, len(values)))


def fit_mmdiff(method: Method, rows: Observations, threshold: float = 0.0) -> tuple[pd.DataFrame, MMDiffPriors]:
    """The calls, with each row's log Bayes factor; and the priors, of which none is learned."""
    priors = filled(method.priors)
    found = posteriors(Integrator(method.model), rows, priors, threshold)
    return calls(found.effect).assign(log_bayes_factor=found.log_odds - logit(priors.changed)), priors
