"""Each model of change, sampled by NUTS for chosen rows under the priors that all rows taught."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from inference.changes.censored.exons import Exons
from inference.changes.censored.pipeline import Study, make_gene
from inference.changes.censored_gene import estimate
from inference.changes.hierarchy import Learned
from inference.changes.patterns import positive
from inference.changes.preparation.rows import Rows
from inference.engines.batching import stack
from inference.engines.inference_data import sample_rows
from models import censored, changes, gaga, lnnmv, mmdiff

DIMENSIONS = {"log_expression": ["library"], "coefficients": ["coefficient"], "means": ["group"]}


def _regression_start(values: np.ndarray, design: np.ndarray) -> dict[str, np.ndarray]:
    coefficients = values @ np.linalg.pinv(design).T
    return {"coefficients": coefficients[:, :-1], "effect": coefficients[:, -1]}


def _each(shared: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack([shared] * len(rows))


def default_chains(rows: Rows, design: np.ndarray, learned: Learned, labels: xr.DataArray, seed: int) -> xr.DataTree:
    model = partial(
        changes.hierarchy,
        prior=learned.variance_prior,
        weights=learned.weights[1:].astype(float) / learned.weights[1:].sum(),
    )
    data = changes.Observations(rows.values, rows.error, _each(design, rows.values), rows.level)
    return sample_rows(
        model,
        _regression_start(rows.values, design) | {"variance": rows.variance[:, 0]},
        data,
        labels,
        DIMENSIONS,
        seed,
    )


def mmdiff_chains(rows: Rows, design: np.ndarray, labels: xr.DataArray, seed: int) -> xr.DataTree:
    start = _regression_start(rows.values, design) | {"variance": np.tile(rows.variance, 2), "rho": rows.variance[:, 0]}
    data = mmdiff.Observations(rows.values, rows.error, _each(design, rows.values))
    return sample_rows(mmdiff.model, start, data, labels, DIMENSIONS | {"variance": ["group"]}, seed)


def pattern_chains(
    values: np.ndarray, chosen: np.ndarray, group: np.ndarray, prior: Any, labels: xr.DataArray, seed: int
) -> xr.DataTree:
    """With a mean for every group. `values` has all the rows, since GaGa shifts them together."""
    normal = isinstance(prior, lnnmv.Prior)
    values = (values if normal else positive(values))[chosen]
    member = np.eye(group.max() + 1)[group]
    model = partial(lnnmv.model if normal else gaga.model, block=group, blocks=member.shape[1], prior=prior)
    spread = (
        {"variance": np.full(len(values), prior.typical_variance)}
        if normal
        else {"shape": np.full(len(values), prior.typical_shape)}
    )
    return sample_rows(
        model, {"means": values @ member / member.sum(axis=0)} | spread, values, labels, DIMENSIONS, seed
    )


def censored_chains(genes: list[Exons], study: Study, ids: pd.Index, seed: int) -> xr.DataTree:
    """Genes are padded to one shape. An isoform that is padding keeps its prior."""
    shape = np.max([exons.lengths.shape for exons in genes], axis=0)
    fits = []
    for exons in genes:
        rows, columns = shape - exons.lengths.shape
        lengths = np.pad(exons.lengths, [(0, rows), (0, columns)])
        counts = np.pad(exons.counts, [(0, 0), (0, rows)])
        gc = np.pad(exons.gc, (0, rows), constant_values=np.nan)
        own = make_gene(exons, study)[0]  # whose bounds are free of the padding
        gene = make_gene(exons._replace(counts=counts, lengths=lengths, gc=gc), study)[0]
        gene = gene._replace(free=np.diag(gene.lengths.any(axis=(0, 1)) * 1.0), lower=own.lower, upper=own.upper)
        fits.append(estimate(gene, fit_shape=True))
    data, start = stack((fit.gene, fit.fitted.parameters) for fit in fits)
    dimensions = DIMENSIONS | {"counts": ["library", "exon"], "log_abundance": ["isoform"], "effect": ["isoform"]}
    return sample_rows(censored.model, start, data, xr.DataArray(ids.to_numpy(object), dims="gene"), dimensions, seed)
