"""Each gene of a fit as the censored model takes it: counts by exon, and the bases of each isoform in them."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.loci import bases_before, make_loci
from data.annotation.transcripts import Annotation
from data.errors import InputError
from data.ragged import offsets, spans
from data.store import stored_annotation

log = logging.getLogger("isopyro")
MIN_SHARE, MAX_ISOFORMS = 0.02, 16  # a gene's minor isoforms are left out of its regression
MIN_MEAN_COUNT = 2.0  # of a gene, per subject


class Exons(NamedTuple):
    """One gene."""

    gene: int
    transcripts: np.ndarray  # of the fit
    counts: np.ndarray  # (subject, exon)
    lengths: np.ndarray  # (exon, isoform)
    gc: np.ndarray  # (exon,) NaN if there was no genome


def _overlaps(annotation: Annotation, rows: np.ndarray, exons: pd.DataFrame) -> pd.DataFrame:
    """The bases that each of the annotation's `rows` has in each counted exon."""
    loci = make_loci(annotation, rows, stranded=False)
    order = np.argsort(exons.start.to_numpy(), kind="stable")
    start, end, strand = (exons[name].to_numpy()[order] for name in ("start", "end", "strand"))
    isoform = np.flatnonzero(loci.transcript >= 0)
    isoforms = annotation.transcripts.iloc[loci.transcript[isoform]]
    low = np.searchsorted(np.maximum.accumulate(end), isoforms.start, "right")
    high = np.searchsorted(start, isoforms.end)
    exon = spans(low, (high - low).clip(0))
    isoform = np.repeat(isoform, (high - low).clip(0))
    bases = np.subtract(*(bases_before(loci, isoform, edge[exon] % CONTIG_STRIDE) for edge in (end, start)))
    kept = (bases > 0) & (strand[exon] * loci.strand[isoform] >= 0)
    return pd.DataFrame({"row": loci.transcript[isoform], "exon": order[exon], "bases": bases})[kept]


def gene_exons(fit: xr.DataTree, samples: pd.Index, reach: float) -> Iterator[Exons]:
    """Each gene with enough fragments. An exon that two such genes share is left out of both.

    A table counts reads that only touch an exon, as if it were longer by `reach` bases.
    """
    gene = fit["transcripts"].gene_index.values
    counts = fit["unpooled"].counts.sel(library=samples).mean("library").values
    total = np.bincount(gene, counts)[gene]
    major = (total >= MIN_MEAN_COUNT) & (counts >= MIN_SHARE * total)
    major &= pd.Series(counts).groupby(gene).rank(method="first", ascending=False).to_numpy() <= MAX_ISOFORMS
    transcript, stored = fit["annotation"].transcript_index.values, fit["exons"].dataset
    if not major.any():
        return
    cells = _overlaps(
        stored_annotation(fit), np.flatnonzero(major[transcript]), stored[["start", "end", "strand"]].to_pandas()
    )
    cells = cells.assign(transcript=transcript[cells.row], gene=gene[transcript[cells.row]])
    cells = cells[cells.groupby("exon").gene.transform("nunique") == 1].sort_values("gene")
    table = stored.counts.values[stored.indexes["library"].get_indexer(samples)]
    gc = stored.gc.values
    genes, sizes = np.unique(cells.gene, return_counts=True)
    for index, first, size in zip(genes, offsets(sizes), sizes, strict=False):
        part = cells.iloc[first : first + size]
        (exons, row), (transcripts, column) = (
            np.unique(part[name], return_inverse=True) for name in ("exon", "transcript")
        )
        lengths = np.zeros((len(exons), len(transcripts)))
        lengths[row, column] = part.bases + reach
        if table[:, exons].any():
            yield Exons(index, transcripts, table[:, exons].astype(float), lengths, gc[exons])


def read_genes(fit: xr.DataTree, samples: pd.Index) -> list[Exons]:
    libraries = fit["libraries"].dataset
    reach = 0.0
    if "layout" in libraries:
        reach = float((libraries.read_length * xr.where(libraries.layout == "pairs", 2, 1)).mean()) - 1
    if not (genes := list(gene_exons(fit, samples, reach))):
        raise InputError("no gene has enough fragments for the censored model")
    if np.isnan(fit["exons"].gc.values).all():
        log.info("The fit had no genome, so the censored model leaves out its GC terms")
    return genes
