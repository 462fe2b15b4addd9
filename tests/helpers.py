"""Small inputs, written without the code under test."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pysam

from data.example import EXAMPLE
from inference.changes.formulas.design import make_designs

CASES = Path(__file__).parent / "cases"
FAULTS = Path(__file__).parent / "faults"
REFERENCE = Path(__file__).parent / "reference"


def table(path, **options):
    return pd.read_csv(path, sep="\t", **{"index_col": 0} | options)


def reference(name, **options):
    return table(REFERENCE / f"{name}.tsv.gz", **options)


def reference_json(name):
    return json.loads(gzip.decompress((REFERENCE / f"{name}.json.gz").read_bytes()))


def example_sheet():
    sheet = table(EXAMPLE / "samples.tsv", index_col=None)
    return sheet.assign(bam=[str(EXAMPLE / name) for name in sheet.bam])


def write_gtf(path, transcripts):
    """`transcripts` maps GENE.N to its strand and its half-open exons."""
    line = 'chr1\tt\texon\t{}\t{}\t.\t{}\t.\tgene_id "{}"; transcript_id "{}";\n'
    rows = [
        (low + 1, high, strand, name.split(".")[0], name)
        for name, (strand, exons) in transcripts.items()
        for low, high in exons
    ]
    path.write_text("".join(line.format(*row) for row in rows))
    return path


def bases_of(exons):
    return np.concatenate([np.arange(*exon) for exon in exons])


def cigar_of(bases):
    runs = np.split(bases, np.flatnonzero(np.diff(bases) > 1) + 1)
    return "".join(f"{run[0] - runs[at - 1][-1] - 1}N" * (at > 0) + f"{len(run)}M" for at, run in enumerate(runs))


def pair(name, bases, start, length, read=60, flag=0, tags=""):
    """A dUTP pair from a plus-strand molecule, as SAM lines."""
    left, right = bases[start : start + read], bases[start + length - read : start + length]
    return [
        f"{name}\t{mate + flag}\tchr1\t{one[0] + 1}\t60\t{cigar_of(one)}\t=\t{other[0] + 1}\t0\t*\t*{tags}"
        for mate, one, other in [(163, left, right), (83, right, left)]
    ]


def pairs(name, exons, count, rng):
    bases = bases_of(exons)
    lengths = rng.normal(200, 20, count).astype(int)
    return [
        line
        for at, length in enumerate(lengths)
        for line in pair(f"{name}:{at}", bases, rng.integers(len(bases) - length + 1), length)
    ]


def write_bam(path, lines, length=100_000, contigs=("chr1",)):
    header = pysam.AlignmentHeader.from_references(list(contigs), [length] * len(contigs))
    with pysam.AlignmentFile(path, "wb", header=header) as file:
        for line in lines:
            file.write(pysam.AlignedSegment.fromstring(line, header))
    return path


def sheet_of(*bams):
    return pd.DataFrame({"sample": [bam.stem for bam in bams], "bam": bams})


def count_study(rng, genes=1500, sizes=(3, 3), changed=0.1, fold=3.0, sd=0.2, one_sided=False):
    """Negative binomial counts, which no model of ours assumes; their sheet; and each gene's true log fold."""
    group = np.repeat([0, 1], sizes)
    effect = np.log(fold) * (np.arange(genes) < changed * genes) * (1 if one_sided else rng.choice([-1, 1], genes))
    mean = np.exp(rng.normal(5, 1.2, (genes, 1)) + np.outer(effect, group) + rng.normal(0, 0.2, len(group)))
    shape = (sd * np.exp(rng.normal(0, 0.3, (genes, 1)))) ** -2
    names = [f"s{at}" for at in range(len(group))]
    counts = pd.DataFrame(
        rng.poisson(rng.gamma(shape, mean / shape)), pd.Index([f"g{at}" for at in range(genes)], name="gene_id"), names
    )
    return (
        counts,
        pd.DataFrame({"sample": names, "condition": np.array(["control", "treated"])[group]}),
        pd.Series(effect, counts.index),
    )


def make_design(sheet, formula, contrast=None):
    (design,) = make_designs(sheet, formula, contrast)
    return design
