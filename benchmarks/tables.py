"""Tables of counts to time. Each function returns the options that name its files. A tenth of the genes change."""

from pathlib import Path

import numpy as np
import pandas as pd

SEED = 1


def write_counts(out: Path, rows: int, samples: int) -> dict[str, Path]:
    """Negative binomial counts in two groups."""
    rng = np.random.default_rng(SEED)
    sheet = pd.DataFrame({"sample": [f"s{at}" for at in range(samples)], "condition": ["a", "b"] * (samples // 2)})
    effect = rng.normal(size=rows) * (rng.random(rows) < 0.1)
    mean = np.exp(rng.normal(4, 2, (rows, 1)) + np.outer(effect, sheet.condition == "b"))
    counts = pd.DataFrame(rng.poisson(rng.gamma(20, mean / 20)), [f"g{at}" for at in range(rows)], sheet["sample"])
    paths = {"counts": out / "counts.tsv", "samples": out / "sheet.tsv"}
    counts.to_csv(paths["counts"], sep="\t")
    sheet.to_csv(paths["samples"], sep="\t", index=False)
    return paths


def write_exon_counts(gtf: Path, out: Path) -> dict[str, Path]:
    """For the first 1,000 genes of the simulator's annotation, in 60 pairs of samples and 80 more."""
    rng = np.random.default_rng(SEED)
    paths = {"annotation": out / "exons.gtf", "exon_counts": out / "exons.tsv", "samples": out / "sheet.tsv"}
    rows = pd.read_csv(gtf, sep="\t", header=None, quoting=3, dtype={0: str})
    rows = rows.assign(gene=pd.factorize(rows[8].str.split(";").str[0])[0], isoform=pd.factorize(rows[8])[0])
    rows = rows[rows.gene < 1000]
    rows.iloc[:, :9].to_csv(paths["annotation"], sep="\t", header=False, index=False, quoting=3)

    names = [f"s{at}" for at in range(200)]
    patient = np.r_[np.arange(120) // 2, np.arange(60, 140)]
    sheet = pd.DataFrame({"sample": names, "patient": patient, "condition": ["normal", "tumour"] * 100})
    sheet.to_csv(paths["samples"], sep="\t", index=False)

    gene = rows.groupby("isoform").gene.first()
    effect = 0.5 * np.outer(gene % 10 == 0, sheet.condition == "tumour")
    level = rng.gamma(0.4, size=(len(gene), 1)) * np.exp(rng.normal(0, 0.4, effect.shape) + effect)
    exon = rows[0] + ":" + rows[3].astype(str) + "-" + rows[4].astype(str) + ":" + rows[6]
    reach = (rows[4] - rows[3] + 100).to_numpy()[:, None]
    mean = pd.DataFrame(level[rows.isoform] * reach, exon.rename("exon"), names).groupby("exon").sum()
    pd.DataFrame(rng.poisson(mean), mean.index, names).to_csv(paths["exon_counts"], sep="\t")
    return paths
