"""PGseq's own estimate for one gene: maximum likelihood on counts by exon piece."""

from functools import partial

import jax
import numpy as np
import xarray as xr
from scipy.special import gammaln, xlogy

from inference.engines.batching import batched, stack
from inference.engines.model import energy, sites_at
from inference.engines.optimise import optimise
from inference.engines.padding import pad, padded_libraries
from inference.engines.traces import traced_afresh
from models import abundance
from models.arrays import Array, Locus

START_VARIANCES = np.array([0.001, 0.03, 0.3, 1.0])  # the likelihood can have several maxima
PIECES, ISOFORMS = 16, 8  # their numbers are padded to multiples of these


def _maximum(start: dict[str, Array], locus: Locus) -> tuple[Array, Array, Array]:
    """The log density, the abundances and the shape."""
    model = partial(abundance.pgseq, locus)
    mode = optimise(energy(model), start, max_steps=5000)
    sites = sites_at(model, mode.parameters)
    return mode.log_density, sites["abundance"]["value"], sites["bias_shape"]["value"]


_maxima = batched(_maximum, double=True)


@traced_afresh()
def fit_pgseq(counts: np.ndarray, exon_length: np.ndarray, isoform_map: np.ndarray, depth: np.ndarray) -> xr.Dataset:
    """PGseq's maximum-likelihood estimate for one gene.

    Args:
        counts: (piece, library).
        exon_length: (piece,) in bases.
        isoform_map: (piece, isoform) of 0 and 1.
        depth: (library,) relative to any one of them.

    Returns:
        `abundance` (library, isoform) in counts per kilobase at depth 1, `bias_shape` and `log_likelihood`.

    Example:
        >>> counts, isoform_map = np.array([[90, 120], [20, 31], [110, 95]]), np.array([[1, 1], [1, 0], [1, 1]])
        >>> fit_pgseq(counts, np.array([500, 300, 600]), isoform_map, np.ones(2)).abundance
    """
    counts = np.asarray(counts, float).T
    exposure = np.multiply.outer(depth, isoform_map * exon_length[:, None] / 1000)
    # In these units the log likelihood bends about equally in every root.
    unit = exposure.sum(axis=1)
    libraries, pieces, isoforms = exposure.shape
    shape = padded_libraries(libraries), pieces + -pieces % PIECES, isoforms + -isoforms % ISOFORMS
    scaled, padded = pad(exposure / unit[:, None], shape), pad(counts, shape[:2])
    locus = Locus(padded, scaled, padded.sum(axis=0)[None], scaled, *[None] * 4)
    roots = np.sqrt(padded.sum(axis=1, keepdims=True) / isoforms + 1) * scaled.any(axis=1)
    starts = stack({"root_abundance": roots, "root_variance": root} for root in np.sqrt(START_VARIANCES))
    log_density, fitted, bias_shape = jax.device_get(_maxima(starts, locus=locus))

    best = np.nanargmax(log_density)
    totals = counts.sum(axis=0)
    constant = (xlogy(counts, counts) - gammaln(counts + 1)).sum() - (xlogy(totals, totals) - gammaln(totals + 1)).sum()
    return xr.Dataset(
        {
            "abundance": (("library", "isoform"), fitted[best, :libraries, :isoforms] / unit),
            "bias_shape": bias_shape[best],
            "log_likelihood": log_density[best] + constant,
        }
    )
