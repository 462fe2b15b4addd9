"""PGseq's own estimate for one gene: maximum likelihood on counts by exon piece."""

import numpy as np
import xarray as xr
from scipy.special import gammaln, xlogy

from inference.engines.batching import batched
from inference.engines.mode import Mode, find_mode
from inference.engines.traces import traced_afresh
from models.abundance import Locus
from models.arrays import Array
from models.pgseq import from_roots, model

START_VARIANCES = np.array([0.001, 0.03, 0.3, 1.0])  # the likelihood can have several maxima


def _climb(root_abundance: Array, root_variance: Array, locus: Locus) -> tuple[Mode, tuple[Array, Array]]:
    mode = find_mode(model, {"root_abundance": root_abundance, "root_variance": root_variance}, locus, max_steps=5000)
    return mode, from_roots(**mode.parameters)


_fit = batched(_climb, double=True)


@traced_afresh()
def fit_pgseq(counts: np.ndarray, exon_length: np.ndarray, isoform_map: np.ndarray, depth: np.ndarray) -> xr.Dataset:
    """The abundances m (library, isoform) in counts per kilobase at depth 1, the bias's shape a, and log L.

    `counts` is (piece, library), `exon_length` (piece,) in bases, `isoform_map` (piece, isoform) of 0 and 1,
    and `depth` (library,) relative to any one of them.
    """
    counts = np.asarray(counts, float).T
    exposure = np.multiply.outer(depth, isoform_map * exon_length[:, None] / 1000)
    # In these units the log likelihood bends about equally in every root.
    unit = exposure.sum(axis=1)
    padding = [(0, 0), (0, -len(exon_length) % 16), (0, -isoform_map.shape[1] % 8)]
    scaled = np.pad(exposure / unit[:, None], padding)
    padded = np.pad(counts, padding[:2])
    unused = [np.zeros(0)] * 5
    locus = Locus(padded, scaled, padded.sum(axis=0)[None], scaled, np.ones(padded.shape[1]), *unused)
    start = np.sqrt(counts.sum(axis=1, keepdims=True) / isoform_map.shape[1] + 1) * scaled.any(axis=1)
    stacked = Locus(*(None if field is None else np.stack([field] * len(START_VARIANCES)) for field in locus))
    mode, (abundance, shape) = _fit(np.stack([start] * len(START_VARIANCES)), np.sqrt(START_VARIANCES), stacked)

    best = np.nanargmax(mode.log_density)
    totals = counts.sum(axis=0)
    constant = (xlogy(counts, counts) - gammaln(counts + 1)).sum() - (xlogy(totals, totals) - gammaln(totals + 1)).sum()
    return xr.Dataset(
        {
            "abundance": (("library", "isoform"), abundance[best, :, : unit.shape[1]] / unit),
            "bias_shape": shape[best],
            "log_likelihood": mode.log_density[best] + constant,
        }
    )
