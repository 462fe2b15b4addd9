"""Plausible true abundances of an annotation's isoforms: from a fit, from counts, or from the prior alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data.annotation.transcripts import Annotation
from data.errors import InputError
from data.groups import totals
from data.store import stored_annotation
from data.tables.count_tables import CountTable
from inference.learning.presence import DEFAULT_CONCENTRATION
from inference.learning.priors import DEFAULT_VARIANCE

EXPRESSED, LEVEL_SD = 0.6, 2.0  # with no pilot: the share of genes that are, and the sd of their log levels
TYPICAL_FRAGMENT = (250.0, 60.0)  # mean and sd
TYPICAL_SPREAD = 0.15
MAX_VERSIONS, MAX_LIBRARIES = 10, 12  # that are read from a fit


class Isoforms(NamedTuple):
    annotation: Annotation
    molecules: np.ndarray  # (version, library, row), in any unit; versions are draws from the pilot's posterior
    spread: np.ndarray  # (row,) the sd of log shares between replicates
    length: np.ndarray  # (row,) effective
    bias_variance: float = DEFAULT_VARIANCE  # of the Gamma bias over 100 bases, in a typical locus


def fitted_isoforms(fit: xr.DataTree, samples: pd.Index) -> Isoforms:
    transcript = fit["annotation"].transcript_index.values
    gene = fit["transcripts"].gene_index.values
    libraries = {"library": samples[:MAX_LIBRARIES].to_numpy()}
    if "posterior" in fit and fit["posterior"].sizes["transcript"] == len(gene):
        posterior = fit["posterior"].dataset.isel(chain=0, draw=slice(MAX_VERSIONS)).sel(libraries)
        molecules = np.nan_to_num(posterior.share.values) * posterior.gene_tpm.values[..., gene]
    else:
        molecules = fit["pooled"].tpm.sel(libraries).values[None]
    return Isoforms(
        stored_annotation(fit),
        molecules[..., transcript] / np.bincount(transcript)[transcript],
        np.nan_to_num(fit["genes"].spread.values, nan=TYPICAL_SPREAD)[gene[transcript]],
        fit["unpooled"].length.sel(libraries).values.mean(axis=0)[transcript],
        float(np.nan_to_num(10 / fit["genes"].bias_shape.median(), nan=DEFAULT_VARIANCE)),  # the shape is per kilobase
    )


def guessed_isoforms(
    annotation: Annotation, counts: CountTable | None, spread: float, rng: np.random.Generator
) -> Isoforms:
    """Genes' levels come from the `counts`, if there are any, and so do shares if those are of transcripts."""
    rows = annotation.transcripts
    gene = pd.factorize(rows.gene_id)[0]
    length = np.maximum(rows.length.to_numpy() - TYPICAL_FRAGMENT[0], 30)
    level = np.exp(rng.normal(0, LEVEL_SD, gene.max() + 1)) * (rng.random(gene.max() + 1) < EXPRESSED)
    if counts is None:
        weight = rng.gamma(DEFAULT_CONCENTRATION, size=len(rows))
    else:
        ids = counts.rows.index
        seen = pd.Series(counts.counts.mean(axis=1), ids).reindex(rows[ids.name]).fillna(0).to_numpy()
        if not seen.any():
            raise InputError("the annotation has none of the count table's ids")
        if ids.name == "transcript_id":
            level = totals(gene, seen / length)
            weight = rng.gamma(DEFAULT_CONCENTRATION + seen) / length
        else:
            level = totals(gene, seen / length) / np.bincount(gene)
            weight = rng.gamma(DEFAULT_CONCENTRATION, size=len(rows)) / length
    molecules = (weight + 1e-12) * (level / totals(gene, weight + 1e-12))[gene]
    return Isoforms(annotation, molecules[None, None].astype(np.float32), np.full(len(rows), spread), length)
