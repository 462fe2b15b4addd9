"""Whether chains can be trusted."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.stats import norm, rankdata


def mixing(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and the effective sample size of values (chain, draw, ...), both on normalised ranks."""
    pooled = chains.reshape(-1, *chains.shape[2:])
    scores = norm.ppf((rankdata(pooled, axis=0) - 3 / 8) / (len(pooled) + 1 / 4)).reshape(chains.shape)
    with np.errstate(invalid="ignore", divide="ignore"):
        size = effective_sample_size(scores)
        # Draws that alternate can make the estimate of the autocorrelation time tiny or negative.
        return split_gelman_rubin(scores), np.where(size < 0, np.inf, size).clip(
            max=len(pooled) * np.log10(len(pooled))
        )
