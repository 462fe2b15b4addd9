"""The chosen loci: their sparse posterior by NUTS, and their BLasso paths."""

import numpy as np
import pandas as pd
import xarray as xr

from data.errors import InputError
from inference.discovery.isoforms import Kept
from inference.discovery.pipeline import Discovery
from inference.discovery.selection import SITE, padded
from inference.discovery.structure import transcript_id
from inference.engines.batching import stack
from inference.engines.inference_data import sample_rows, with_libraries
from inference.engines.sampling import NutsOptions
from inference.running.methods import Method


def _names(found: Discovery, contig: int, locus: Kept) -> tuple[str, list[str]]:
    """The locus's first gene, and its isoforms."""
    rows, name = found.catalogue.annotation.transcripts, found.catalogue.annotation.contigs[contig]
    ids = [
        rows.transcript_id[isoform.row] if isoform.row >= 0 else transcript_id(name, isoform.strand, isoform.exons)
        for isoform in locus.isoforms
    ]
    return next((rows.gene_id[isoform.row] for isoform in locus.isoforms if isoform.row >= 0), ids[0]), [
        *ids,
        "unspliced",
    ]


def sparse_posterior(
    found: Discovery, method: Method, samples: pd.Index, options: NutsOptions, seed: int
) -> xr.DataTree:
    """Loci are padded to one shape. The coordinate `transcript_id` is empty in the padding."""
    if not (kept := [(contig, locus) for contig, locus in found.kept if locus.isoforms]):
        raise InputError("none of the `genes` has fragments")
    events, isoforms = np.max([locus.candidates.exposure.shape for _, locus in kept], axis=0)
    genes, names = zip(*(_names(found, *entry) for entry in kept), strict=True)
    loci = stack(padded(locus.candidates, events, isoforms) for _, locus in kept)
    loci.is_new[~loci.exposure.any(axis=1)] = 1  # so that the prior keeps the padding small
    start = np.ones((*loci.sequenced.shape, isoforms))
    for at, (_, locus) in enumerate(kept):
        start[at, : len(samples), : len(locus.isoforms)] += np.transpose([each.fragments for each in locus.isoforms])
    labels = xr.DataArray(np.array(genes, object), dims="gene")
    dimensions = {SITE: ["library", "isoform"], "counts": ["library", "event"], "bias": ["bias_group", "event"]}
    chains = sample_rows(method.model, loci, method.priors, labels, dimensions, options, seed, start={SITE: start})
    ids = np.array([each + [""] * (isoforms - len(each)) for each in names], object)
    chains["posterior"] = chains["posterior"].dataset.assign_coords(transcript_id=(("gene", "isoform"), ids))
    return with_libraries(chains, samples)


def sparsity_paths(found: Discovery) -> pd.DataFrame:
    """For each chosen gene, the best iterate of its BLasso path with each number of new isoforms."""
    rows = []
    for contig, locus in found.kept:
        if (path := locus.sparsity_path) and locus.isoforms:
            gene = _names(found, contig, locus)[0]
            for size, candidate in np.argwhere(path.fragments):
                rows.append(
                    (gene, size, path.penalty[size], path.loss[size], candidate, path.fragments[size, candidate])
                )
    return pd.DataFrame(rows, columns=["gene_id", "isoforms", "penalty", "loss", "candidate", "fragments"])
