"""The accuracy of fit. SIM is a folder of the simulator's, on which its peers.sh has run Salmon."""

import gzip
import shutil
import subprocess
import sys
import tempfile
from io import StringIO
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pysam
from common import DATA, FEATURE_COUNTS, SHARED, dispatch, score, show, timed, truth

from inference.abundance.studies import library
from inference.fit import fit

JUNCTIONS = SHARED / "yardstick/junctions.py"


def _sheet(sim: Path) -> pd.DataFrame:
    sheet = pd.read_csv(sim / "samples.tsv", sep="\t")
    return sheet.assign(bam=[sim / name for name in sheet.bam])


def _fit(sim: Path, name: str, **options: Any) -> Path:
    inputs = {"samples": _sheet(sim), "annotation": sim / "annotation.gtf", "genome": sim / "genome.fa"}
    fit(**inputs | options, out=sim / "isopyro" / name, evidence=sim / "evidence", report=False)
    return sim / "isopyro" / name


def _scores(sim: Path, out: Path) -> dict:
    return score.abundance(sim, truth(sim), out / "tpm.tsv") | score.intervals(sim, truth(sim), out / "shares.tsv")


def _salmon(sim: Path) -> dict:
    return {path.stem: score.abundance(sim, truth(sim), path) for path in sorted(sim.glob("peers/salmon*.tsv"))}


def default(*sims: Path) -> None:
    """SIM...: the default fit, with --genome."""
    for sim in sims:
        print(sim.name)
        show({"isopyro": _scores(sim, _fit(sim, "default"))} | _salmon(sim))


def _held_out(folder: Path) -> pd.DataFrame:
    paths = [
        _fit(folder, "default") / "tpm.tsv",
        *(folder / "peers" / f"{name}.tsv" for name in ("salmon", "stringtie")),
    ]
    text = subprocess.check_output([sys.executable, JUNCTIONS, "score", folder, *paths], text=True)
    return pd.read_csv(StringIO(text), sep="\t", index_col=0)[1:].set_axis(["isopyro", "Salmon", "StringTie"])


def real(out: Path) -> None:
    """OUT: real reads, judged by the junction reads of a held-out half, over three splits; and FBXO31."""
    for name in ("mouse_dc_chr17", "geuvadis_chrX", "airway_chr1", "fly_chr2L"):
        folders = {seed: out / f"{name.split('_')[0]}{seed}" for seed in (1, 2, 3)}
        for seed, folder in folders.items():
            if not folder.exists():
                timed(sys.executable, JUNCTIONS, "split", DATA / name, folder, seed)
                timed(sys.executable, JUNCTIONS, "peers", folder)
        scores = pd.concat({seed: _held_out(folder) for seed, folder in folders.items()}).drop(columns="genes")
        print(name, scores.unstack(0).round(3), scores.groupby(level=1).mean().round(3), sep="\n")
    shares = fit(DATA / "sgseq_fbxo31/samples.tsv", DATA / "sgseq_fbxo31/annotation.gtf").pooled.share.mean("library")
    print(shares.to_pandas()[["ENST00000311635", "ENST00000565593"]])


def unpooled(sim: Path) -> None:
    """SIM: with --no-pool."""
    show({"no pooling": _scores(sim, _fit(sim, "unpooled", pool=False))})


def parts(sim: Path) -> None:
    """SIM: what each part of the model buys. The first row is the mode; each other leaves one thing out of that."""
    learn, rows = library.learn_bias, {}

    def without_position(*arguments: Any) -> tuple:
        bias, basis = learn(*arguments)
        return bias._replace(position=np.ones_like(bias.position)), basis

    def run(name: str, **options: Any) -> None:
        rows[name] = score.abundance(sim, truth(sim), _fit(sim, "part", draws=0, **options) / "tpm.tsv")

    run("the mode")
    run("no pooling", pool=False)
    run("no genome", genome=None)
    with patch.object(library, "learn_bias", without_position):
        run("no genome, no position", genome=None)
    run("no Gamma bias", priors={"bias_variance": 1e-7})
    show(rows)


def less(sim: Path) -> None:
    """SIM: without --genome; one sample alone; and from featureCounts' exon table."""
    sheet, table = _sheet(sim), sim / "exons.txt"
    timed(*FEATURE_COUNTS, "-f", "-O", "-a", sim / "annotation.gtf", "-o", table, *sheet.bam)
    pd.read_csv(sim / "peers/salmon.tsv", sep="\t", index_col=0).iloc[:, :1].to_csv(sim / "alone.tsv", sep="\t")
    paths = {
        "no genome": _fit(sim, "plain", genome=None) / "tpm.tsv",
        "exon table": _fit(sim, "exons", exon_counts=table) / "tpm.tsv",
        "one sample": _fit(sim, "alone", samples=sheet[:1]) / "tpm.tsv",
        "one sample, Salmon": sim / "alone.tsv",
    }
    show({name: score.abundance(sim, truth(sim), path) for name, path in paths.items()})


def details(sim: Path) -> None:
    """SIM, after `default`: gene-level error by thirds, and the width of Salmon's intervals at our coverage."""
    true, out = truth(sim), sim / "isopyro/default"
    long = true[true.length >= score.MIN_LENGTH]
    levels, counts = (score.per_sample(long, kind).groupby(long.gene_id).sum() for kind in ("tpm", "count"))
    kept, rows = counts.mean(axis=1) >= 10, {}
    for path in [out / "tpm.tsv", *sim.glob("peers/salmon*.tsv")]:
        found = score.read_tpm(path, long, levels.columns).groupby(long.gene_id).sum()
        errors = np.log2((found + 0.1) / (levels + 0.1))[kept]
        thirds = pd.qcut(levels[kept].mean(axis=1), 3, ["low", "middle", "high"])
        rows[path.stem] = (errors - errors.median()).abs().mean(axis=1).groupby(thirds).mean()
    show(rows)
    bounds = {}
    ours = score.intervals(sim, true, out / "shares.tsv")
    for folder in sim.glob("peers/salmon-bias/*/"):
        quant = pd.read_csv(folder / "quant.sf", sep="\t", index_col=0)
        draws = np.frombuffer(gzip.decompress((folder / "aux_info/bootstrap/bootstraps.gz").read_bytes())).reshape(
            -1, len(quant)
        )
        bounds[folder.name] = (
            score.shares(pd.DataFrame((draws / quant.EffectiveLength.to_numpy()).T, quant.index), true.gene_id)
            .quantile([0.05, 0.5, 0.95], axis=1)
            .T
        )
    low, middle, high = (column for _, column in pd.concat(bounds, names=["sample", "transcript_id"]).items())
    for factor in np.arange(1, 6, 0.1):
        widened = pd.DataFrame({"lower": middle - factor * (middle - low), "upper": middle + factor * (high - middle)})
        widened.clip(0, 1).to_csv(sim / "widened.tsv", sep="\t")
        if (theirs := score.intervals(sim, true, sim / "widened.tsv"))["coverage"] >= ours["coverage"]:
            break
    show({"isopyro": ours, f"Salmon x {factor:.1f}": theirs})


def lone_switch(sim: Path) -> None:
    """SIM with 19 replicates: one treated sample among the controls."""
    sheet, true, rows = _sheet(sim)[:20], truth(sim), {}
    for pool in (True, False):
        path = _fit(sim, "lone", samples=sheet, pool=pool, draws=0) / "tpm.tsv"
        pd.read_csv(path, sep="\t", index_col=0).iloc[:, -1:].to_csv(sim / "lone.tsv", sep="\t")
        rows |= {
            f"pool={pool}, {name}": score.abundance(sim, true, estimates)
            for name, estimates in [("all", path), ("the one", sim / "lone.tsv")]
        }
    show(rows)


def _spikein_intervals(folder: Path, pooled: Any) -> dict:
    """Over the isoforms whose share in the mix is 5% to 95%."""
    true, mix = truth(folder), _sheet(folder).set_index("sample").condition
    share = score.shares(true[mix].set_axis(mix.index, axis=1), true.gene_id).stack()
    share = share[share.between(0.05, 0.95)]
    lower, upper = (pooled[name].to_pandas().T.stack().reindex(share.index) for name in ("lower", "upper"))
    return {"coverage": share.between(lower, upper).mean(), "width": (upper - lower).mean()}


def spikeins() -> None:
    """Real SIRV reads: Illumina's, with decoys too, and Nanopore's."""
    folder, rows = DATA / "sirv_illumina", {}
    true = truth(folder)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("annotation", "annotation_overannotated"):
            pooled = fit(folder / "samples.tsv", folder / f"{name}.gtf", folder / "genome.fa").pooled
            tpm = pooled.tpm.to_pandas().T
            tpm.to_csv(path := Path(scratch, "tpm.tsv"), sep="\t")
            decoys = tpm[true.in_mix[tpm.index] == 0].sum().mean() / 1e6
            rows[name] = score.spikeins(folder, true, path) | {"decoys": decoys} | _spikein_intervals(folder, pooled)
        shutil.copy(folder / "genome.fa", scratch)
        script = f"""cd {scratch}; gffread -w tx.fa -g genome.fa {folder}/annotation_overannotated.gtf
        salmon --no-version-check index -t tx.fa -i index --keepDuplicates
        for name in mix1_1 mix2_1 mix3_1; do
        samtools collate -O {folder}/$name.bam x | samtools fastq -1 1.fq -2 2.fq -s /dev/null -0 /dev/null
        salmon --no-version-check quant -i index -l ISR -1 1.fq -2 2.fq -p 1 -o $name; done"""
        subprocess.run(script, shell=True, check=True, capture_output=True)
        tpm = pd.concat(
            [pd.read_csv(path, sep="\t", index_col=0).TPM for path in Path(scratch).glob("*/quant.sf")], axis=1
        )
        rows["Salmon, overannotated, 3 samples"] = {"decoys": tpm[true.in_mix[tpm.index] == 0].sum().mean() / 1e6}
    show(rows)
    long_reads(DATA / "sirv_nanopore")


def _first_bases(bam: Path, path: Path, genome: str, bases: int) -> Path:
    """The first mates alone, each aligned over only its first `bases`, which are the `genome`'s."""
    with pysam.AlignmentFile(bam) as reads, pysam.AlignmentFile(path, "wb", template=reads) as kept:
        for read in (read for read in reads if read.is_read1 and not read.is_unmapped):
            aligned = read.get_reference_positions()
            positions = np.array(aligned[-bases:] if read.is_reverse else aligned[:bases])
            runs = np.split(positions, np.flatnonzero(np.diff(positions) > 20) + 1)
            gaps = [f"{after[0] - before[-1] - 1}N" for before, after in pairwise(runs)]
            read.flag, read.reference_start = read.flag & 0x910, positions[0]
            read.query_sequence = "".join(genome[run[0] : run[-1] + 1] for run in runs)
            read.cigarstring = "".join(
                f"{run[-1] + 1 - run[0]}M{gap}" for run, gap in zip(runs, [*gaps, ""], strict=True)
            )
            kept.write(read)
    return path


def single_spikeins(out: Path) -> None:
    """OUT: the SIRVs' first reads cut to 50 bases, beside Salmon told the pairs' fragment lengths."""
    folder, sheet = DATA / "sirv_illumina", _sheet(DATA / "sirv_illumina")
    paired = fit(sheet[:1], folder / "annotation.gtf", draws=0).libraries
    lengths = f"--fldMean {paired.fragment_mean.item():.0f} --fldSD {paired.fragment_sd.item():.0f}"
    out.mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / "genome.fa", out)
    genome = pysam.FastaFile(str(out / "genome.fa")).fetch("SIRV")
    cut = [_first_bases(bam, out / bam.name, genome, 50) for bam in sheet.bam]
    script = f"""cd {out}; gffread -w tx.fa -g genome.fa {folder}/annotation.gtf
    salmon --no-version-check index -t tx.fa -i index --keepDuplicates
    for name in {" ".join(sheet["sample"])}; do
    samtools fastq $name.bam > 1.fq
    salmon --no-version-check quant -i index -l SR -r 1.fq {lengths} -p 1 -o $name; done"""
    subprocess.run(script, shell=True, check=True, capture_output=True)
    quantities = {name: pd.read_csv(out / name / "quant.sf", sep="\t", index_col=0).TPM for name in sheet["sample"]}
    pd.DataFrame(quantities).to_csv(out / "salmon.tsv", sep="\t")
    fit(sheet.assign(bam=cut), folder / "annotation.gtf", folder / "genome.fa", out=out / "fit", report=False)
    paths = {"isopyro": out / "fit/tpm.tsv", "Salmon": out / "salmon.tsv"}
    show({name: score.spikeins(folder, truth(folder), path) for name, path in paths.items()})


def long_reads(folder: Path) -> None:
    """A folder with one sample of long reads and its truth: share error, beside StringTie's."""
    true, bam = truth(folder), _sheet(folder).bam[0]
    with tempfile.NamedTemporaryFile(suffix=".gtf") as gtf:
        timed("stringtie", "-L", "-e", "-G", folder / "annotation.gtf", "-o", gtf.name, bam)
        theirs = (
            pd.Series(Path(gtf.name).read_text().splitlines())
            .str.extract(r'transcript_id "([^"]+)".*TPM "([^"]+)"')
            .dropna()
            .set_index(0)[1]
            .astype(float)
            .groupby(level=0)
            .sum()
        )
    found = {
        "isopyro": fit(folder / "samples.tsv", folder / "annotation.gtf").pooled.tpm[0].to_pandas(),
        "StringTie": theirs,
    }
    several = true.gene_id.duplicated(keep=False).groupby(true.gene_id).any()
    show(
        {
            name: {
                "share_error": score.misplaced(bounds.reindex(true.index).fillna(0), true.iloc[:, -1], true.gene_id)[
                    several
                ].mean()
            }
            for name, bounds in found.items()
        }
    )


if __name__ == "__main__":
    dispatch(default, real, single_spikeins, unpooled, parts, less, details, lone_switch, spikeins, long_reads)
