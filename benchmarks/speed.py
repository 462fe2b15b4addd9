"""Whole processes, timed one after another on an otherwise idle machine. OUT is a scratch folder."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, dispatch, timed

from data.example import EXAMPLE
from data.sheet import read_sheet
from inference.running.evidence import start_reading
from inference.running.workers import open_workers


def _say(name: str, *command: object) -> None:
    print("{}: {} s, {} GB".format(name, *timed(*command)), flush=True)


def _ours(name: str, module: str, out: Path, *options: object, runs: int = 1) -> None:
    """Each run reads the BAMs afresh."""
    for run in range(runs):
        shutil.rmtree(out, ignore_errors=True)
        _say(name + ", again" * run, sys.executable, "-m", module, "--out", out, *options)


def _inputs(sim: Path) -> list:
    return ["--samples", sim / "samples.tsv", "--annotation", sim / "annotation.gtf"]


def _stringtie(sim: Path, out: Path, *options: str) -> str:
    return f"cd {sim}; ls *.bam | xargs -P 2 -I @ stringtie --rf {' '.join(options)} -G annotation.gtf -o {out}/@.gtf @"


def example(out: Path) -> None:
    """OUT: every command on the example, with empty caches and then with full ones."""
    os.environ.update(ISOPYRO_CACHE=str(out / "cache"), NUMBA_CACHE_DIR=str(out / "cache"))
    _ours("fit", "inference.fit", out / "fit", "--example", runs=2)
    _ours("compare", "inference.compare", out / "compare", "--fit", out / "fit", runs=2)
    _ours("discover", "inference.discover", out / "discover", "--example", runs=2)
    _ours(
        "plan",
        "design.plan",
        out / "plan",
        "--fit",
        out / "fit",
        "--replicates",
        3,
        "--fragments",
        1e4,
        4e4,
        "--fresh",
        runs=2,
    )
    _ours(
        "simulate",
        "design.simulate",
        out / "simulate",
        "--annotation",
        EXAMPLE / "annotation.gtf",
        "--fragments",
        1e4,
        runs=2,
    )
    _say("--help", sys.executable, "-m", "inference.fit", "--help")


def read(sim: Path, out: Path) -> None:
    """SIM OUT: only turn the BAMs into evidence."""
    with open_workers() as workers:
        list(start_reading(read_sheet(sim / "samples.tsv"), out / "evidence", None, workers))


def fit(sim: Path, out: Path) -> None:
    """SIM OUT: beside featureCounts and stringtie -e. Caches should be full."""
    _say("reading alone", sys.executable, __file__, "read", sim, out)
    _say(
        "featureCounts",
        "featureCounts",
        "-p",
        "--countReadPairs",
        "-s",
        2,
        "-T",
        2,
        "-a",
        sim / "annotation.gtf",
        "-o",
        out / "fc",
        *sim.glob("*.bam"),
    )
    _ours("--draws 0", "inference.fit", out / "fit", *_inputs(sim), "--draws", 0)
    _say("stringtie -e", "bash", "-c", _stringtie(sim, out, "-e"))
    _ours("default", "inference.fit", out / "fit", *_inputs(sim))
    _ours("--genome", "inference.fit", out / "fit", *_inputs(sim), "--genome", sim / "genome.fa")


def devices(sim: Path, out: Path) -> None:
    """SIM OUT: fit on the CPU and on a GPU, each twice, since the first run compiles."""
    for device in ("cpu", "gpu"):
        _ours(device, "inference.fit", out / "fit", *_inputs(sim), "--device", device, runs=2)


def growth(sim: Path, out: Path) -> None:
    """SIM OUT: its first two BAMs; then linked ten times over, as more samples and as more depth."""
    bams = sorted(sim.glob("*.bam"))[:2]
    links = [out / f"{index}.bam" for index in range(20)]
    for index, link in enumerate(links):
        link.hardlink_to(bams[index % 2])
    for name, samples in [("2 samples", range(2)), ("20 samples", range(20)), ("10 times the depth", [0, 1] * 10)]:
        pd.DataFrame({"sample": samples, "bam": links[: len(samples)]}).to_csv(out / "sheet.tsv", sep="\t", index=False)
        _ours(
            name, "inference.fit", out / "fit", "--samples", out / "sheet.tsv", "--annotation", sim / "annotation.gtf"
        )


def nuts(sim: Path, out: Path) -> None:
    """SIM OUT: 100 genes with at least 30 fragments, at random."""
    counts = (
        pd.read_csv(sim / "truth.tsv", sep="\t", index_col=1).filter(like="count:").groupby(level=0).sum().mean(axis=1)
    )
    _ours(
        "nuts",
        "inference.fit",
        out / "nuts",
        *_inputs(sim),
        "--method",
        "nuts",
        "--genes",
        *counts[counts >= 30].sample(100, random_state=0).index,
        runs=2,
    )
    print(
        pd.read_csv(out / "nuts/diagnostics.tsv", sep="\t")
        .dropna(subset="r_hat")[["r_hat", "ess", "divergences"]]
        .describe(percentiles=[0.5, 0.95])
    )


def discover(sim: Path, out: Path) -> None:
    """SIM OUT: beside StringTie's assembly and merge."""
    _ours("discover", "inference.discover", out / "discover", *_inputs(sim), "--genome", sim / "genome.fa")
    _say(
        "StringTie",
        "bash",
        "-c",
        f"{_stringtie(sim, out)}; stringtie --merge -G annotation.gtf -o {out}/merged {out}/*.bam.gtf",
    )


def compare(out: Path) -> None:
    """OUT: 40,000 rows of negative binomial counts, beside edgeR's quasi-likelihood pipeline."""
    rng = np.random.default_rng(0)
    paths = [out / "counts.tsv", out / "sheet.tsv"]
    for size in (6, 100):
        sheet = pd.DataFrame({"sample": [f"s{at}" for at in range(size)], "condition": ["a", "b"] * (size // 2)})
        mean = np.exp(
            rng.normal(4, 2, (40_000, 1))
            + np.outer(rng.normal(size=40_000) * (rng.random(40_000) < 0.1), sheet.condition == "b")
        )
        pd.DataFrame(rng.poisson(rng.gamma(20, mean / 20)), [f"g{at}" for at in range(40_000)], sheet["sample"]).to_csv(
            paths[0], sep="\t"
        )
        sheet.to_csv(paths[1], sep="\t", index=False)
        for extra in ([], ["--no-report"]):
            _ours(
                f"{size} samples {extra}",
                "inference.compare",
                out / "compare",
                "--counts",
                paths[0],
                "--samples",
                paths[1],
                *extra,
            )
        _say("edgeR", "Rscript", HERE / "peers.R", "edger", *paths, out / "edger.tsv")


def censored(gtf: Path, out: Path) -> None:
    """GTF OUT: exon counts for 1,000 genes in 200 samples, 120 of them paired. A tenth of the genes change."""
    rng = np.random.default_rng(0)
    rows = pd.read_csv(gtf, sep="\t", header=None, quoting=3, dtype={0: str})
    rows = rows.assign(gene=pd.factorize(rows[8].str.split(";").str[0])[0], isoform=pd.factorize(rows[8])[0]).query(
        "gene < 1000"
    )
    rows.iloc[:, :9].to_csv(out / "a.gtf", sep="\t", header=False, index=False, quoting=3)
    sheet = pd.DataFrame(
        {
            "sample": [f"s{at}" for at in range(200)],
            "patient": np.r_[np.arange(120) // 2, np.arange(60, 140)],
            "condition": ["normal", "tumour"] * 100,
        }
    )
    genes = rows.groupby("isoform").gene.first()
    tumour = (sheet.condition == "tumour").to_numpy()
    level = rng.gamma(0.4, size=(len(genes), 1)) * np.exp(
        rng.normal(0, 0.4, (len(genes), 200)) + 0.5 * np.outer(genes % 10 == 0, tumour)
    )
    keys = rows[0] + ":" + rows[3].astype(str) + "-" + rows[4].astype(str) + ":" + rows[6]
    mean = (
        pd.DataFrame(
            level[rows.isoform] * (rows[4] - rows[3] + 100).to_numpy()[:, None], keys.rename("exon"), sheet["sample"]
        )
        .groupby("exon")
        .sum()
    )
    pd.DataFrame(rng.poisson(mean), mean.index, mean.columns).to_csv(out / "exons.tsv", sep="\t")
    sheet.to_csv(out / "sheet.tsv", sep="\t", index=False)
    _ours(
        "fit",
        "inference.fit",
        out / "fit",
        "--samples",
        out / "sheet.tsv",
        "--annotation",
        out / "a.gtf",
        "--exon-counts",
        out / "exons.tsv",
        "--draws",
        0,
    )
    _ours(
        "censored",
        "inference.compare",
        out / "censored",
        "--fit",
        out / "fit",
        "--model",
        "censored",
        "--design",
        "~ patient + condition",
    )


def plan(fitted: Path, out: Path) -> None:
    """FIT OUT: a grid of 12 designs, with 100 draws."""
    _ours(
        "plan",
        "design.plan",
        out / "plan",
        "--fit",
        fitted,
        "--replicates",
        3,
        6,
        12,
        "--fragments",
        1e6,
        3e6,
        "--read-length",
        50,
        100,
    )


if __name__ == "__main__":
    dispatch(example, read, fit, devices, growth, nuts, discover, compare, censored, plan)
