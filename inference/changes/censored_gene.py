"""The bounds of censoring, and the paper's own estimate for one gene."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from inference.changes.censored.fitting import differentiate, fit_genes
from inference.engines.batching import stack, take
from inference.engines.traces import traced_afresh
from inference.running.methods import stock_method
from models.arrays import Gene


class Bounds(NamedTuple):
    """Counts below `lower` or above `upper` are censored. Each is one number, or one for each group.

    Attributes:
        lower: A percentile of the gene's counts, or a count.
        upper: Likewise.
        percentiles: Whether the bounds are percentiles.
        by_group: Whether percentiles are taken in each group.
    """

    lower: float | tuple[float, float] = 15.0
    upper: float | tuple[float, float] = 85.0
    percentiles: bool = True
    by_group: bool = False

    def of(self, counts: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's lower and upper bound (subject, 1), for the `counts` (subject, exon) and these labels."""
        limits = np.c_[np.broadcast_to(self.lower, 2), np.broadcast_to(self.upper, 2)].astype(float)
        if self.percentiles:
            for side in range(2):
                limits[side] = np.percentile(counts[group == side] if self.by_group else counts, limits[side])
        lower, upper = np.hsplit(limits[group.astype(int)], 2)
        return np.ceil(lower), np.floor(upper)

    @property
    def follow_labels(self) -> bool:
        """Whether a subject's bounds depend on its group."""
        return bool(self.by_group or np.ptp(self.lower) + np.ptp(self.upper) > 0)


@traced_afresh()
def estimate_paper(
    counts: np.ndarray, lengths: np.ndarray, total: np.ndarray, gc: np.ndarray, group: np.ndarray, bounds: Bounds
) -> pd.DataFrame:
    """The paper's own fit: log theta for each isoform, one effect for them all, and the terms of raw GC and GC^2.

    Args:
        counts: (subject, exon).
        lengths: (subject, exon, isoform), in bases.
        total: (subject,) each library's reads.
        gc: (subject, exon), as a fraction.
        group: (subject,) of 0 and 1.
        bounds: Of the censoring.

    Returns:
        Each term's estimate, and its standard error from the observed information. `attrs` has the log likelihood,
        and the effect's likelihood ratio statistic.

    Example:
        >>> rng, lengths = np.random.default_rng(0), np.full((20, 5, 1), 100)
        >>> counts, gc = rng.poisson(50, (20, 5)), rng.uniform(0.4, 0.6, (20, 5))
        >>> estimate_paper(counts, lengths, np.ones(20), gc, np.arange(20) % 2, Bounds(15, 85)).loc["group"]
    """
    isoforms = lengths.shape[-1]
    raw = np.stack([gc, gc**2], axis=-1)
    middle = raw.mean(axis=(0, 1))
    level = np.log(counts.sum() / (total @ lengths.sum(axis=(1, 2))))
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(raw.reshape(-1, 2).T))).T
    lower, upper = bounds.of(counts, group)
    gene = Gene(
        counts=counts * 1.0,
        lengths=lengths * 1.0,
        offset=np.log(total)[:, None] + level,
        covariates=(raw - middle) @ whitening,
        group=group * 1.0,
        free=np.ones((isoforms, 1)),
        lower=lower,
        upper=upper,
        sequenced=np.ones(len(group)),
    )
    method, genes = stock_method("censored"), stack([gene._replace(free=0 * gene.free), gene])
    fitted = differentiate(method, genes, fit_genes(method, genes, min_gain=1e-9))
    null, full = take(fitted, 0), take(fitted, 1)

    to_raw = np.eye(isoforms + 3)
    to_raw[-2:, -2:], to_raw[:isoforms, -2:] = whitening, -middle @ whitening
    values = to_raw @ full.estimate + level * (np.arange(isoforms + 3) < isoforms)
    names = [*(f"log_theta{index + 1}" for index in range(isoforms)), "group", "gc", "gc2"]
    errors = np.sqrt(np.diag(to_raw @ full.covariance @ to_raw.T))
    table = pd.DataFrame({"estimate": values, "standard_error": errors}, names)
    table.attrs = {"log_likelihood": full.log_likelihood, "statistic": 2 * (full.log_likelihood - null.log_likelihood)}
    return table
