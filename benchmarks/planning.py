"""Whether plan's forecasts come true."""

from pathlib import Path

import numpy as np
import pandas as pd
import pysam
from common import DATA, dispatch, score, show, truth

from design.plan import plan
from inference.compare import compare
from inference.fit import fit

PILOTS, SIZES = 20, (6, 12, 24)


def yeast() -> None:
    """From 3 v 3 pilots, against the calls when real replicates are added to each."""
    counts = pd.read_csv(DATA / "counts_yeast48/counts.tsv.gz", sep="\t", index_col=0)
    sheet = pd.read_csv(DATA / "counts_yeast48/samples.tsv", sep="\t").query("flagged_bad == 0")
    records = []
    for run in range(PILOTS):
        order = sheet.sample(frac=1, random_state=100 + run).groupby("condition")
        for fold in (1, 2):
            options = {"counts": counts, "fold": fold, "contrast": ["condition", "Snf2", "WT"]}
            calls = [(compare(samples=order.head(size), **options).genes.qvalue < 0.05).sum() for size in (3, *SIZES)]
            designs = plan(samples=order.head(3), replicates=SIZES, draws=12, **options).designs
            records.append(designs.assign(fold=fold, real=calls[1:], pilot=calls[0]))
    table = pd.concat(records)
    errors = {
        "error": table.calls / table.real - 1,
        "|error|": (table.calls / table.real - 1).abs(),
        "|error| of the pilot's calls": (table.pilot / table.real - 1).abs(),
    }
    groups = [table.fold, table.replicates]
    show(
        pd.DataFrame(errors)
        .groupby(groups)
        .median()
        .assign(covered=table.real.between(table.calls_lower, table.calls_upper).groupby(groups).mean())
        .T
    )


def depth(sim: Path, *others: Path) -> None:
    """SIM: from a quarter of its reads, the share error at its full depth, and with others' 35-base reads."""
    sheet = pd.read_csv(sim / "samples.tsv", sep="\t")
    for bam in sheet.bam:
        pysam.view("-b", "-1", "-s", "0.25", "-o", str(sim / f"quarter_{bam}"), str(sim / bam), catch_stdout=False)
    pilot = fit(
        sheet.assign(bam=[sim / f"quarter_{bam}" for bam in sheet.bam]), sim / "annotation.gtf", sim / "genome.fa"
    )
    rows = {}
    for folder, reads in [(sim, {}), *((other, {"read_length": 35, "layout": "single"}) for other in others)]:
        fragments = score.per_sample(truth(folder), "count").sum().mean()
        designs = plan(pilot, replicates=3, fresh=True, fragments=fragments, **reads).designs
        real = score.abundance(folder, truth(folder), folder / "isopyro/default/tpm.tsv")["share_error"]
        rows[folder.name] = {
            "forecast": designs.share_error[0],
            "Monte Carlo error": designs.share_error_mc_error[0],
            "real": real,
            "ratio": np.divide(designs.share_error[0], real),
        }
    show(rows)


if __name__ == "__main__":
    dispatch(yeast, depth)
