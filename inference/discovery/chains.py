"""The chosen loci: their sparse posterior by NUTS, and their BLasso paths."""

import numpy as np
import pandas as pd
import xarray as xr

from data.errors import InputError
from inference.discovery.isoforms import Kept
from inference.discovery.pipeline import Discovery
from inference.discovery.selection import pad
from inference.discovery.structure import transcript_id
from inference.engines.batching import stack
from inference.engines.inference_data import sample_rows
from models.sparsity import SITE, model


def _names(found: Discovery, contig: int, locus: Kept) -> tuple[str, list[str]]:
    """The locus's first gene, and its isoforms."""
    rows, name = found.catalogue.annotation.transcripts, found.catalogue.annotation.contigs[contig]
    ids = [
        rows.transcript_id[own.row] if own.row >= 0 else transcript_id(name, own.strand, own.exons)
        for own in locus.isoforms
    ]
    return next((rows.gene_id[own.row] for own in locus.isoforms if own.row >= 0), ids[0]), [*ids, "unspliced"]


def sparse_posterior(found: Discovery, samples: pd.Index, seed: int) -> xr.DataTree:
    """Loci are padded to one shape. The coordinate `transcript_id` is empty in the padding."""
    if not (kept := [(contig, locus) for contig, locus in found.kept if locus.isoforms]):
        raise InputError("none of the --genes has fragments")
    events, isoforms = np.max([locus.candidates.exposure.shape for _, locus in kept], axis=0)
    genes, names = zip(*(_names(found, *own) for own in kept), strict=True)
    data = stack(pad(locus.candidates, events, isoforms) for _, locus in kept)
    data = data._replace(penalty=np.where(data.penalty > 0, data.penalty, 1))
    start = np.ones((len(kept), len(samples), isoforms))
    for own, (_, locus) in zip(start, kept, strict=True):
        own[:, : len(locus.isoforms)] += np.transpose([isoform.fragments for isoform in locus.isoforms])
    dimensions = {SITE: ["library", "isoform"], "event_counts": ["bias_group", "event"]}
    chains = sample_rows(
        model, {SITE: start}, data, xr.DataArray(np.array(genes, object), dims="gene"), dimensions, seed
    )
    ids = np.array([own + [""] * (isoforms - len(own)) for own in names], object)
    chains["posterior"] = chains["posterior"].dataset.assign_coords(
        library=samples.to_numpy(object), transcript_id=(("gene", "isoform"), ids)
    )
    return chains


def sparsity_paths(found: Discovery) -> pd.DataFrame:
    """For each chosen gene, the best iterate of its BLasso path with each number of isoforms."""
    rows = []
    for contig, locus in found.kept:
        if (path := locus.sparsity_path) and locus.isoforms:
            gene = _names(found, contig, locus)[0]
            for size, candidate in np.argwhere(path.fragments):
                rows.append(
                    (gene, size, path.penalty[size], path.loss[size], candidate, path.fragments[size, candidate])
                )
    return pd.DataFrame(rows, columns=["gene_id", "isoforms", "penalty", "loss", "candidate", "fragments"])
