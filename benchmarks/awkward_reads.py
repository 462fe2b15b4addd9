"""Reads that the yardstick does not make: from paralogues, and long ones. OUT is a new folder."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pysam
from abundance import long_reads
from common import dispatch, show

from data.annotation.transcripts import read_annotation
from inference.fit import fit

COMPLEMENT = str.maketrans("ACGT", "TGCA")


def paralogues(out: Path) -> None:
    """OUT: 300 families of 3 two-exon genes, 0.2% to 3% apart, aligned by HISAT2. Gene error beside Salmon's.

    In every other family, one copy is silent.
    """
    rng, genome, gtf, genes = np.random.default_rng(1), "", "", {}
    for family in range(300):
        ancestor = rng.choice(list("ACGT"), 2600)
        distance = np.exp(rng.uniform(np.log(0.002), np.log(0.03)))
        for copy in range(3):
            bases = np.where(rng.random(2600) < distance * 2 / 3, rng.choice(list("ACGT"), 2600), ancestor)
            bases[[1000, 1001, 1398, 1399]] = list("GTAG")
            name = f"F{family}.{copy}"
            for low, high in [(200, 1000), (1400, 2400)]:
                gtf += (
                    f'1\ts\texon\t{len(genome) + low + 1}\t{len(genome) + high}\t.\t+\t.\tgene_id "g{name}"; '
                    f'transcript_id "{name}";\n'
                )
            genome = genome + "".join(bases)
            genes[name] = "".join(bases[200:1000]) + "".join(bases[1400:2400])
    true = pd.Series(rng.poisson(np.exp(rng.normal(5.5, 1.2, len(genes)))), list(genes))
    reads = ([], [])
    true.iloc[::6] = 0
    for name, count in true.items():
        for at, length in enumerate(rng.normal(250, 30, count).astype(int)):
            fragment = genes[name][rng.integers(1801 - length) :][:length]
            for mate, read in enumerate([fragment[::-1].translate(COMPLEMENT), fragment]):
                reads[mate].append(f">{name}:{at}\n{read[:100]}\n")
    out.mkdir()
    files = {
        "genome.fa": f">1\n{genome}\n",
        "a.gtf": gtf,
        "1.fa": "".join(reads[0]),
        "2.fa": "".join(reads[1]),
        "tx.fa": "".join(f">{name}\n{bases}\n" for name, bases in genes.items()),
    }
    for name, text in files.items():
        (out / name).write_text(text)
    script = """hisat2-build genome.fa h
    hisat2 -f -x h -1 1.fa -2 2.fa --max-intronlen 1000 | samtools view -b -o s.bam
    samtools view -b -d NH:1 -o unique.bam s.bam; salmon --no-version-check index -t tx.fa -i i --keepDuplicates
    salmon --no-version-check quant -i i -l ISR -1 1.fa -2 2.fa -p 1 -o salmon"""
    subprocess.run(script, shell=True, check=True, cwd=out, capture_output=True)
    found = {"Salmon": pd.read_csv(out / "salmon/quant.sf", sep="\t", index_col=0).NumReads}
    for name, bam in [("isopyro", "s.bam"), ("unique reads alone", "unique.bam")]:
        found[name] = (
            fit(pd.DataFrame({"sample": ["s"], "bam": [out / bam]}), out / "a.gtf", draws=0)
            .unpooled.counts[0]
            .to_pandas()
        )
    errors = {name: np.log2((tpm + 5) / (true + 5)) for name, tpm in found.items()}
    families = np.where(np.arange(len(true)) % 6 < 3, "one copy silent", "all expressed")
    show({name: (error - error.median())[true.index].abs().groupby(families).mean() for name, error in errors.items()})


def long(gtf: Path, out: Path) -> None:
    """GTF OUT: truncated long reads with wobbly junctions, from unequal isoforms of 300 genes."""
    rng = np.random.default_rng(0)
    annotation = read_annotation(gtf)
    rows = annotation.transcripts[annotation.transcripts.gene_id.isin(annotation.transcripts.gene_id.unique()[:300])]
    share = pd.Series(rng.gamma(0.5, size=len(rows)), rows.index)
    share /= share.groupby(rows.gene_id).transform("sum")
    header = pysam.AlignmentHeader.from_references(annotation.contigs, [1 << 28] * len(annotation.contigs))
    lines = []
    for row, paralogue in rows.iterrows():
        exons = np.c_[annotation.exon_start, annotation.exon_end][
            annotation.first_exon[row] : annotation.first_exon[row + 1]
        ] % (1 << 32)
        for _ in range(rng.poisson(200 * share[row])):
            wobbled = exons + (rng.normal(0, 5, exons.shape) * (rng.random(exons.shape) < 0.15)).astype(int)
            bases = np.unique(np.concatenate([np.arange(*exon) for exon in wobbled]))[:: -paralogue.strand]
            if len(bases := np.sort(bases[rng.poisson(8) :][: int(200 + rng.exponential(1800))])) >= 100:
                runs = np.split(bases, np.flatnonzero(np.diff(bases) > 1) + 1)
                cigar = "".join(
                    f"{run[0] - runs[at - 1][-1] - 1}N" * (at > 0) + f"{len(run)}M" for at, run in enumerate(runs)
                )
                lines.append(
                    f"r{len(lines)}\t{16 * (paralogue.strand < 0)}\t{annotation.contigs[paralogue.start >> 32]}\t"
                    f"{bases[0] + 1}\t60\t{cigar}\t*\t0\t0\t*\t*\tts:A:+"
                )
    out.mkdir()
    with pysam.AlignmentFile(str(out / "unsorted.bam"), "wb", header=header) as file:
        for line in lines:
            file.write(pysam.AlignedSegment.fromstring(line, header))
    pysam.sort("-o", str(out / "s.bam"), str(out / "unsorted.bam"))
    (out / "annotation.gtf").symlink_to(gtf.resolve())
    (out / "samples.tsv").write_text("sample\tbam\ns\ts.bam\n")
    rows[["transcript_id", "gene_id"]].assign(share=share).to_csv(out / "truth.tsv", sep="\t", index=False)
    long_reads(out)


if __name__ == "__main__":
    dispatch(paralogues, long)
