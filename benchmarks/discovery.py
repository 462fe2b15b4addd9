"""The accuracy of discover. SIM is a folder of the simulator's, made with --hide."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import DATA, dispatch, score, show, timed, truth

from inference.discover import discover
from inference.fit import fit


def _discover(folder: Path, out: Path, annotation: Path | None, **options: Any) -> Path:
    discover(
        folder / "samples.tsv",
        annotation,
        **{"genome": folder / "genome.fa"} | options,
        out=out,
        evidence=out.parent / "evidence",
        report=False,
    )
    return out / "annotation.gtf"


def _stringtie(folder: Path, out: Path, annotation: Path | None) -> Path:
    guide = ["-G", annotation] if annotation else []
    bams = pd.read_csv(folder / "samples.tsv", sep="\t").bam
    for bam in bams:
        timed("stringtie", "--rf", *guide, "-o", out / f"{bam}.gtf", folder / bam)
    timed("stringtie", "--merge", *guide, "-o", out / "merged.gtf", *(out / f"{bam}.gtf" for bam in bams))
    return out / "merged.gtf"


def hidden(sim: Path) -> None:
    """SIM: F1 of the hidden isoforms, with and without --genome; and fit's error before and after."""
    true, known = truth(sim), sim / "annotation.gtf"
    paths = {
        "isopyro": _discover(sim, sim / "found", known),
        "no genome": _discover(sim, sim / "plain", known, genome=None),
    }
    show({name: score.discovery(sim, true, path) for name, path in paths.items()})
    complete = score.intron_chains(sim / "complete.gtf")
    found = score.intron_chains(paths["isopyro"])
    rows = {}
    names = (
        found[found.index.str.startswith("ISOPYRO")].map(dict(zip(complete, complete.index, strict=True)).get).dropna()
    )
    for name, annotation in [("fit", known), ("discover, then fit", paths["isopyro"])]:
        tpm = (
            fit(sim / "samples.tsv", annotation, sim / "genome.fa", draws=0, evidence=sim / "evidence")
            .pooled.tpm.to_pandas()
            .T
        )
        tpm.rename(names).groupby(level=0).sum().to_csv(sim / "tpm.tsv", sep="\t")
        rows[name] = score.abundance(sim, true, sim / "tpm.tsv")
    show(rows)


def complete(sim: Path) -> None:
    """SIM: new isoforms per 100 expressed genes, when the annotation is complete."""
    isoforms = discover(
        sim / "samples.tsv", sim / "complete.gtf", sim / "genome.fa", evidence=sim / "evidence"
    ).isoforms
    expressed = (score.per_sample(truth(sim), "count").mean(axis=1).groupby(truth(sim).gene_id).sum() >= 1).sum()
    print(f"{100 * (isoforms.status == 'new').sum() / expressed:.2f} per 100 of {expressed} genes")


def beside_stringtie(sim: Path) -> None:
    """SIM, or its hisat2 folder, whose annotation.gtf may then be thinned: with that annotation, and with none."""
    chains, rows = score.intron_chains(sim / "complete.gtf"), {}
    depth = score.per_sample(truth(sim), "count").mean(axis=1)[chains.index]
    for label, annotation in [("annotation", sim / "annotation.gtf"), ("none", None)]:
        known = set(score.intron_chains(annotation)) if annotation else set()
        for name, method in [("isopyro", _discover), ("StringTie", _stringtie)]:
            (out := sim / f"{name}_{label}").mkdir(exist_ok=True)
            found = set(score.intron_chains(method(sim, out, annotation))) - known
            rows[label, name] = score.agreement(found, set(chains[depth > 0]) - known, set(chains[depth >= 30]) - known)
    show(rows)


def spikeins() -> None:
    """Real SIRV reads, from the insufficient annotation."""
    folder = DATA / "sirv_illumina"
    with tempfile.TemporaryDirectory() as scratch:
        found = _discover(folder, Path(scratch, "out"), folder / "annotation_insufficient.gtf")
        show({"isopyro": score.spikein_discovery(folder, truth(folder), found)})


def paper(sim: Path) -> None:
    """A SIM with --bias 0: the share of isoforms of at least 30 fragments found within 5% of their abundance."""
    true = truth(sim)
    chains = score.intron_chains(sim / "complete.gtf")
    rows = {}
    counts = score.per_sample(true, "count")
    wanted = chains[counts.mean(axis=1)[chains.index] >= 30]
    for method, power in [("map", 0.5), ("blasso", 0.5), ("blasso", 1.0)]:
        gtf = _discover(sim, sim / "paper", sim / "annotation.gtf", method=method, power=power)
        isoforms = pd.read_csv(gtf.with_name("isoforms.tsv"), sep="\t", index_col=0)
        found = score.intron_chains(gtf)
        by_chain = isoforms.fragments[found.index].groupby(found.map(str)).sum()
        ratio = wanted.map(str).map(by_chain).fillna(0) / counts.sum(axis=1)[wanted.index]
        rows[method, power] = {
            "isoforms": len(wanted),
            "found": (ratio > 0).mean(),
            "within 5%": (np.abs(ratio - 1) <= 0.05).mean(),
        } | score.discovery(sim, true, gtf)
    show(rows)


if __name__ == "__main__":
    dispatch(hidden, complete, beside_stringtie, spikeins, paper)
