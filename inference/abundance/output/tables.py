"""The tables of a fit's folder."""

import shutil
from pathlib import Path
from typing import NamedTuple

import h5netcdf
import numpy as np
import pandas as pd

from data import store
from data.annotation.contigs import CONTIG_STRIDE
from data.tables import salmon
from data.tables.writing import write_table
from inference.abundance.output.catalogue import Catalogue
from inference.abundance.output.summaries import Summary

WIDE = {"counts": "unpooled", "gene_counts": "unpooled", "tpm": "pooled", "gene_tpm": "pooled"}
LONG = ("shares", "groups", "expression", "gene_expression", "ends")
NAMES = (*(f"{name}.tsv" for name in (*WIDE, *LONG, "libraries", "diagnostics")), "salmon", "README.txt")
GUIDE = """\
Not pooled: each sample is fitted apart. Use these for tests between samples.
  counts.tsv, gene_counts.tsv            fragments
  expression.tsv, gene_expression.tsv    mean and sd of log TPM, and PGseq's negative binomial
  salmon/SAMPLE/                         counts and their draws, for tximport, edgeR and pytximport

{pooled}
  tpm.tsv, gene_tpm.tsv                  transcripts per million
  shares.tsv                             each isoform's share of its gene's molecules, with a 90% interval
  groups.tsv                             the summed TPM of isoforms that the reads cannot tell apart
  ends.tsv                               where each first and last exon's molecules end, with 90% intervals

  libraries.tsv                          where each sample's fragments went, its strandedness and fragment lengths
  diagnostics.tsv                        how well each gene is fitted, and whether its chains mixed
  fit.nc                                 all of these and the draws, for xarray and ArviZ
"""
POOLED = "Pooled: samples share information about isoform shares. More accurate, but not for tests between samples."


class TableLayout(NamedTuple):
    """What the tables of all libraries have in common."""

    out: Path
    scratch: Path
    catalogue: Catalogue
    group: pd.Series  # by transcript: its group's first transcript, or nothing
    members: pd.Series  # by that first transcript: all of the group's, as text
    bias_shape: np.ndarray  # (gene,)
    ends: pd.DataFrame  # the columns of ends.tsv that name an end
    pool: bool


def end_labels(ends: pd.DataFrame | None, contigs: list[str]) -> pd.DataFrame:
    """From the group `ends` of fit.nc. A position is that of the exon's outermost base, counted from 1."""
    names = ["gene_id", "end", "chromosome", "strand", "splice_site", "position", "annotated"]
    if ends is None:
        return pd.DataFrame(columns=names)
    is_left = ends.position < ends.splice_site
    columns = [
        ends.end_gene,
        np.where(ends.three_prime, "3'", "5'"),
        np.array(contigs)[ends.splice_site // CONTIG_STRIDE],
        ends.strand,
        ends.splice_site % CONTIG_STRIDE + ~is_left,
        ends.position % CONTIG_STRIDE + is_left,
        ends.annotated,
    ]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def make_layout(
    out: Path, scratch: Path, catalogue: Catalogue, bias_shape: np.ndarray, ends: pd.DataFrame, pool: bool
) -> TableLayout:
    index = catalogue.transcripts.group_index
    grouped = index.index.to_series()[index >= 0].groupby(index)
    group = grouped.transform("first").reindex(index.index, fill_value="")
    return TableLayout(
        out, scratch, catalogue, group, grouped.agg(",".join).set_axis(grouped.first()), bias_shape, ends, pool
    )


def _expression(
    ids: pd.Index, sample: str, unpooled: dict[str, np.ndarray], prefix: str, mean: np.ndarray, shape: np.ndarray
) -> pd.DataFrame:
    moments = {name: unpooled.get(prefix + name, np.nan) for name in ("log_tpm_mean", "log_tpm_sd")}
    return pd.DataFrame({ids.name: ids, "sample": sample, **moments, "nb_mean": mean, "nb_size": shape})


def _long_tables(layout: TableLayout, sample: str, summary: Summary, depth: float) -> dict[str, pd.DataFrame]:
    transcripts, genes = layout.catalogue.transcripts, layout.catalogue.genes
    gene, unpooled = transcripts.gene_index.to_numpy(), summary.unpooled
    shares = {"transcript_id": transcripts.index, "sample": sample}
    shares |= {name: summary.pooled[name] for name in ("share", "lower", "upper")}
    groups = {"group": layout.members.index, "transcripts": layout.members.array, "sample": sample} | summary.groups
    per_kilobase = 1000 * unpooled["counts"] / unpooled["length"] / depth
    by_gene = np.bincount(gene, per_kilobase)
    of_transcripts = _expression(transcripts.index, sample, unpooled, "", per_kilobase, layout.bias_shape[gene])
    of_genes = _expression(genes.index, sample, unpooled, "gene_", by_gene, layout.bias_shape)
    return {
        "shares": pd.DataFrame(shares).assign(group=layout.group.array, pooled=layout.pool),
        "groups": pd.DataFrame(groups).assign(pooled=layout.pool),
        "expression": of_transcripts[by_gene[gene] > 0],
        "gene_expression": of_genes[by_gene > 0],
    }


def write_library(
    layout: TableLayout, library: int, sample: str, summary: Summary, end_use: dict[str, np.ndarray], depth: float
) -> None:
    """Its Salmon folder, and its part of each long table. `depth` is relative to the first library's."""
    counts, length = summary.unpooled["counts"], summary.unpooled["length"]
    quantities = {
        "Name": layout.catalogue.transcripts.index,
        "Length": layout.catalogue.transcripts.length.array,
        "EffectiveLength": length,
        "TPM": 1e6 * counts / length / max((counts / length).sum(dtype=float), 1e-30),
        "NumReads": counts,
    }
    folder = layout.out / "salmon" / salmon.folder_name(sample)
    salmon.write_sample(folder, pd.DataFrame(quantities), summary.count_draws)
    parts = _long_tables(layout, sample, summary, depth) | {"ends": layout.ends.assign(sample=sample, **end_use)}
    for name, table in parts.items():
        write_table(layout.scratch / f"{name}{library}.tsv", table, header=library == 0)


def finish_tables(layout: TableLayout, libraries: pd.DataFrame, genes: pd.DataFrame) -> None:
    """Join the long tables' parts, and write the rest from `fit.nc`."""
    out, catalogue = layout.out, layout.catalogue
    for name in LONG:
        with (out / f"{name}.tsv").open("wb") as whole:
            for part in (layout.scratch / f"{name}{library}.tsv" for library in range(len(libraries))):
                with part.open("rb") as text:
                    shutil.copyfileobj(text, whole)
                part.unlink()
    with h5netcdf.File(out / store.FILE) as file:
        for name, group in WIDE.items():
            ids = (catalogue.genes if name.startswith("gene") else catalogue.transcripts).index
            table = pd.DataFrame(file[group][name][...].T, ids, libraries.index)
            write_table(out / f"{name}.tsv", table.reset_index(allow_duplicates=True))
    write_table(out / "libraries.tsv", libraries.reset_index())
    write_table(out / "diagnostics.tsv", genes.dropna(axis=1, how="all").reset_index())
    (out / "README.txt").write_text(GUIDE.format(pooled=POOLED if layout.pool else "Not pooled in this run."))
