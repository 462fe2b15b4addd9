"""Make the example study in data/example: an invented genome and annotation, and reads from `design.simulate`."""

import gzip
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from data.annotation.loci import make_loci
from data.annotation.transcripts import read_annotation
from data.example import EXAMPLE
from design.future.libraries import write_library
from design.future.reads import exon_bias
from design.proposals import Proposal
from models.geometry.bias import MAX_DISTANCE, gamma_lengths, no_bias

GENES, FRAGMENTS = 40, 12_000
SWITCHED, CHANGED, HIDDEN = (0, 1, 2, 3), (4, 5, 6, 7, 8, 9), (10, 11, 12)  # genes


def isoforms(gene: int, exons: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The whole gene; one that skips an exon; one that starts later and has another acceptor site."""
    later = exons[1:].copy()
    later[-1, 0] += 60
    return [exons, np.delete(exons, rng.integers(1, len(exons) - 1), axis=0), later][: 2 + gene % 2 if gene < 28 else 1]


def invent(rng: np.random.Generator) -> tuple[str, pd.DataFrame]:
    rows, position = [], 500
    for gene in range(GENES):
        sizes = np.c_[rng.integers(150, 500, 7), rng.integers(120, 320, 7)][: rng.integers(4, 8)]
        exons = position + sizes.cumsum().reshape(-1, 2)
        position, strand = exons[-1, 1] + 800, rng.choice(["+", "-"])
        for number, stretches in enumerate(isoforms(gene, exons, rng)):
            rows += [(gene, f"TX{gene + 1:02}.{number + 1}", strand, start, end) for start, end in stretches]
    table = pd.DataFrame(rows, columns=["gene", "transcript", "strand", "start", "end"])
    bases = rng.choice(list("ACGT"), position)
    for _, stretches in table.groupby("transcript"):
        for donor, acceptor in zip(stretches.end[:-1], stretches.start[1:], strict=True):
            bases[[donor, donor + 1, acceptor - 2, acceptor - 1]] = list(
                "GTAG" if stretches.strand.iloc[0] == "+" else "CTAC"
            )
    return "".join(bases), table


def write_exons(path: Path, table: pd.DataFrame) -> None:
    line = (
        'chr1\texample\texon\t{0}\t{r.end}\t.\t{r.strand}\t.\tgene_id "G{1:02}"; transcript_id '
        '"{r.transcript}"; gene_name "EX{1}";\n'
    )
    path.write_text("".join(line.format(row.start + 1, row.gene + 1, r=row) for row in table.itertuples()))


def main() -> None:
    rng = np.random.default_rng(1)
    genome, table = invent(rng)
    (EXAMPLE / "genome.fa.gz").write_bytes(gzip.compress(f">chr1\n{genome}\n".encode(), mtime=0))
    write_exons(EXAMPLE / "annotation.gtf", table)
    write_exons(EXAMPLE / "incomplete.gtf", table[~(table.gene.isin(HIDDEN) & table.transcript.str.endswith(".2"))])

    annotation = read_annotation(EXAMPLE / "annotation.gtf")
    loci = make_loci(annotation, np.arange(len(annotation.transcripts)), stranded=True)
    even = exon_bias(loci, np.ones(len(loci.piece)))
    truth = table.groupby("transcript").gene.first().to_frame()
    gene = truth.gene.to_numpy()
    number = truth.groupby("gene").cumcount().to_numpy()
    level = np.exp(rng.normal(0, 0.9, GENES)).clip(np.where(np.arange(GENES) <= max(HIDDEN), 0.8, 0))[gene]
    control = level * np.array([0.65, 0.2, 0.15])[number]
    treated = np.where(np.isin(gene, SWITCHED), level * np.array([0.2, 0.65, 0.15])[number], control)
    treated *= np.where(np.isin(gene, CHANGED), 3.0 ** (1 - 2 * (gene % 2)), 1)
    sheet, results = [], {}
    for condition, means in [("control", control), ("treated", treated)]:
        for replicate in (1, 2, 3):
            name = f"{condition}{replicate}"
            bias = no_bias(gamma_lengths(200, 40))
            bias.position[1] = np.exp(-np.arange(MAX_DISTANCE) / rng.uniform(2000, 4000))
            molecules = means * np.exp(rng.normal(0, 0.12, GENES)[gene] + rng.normal(0, 0.06, len(gene)))
            proposal = Proposal(3, 3, FRAGMENTS * rng.uniform(0.85, 1.15), 75, 200, "paired", False)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "reads.bam")
                results[f"count:{name}"] = write_library(
                    annotation, np.zeros(0, np.uint8), bias, even, proposal, path, molecules, [len(sheet)]
                )
                shutil.copy(path, EXAMPLE / f"{name}.bam")
            results[f"tpm:{name}"] = 1e6 * molecules / molecules.sum()
            sheet.append((name, condition, f"{name}.bam"))
    pd.DataFrame(sheet, columns=["sample", "condition", "bam"]).to_csv(EXAMPLE / "samples.tsv", sep="\t", index=False)
    known = {"gene_id": annotation.transcripts.gene_id.array, "mean_control": control, "mean_treated": treated}
    pd.DataFrame(known | results, truth.index.rename("transcript_id")).to_csv(
        EXAMPLE / "truth.tsv", sep="\t", float_format="%.6g"
    )


if __name__ == "__main__":
    main()
