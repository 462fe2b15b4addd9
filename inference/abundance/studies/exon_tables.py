"""A study of exon tables. A bin is both a class and a window, and counts are scaled to add up to fragments."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data import schema
from data.annotation.agreement import Reference, absence_warnings, require_same_names
from data.annotation.contigs import CONTIG_STRIDE, MAX_COORDINATE, match_contigs
from data.annotation.genome import ExonBases
from data.annotation.loci import Loci, bases_before, cells, make_loci
from data.annotation.transcripts import Annotation
from data.assignment.placement import FATES, find_loci
from data.errors import InputError
from data.ragged import offsets, owners
from data.tables.exon_counts import ExonCounts
from inference.abundance.studies.counts import Batch, Counts, exon_table, no_features
from inference.learning.presence import predictors
from inference.learning.read_layout import Reach, learn_read_layout, possible_layouts
from inference.running.workers import Shared, Workers
from models.geometry.exon_bins import ReadLayout, effective_length, overlap_rate
from models.geometry.weights import Classes


class BinLayout(NamedTuple):
    """The bins of a batch of loci. Each locus's windows are its bins, and one spare."""

    loci: Loci
    bin: np.ndarray  # (window,) row of the table; -1 for the spare
    window: np.ndarray  # (cell,) of each locus's matrix (window, isoform) in turn
    isoform: np.ndarray  # (cell,)
    overlapped: np.ndarray  # the cells in which a transcript has bases of the bin
    reach: Reach  # of those


def _lay_out(annotation: Annotation, bins: pd.DataFrame, rows: np.ndarray) -> BinLayout:
    start, end, strand = (bins[name].to_numpy() for name in ("start", "end", "strand"))
    loci = make_loci(annotation, rows, stranded=bool(strand.all()))
    locus = find_loci(loci, (start + end) // 2, strand)[0]
    of_window = np.r_[np.flatnonzero(locus >= 0), np.full(len(loci.start), -1)]
    locus = np.r_[locus[locus >= 0], np.arange(len(loci.start))]
    of_window = of_window[np.argsort(locus, kind="stable")]
    first_window = offsets(np.bincount(locus))
    loci = loci._replace(first_window=first_window, window_bases=(end - start)[of_window] * (of_window >= 0))

    window, isoform = cells(loci, first_window)
    low, high = (bases_before(loci, isoform, edge[of_window][window] % CONTIG_STRIDE) for edge in (start, end))
    overlapped = np.flatnonzero((high > low) & (loci.transcript[isoform] >= 0) & (of_window[window] >= 0))
    low = low[overlapped]
    high = high[overlapped]
    size = loci.length[isoform[overlapped]]
    minus = loci.strand[isoform[overlapped]] < 0
    reach = Reach(size, np.where(minus, low, size - high), np.where(minus, high, size - low))
    return BinLayout(loci, of_window, window, isoform, overlapped, reach)


def _count(layout: BinLayout, read_layout: ReadLayout, table: np.ndarray) -> Counts:
    loci, exposure = layout.loci, np.zeros(len(layout.window))
    exposure[layout.overlapped] = overlap_rate(read_layout, *layout.reach)
    lengths = effective_length(read_layout, loci.length)
    locus = owners(loci.first_window)
    summed = np.bincount(layout.isoform, exposure, len(lengths))
    scale = np.add.reduceat(lengths * (summed > 0), loci.first_isoform[:-1])
    scale /= np.add.reduceat(summed, loci.first_isoform[:-1]) + 1e-9
    by_window = np.bincount(layout.window, exposure)
    counts = table[layout.bin] * (by_window > 0) * scale[locus]
    weights = (exposure / (by_window + 1e-30)[layout.window]).astype(np.float32)
    exposure = (exposure * scale[locus][layout.window]).astype(np.float32)

    seen, fates = counts > 0, np.eye(len(FATES))[0] * counts.sum()
    first_class = offsets(np.bincount(locus[seen], minlength=len(loci.start)))
    classes = Classes(first_class, counts[seen].astype(np.float32), weights[seen[layout.window]])
    raw = table[layout.bin[layout.bin >= 0]]
    return Counts(classes, counts.astype(np.float32), exposure, lengths.astype(np.float32), fates, raw)


class TabledStudy(NamedTuple):
    annotation: Annotation
    depth: np.ndarray
    genome: ExonBases | None
    bins: pd.DataFrame  # on the common axis
    counts: np.ndarray  # (library, bin)
    read_layout: list[ReadLayout]
    warnings: list[str]
    paralogues: None = None

    def batch(self, rows: np.ndarray) -> Batch:
        layout = _lay_out(self.annotation, self.bins, rows)
        counts = [_count(layout, *library) for library in zip(self.read_layout, self.counts, strict=True)]
        counted = self.bins.iloc[layout.bin[layout.bin >= 0]]
        exons = exon_table(counted.start.to_numpy(), counted.end.to_numpy(), counted.strand.to_numpy(), self.genome)
        features = no_features(layout.loci)._replace(predictors=predictors(self.annotation, layout.loci, None))
        return Batch(layout.loci, counts, features, exons, exons[["start", "end"]][:0])

    def describe(self, fates: np.ndarray) -> xr.Dataset:
        learned = pd.DataFrame(self.read_layout).rename(columns={"fragment_length": "fragment_mean"})
        columns = {"assigned": fates[:, 0].round(), "table_counts": self.counts.sum(axis=1, dtype=float), **learned}
        values = {name: np.asarray(column) for name, column in columns.items()}
        return schema.dataset("libraries", values, attrs={"warnings": "\n".join(self.warnings)})


def learn_tables(
    annotation: Annotation,
    genome: ExonBases | None,
    tables: ExonCounts,
    fragment_length: float | None,
    workers: Workers,
) -> TabledStudy:
    """Learn each library's read layout from the genes that have one isoform."""
    codes, names = pd.factorize(tables.bins.contig)
    found = match_contigs(annotation.contigs, list(names), "the exon counts")
    reads = np.bincount(codes, tables.counts.sum(axis=0))
    reference = Reference(list(names), np.full(len(names), MAX_COORDINATE), reads)
    require_same_names(annotation, found, reference, "the table of exon counts")
    origin = np.full(len(names), -CONTIG_STRIDE)
    origin[found[found >= 0]] = np.flatnonzero(found >= 0) * CONTIG_STRIDE
    bins = tables.bins.assign(start=tables.bins.start + origin[codes], end=tables.bins.end + origin[codes])
    layout = _lay_out(annotation, bins, np.arange(len(annotation.transcripts)))
    loci = layout.loci
    overlapped_bin = layout.bin[layout.window[layout.overlapped]]
    isoform = layout.isoform[layout.overlapped]
    if not (filled := tables.counts[:, np.unique(overlapped_bin)].any(axis=1)).all():
        sample = tables.runs["sample"].unique()[filled.argmin()]
        raise InputError(f"sample {sample} has no counts in the annotation's exons: is it of another genome build?")

    locus = owners(loci.first_isoform)
    alone = np.bincount(locus, loci.transcript >= 0)[locus[isoform]] == 1
    reach = Reach(*(values[alone] for values in layout.reach))
    arguments = Shared(reach), Shared(isoform[alone]), tables.counts[:, overlapped_bin[alone]], Shared(fragment_length)
    layouts = Shared(possible_layouts(tables.command))
    read_layout = list(workers.map("Learning the reads' layout", learn_read_layout, *arguments, layouts))
    depth = np.bincount(
        loci.transcript[isoform], tables.counts.mean(axis=0)[overlapped_bin] > 0, len(annotation.transcripts)
    )
    warnings = absence_warnings(annotation, [found])
    if tables.command and tables.command.may_count_mates:
        warnings.append("featureCounts ran without -p, so the reads are taken as single. If they are paired, add -p.")
    return TabledStudy(annotation, depth, genome, bins, tables.counts, read_layout, warnings)
