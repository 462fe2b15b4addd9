"""The tables of a fit's folder."""

import shutil
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd

from data import salmon, store
from data.tables import write_table
from inference.abundance.catalogue import Catalogue
from inference.abundance.summaries import Summary

WIDE = {"counts": "unpooled", "gene_counts": "unpooled", "tpm": "pooled", "gene_tpm": "pooled"}
LONG = ("shares", "groups", "expression", "gene_expression")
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

  libraries.tsv                          where each sample's fragments went, its strandedness and fragment lengths
  diagnostics.tsv                        whether each gene's fit converged and its chains mixed
  fit.nc                                 all of these and the draws, for xarray and ArviZ
"""
POOLED = "Pooled: samples share information about isoform shares. More accurate, but not for tests between samples."


def _expression(
    ids: pd.Index, sample: str, unpooled: dict[str, np.ndarray], prefix: str, mean: np.ndarray, shape: np.ndarray
) -> pd.DataFrame:
    moments = {name: unpooled.get(prefix + name, np.nan) for name in ("log_tpm_mean", "log_tpm_sd")}
    return pd.DataFrame({ids.name: ids, "sample": sample, **moments, "nb_mean": mean, "nb_size": shape})


def write_library(
    out: Path,
    scratch: Path,
    library: int,
    sample: str,
    summary: Summary,
    catalogue: Catalogue,
    shape: np.ndarray,
    depth: float,
    pool: bool,
) -> None:
    """Its Salmon folder, and its part of each long table. `depth` is relative to the first library's."""
    ids = catalogue.transcripts.index
    gene = catalogue.transcripts.gene_index.to_numpy()
    counts = summary.unpooled["counts"]
    length = summary.unpooled["length"]
    group = catalogue.group_names()
    tpm = 1e6 * counts / length / max((counts / length).sum(dtype=float), 1e-30)
    quantities = {
        "Name": ids,
        "Length": catalogue.transcripts.length.array,
        "EffectiveLength": length,
        "TPM": tpm,
        "NumReads": counts,
    }
    salmon.write_sample(out / "salmon" / salmon.folder_name(sample), pd.DataFrame(quantities), summary.count_draws)

    shares = {name: summary.pooled[name] for name in ("share", "lower", "upper")}
    members = (
        pd.Series(ids[group != ""]).groupby(catalogue.transcripts.group_index.to_numpy()[group != ""]).agg(",".join)
    )
    per_kilobase = 1000 * counts / length / depth
    by_gene = np.bincount(gene, per_kilobase)
    tables = {
        "shares": pd.DataFrame({"transcript_id": ids, "sample": sample, **shares, "group": group, "pooled": pool}),
        "groups": pd.DataFrame(
            {
                "group": pd.unique(group[group != ""]),
                "transcripts": members.array,
                "sample": sample,
                **summary.groups,
                "pooled": pool,
            }
        ),
        "expression": _expression(ids, sample, summary.unpooled, "", per_kilobase, shape[gene])[by_gene[gene] > 0],
        "gene_expression": _expression(catalogue.genes.index, sample, summary.unpooled, "gene_", by_gene, shape)[
            by_gene > 0
        ],
    }
    for name, table in tables.items():
        write_table(scratch / f"{name}{library}.tsv", table, header=library == 0)


def finish_tables(
    out: Path, scratch: Path, catalogue: Catalogue, libraries: pd.DataFrame, genes: pd.DataFrame, pool: bool
) -> None:
    """Join the long tables' parts, and write the rest from `fit.nc`."""
    for name in LONG:
        with (out / f"{name}.tsv").open("wb") as whole:
            for part in (scratch / f"{name}{library}.tsv" for library in range(len(libraries))):
                with part.open("rb") as text:
                    shutil.copyfileobj(text, whole)
                part.unlink()
    with h5netcdf.File(out / store.FILE) as file:
        for name, group in WIDE.items():
            ids = (catalogue.genes if name.startswith("gene") else catalogue.transcripts).index
            write_table(
                out / f"{name}.tsv",
                pd.DataFrame(file[group][name][...].T, ids, libraries.index).reset_index(allow_duplicates=True),
            )
    write_table(out / "libraries.tsv", libraries.reset_index())
    write_table(out / "diagnostics.tsv", genes.dropna(axis=1, how="all").reset_index())
    (out / "README.txt").write_text(GUIDE.format(pooled=POOLED if pool else "Not pooled in this run."))
