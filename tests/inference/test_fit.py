import gzip
import json

import arviz as az
import numpy as np
import pandas as pd
import pysam
import pytest
import pytximport

from data.errors import InputError
from data.example import EXAMPLE
from data.store import select
from inference.fit import fit, load
from tests.helpers import CASES, bases_of, cigar_of, example_sheet, pair, pairs, sheet_of, table, write_bam, write_gtf


def true_shares(truth):
    tpm = truth.filter(like="tpm:").rename(columns=lambda name: name[4:])
    return tpm / tpm.groupby(truth.gene_id).transform("sum")


def test_gene_counts_are_the_fragments_that_were_simulated(example_folder, truth):
    expected = truth.filter(like="count:").groupby(truth.gene_id).sum()
    np.testing.assert_allclose(table(example_folder / "gene_counts.tsv"), expected, atol=1.5, rtol=0.01)
    np.testing.assert_allclose(table(example_folder / "tpm.tsv").sum(), 1e6, rtol=1e-4)


def test_intervals_cover_the_truth_and_hold_their_estimates(example_folder, truth):
    found = table(example_folder / "shares.tsv", index_col=[0, 1])
    true = true_shares(truth).stack().reindex(found.index)
    assert 0.82 < true.between(found.lower, found.upper)[true < 1].mean() < 0.98
    assert (found.share - true)[true < 1].abs().mean() < 0.03
    assert found.share.between(found.lower, found.upper).all()


def test_pooling_beats_no_pooling_and_spares_the_switches(example, truth):
    apart = fit(example=True, pool=False)
    errors = [(fitted.pooled.share.to_pandas().T - true_shares(truth)).abs() for fitted in (example, apart)]
    assert errors[0].mean(axis=None) < 0.8 * errors[1].mean(axis=None)
    assert errors[0].loc[:"TX04.3"].mean(axis=None) < 1.15 * errors[1].loc[:"TX04.3"].mean(axis=None)
    np.testing.assert_allclose(apart.unpooled.counts, example.unpooled.counts)


def test_the_protocol_is_learned_and_every_fragment_accounted_for(example, truth):
    libraries = example.libraries
    np.testing.assert_array_equal(libraries.fragments, truth.filter(like="count:").sum())
    np.testing.assert_allclose(libraries.fragment_mean, 200, atol=4)
    assert set(libraries.strandedness.values) == {"reverse"}
    np.testing.assert_allclose(example.exons.counts.sum("exon"), libraries.assigned, rtol=1e-4)


def test_junction_counts_agree_with_htslib(example):
    with pysam.AlignmentFile(EXAMPLE / "control1.bam") as file:
        expected = file.find_introns(file)
    junctions = example.junctions
    found = dict(
        zip(zip(junctions.start.values, junctions.end.values, strict=True), junctions.counts[0].values, strict=True)
    )
    assert {key: reads for key, reads in found.items() if reads} == expected


def test_salmon_folders_are_read_by_pytximport(example_folder, example, monkeypatch):
    read_table = pd.read_table  # pytximport asks for an engine that pandas 3 refuses with its other options
    monkeypatch.setattr(
        pd, "read_table", lambda *arguments, **options: read_table(*arguments, **options | {"engine": "c"})
    )
    paths = [example_folder / "salmon" / name / "quant.sf" for name in example.pooled.library.values]
    read = pytximport.tximport(
        paths,
        "salmon",
        return_transcript_data=True,
        inferential_replicates=True,
        output_type="xarray",
        ignore_transcript_version=False,
    )
    np.testing.assert_allclose(read.counts.T, example.unpooled.counts, rtol=1e-4)
    draws = np.frombuffer(gzip.decompress((paths[0].parent / "aux_info/bootstrap/bootstraps.gz").read_bytes())).reshape(
        40, -1
    )
    alone = example.unpooled.counts.values[0, -12:]  # genes of one isoform, whose draws have only Poisson's noise
    np.testing.assert_allclose(draws.mean(axis=0)[-12:], alone, rtol=0.1)
    assert 0.7 < np.mean(draws.var(axis=0)[-12:] / alone) < 1.3


def test_nuts_agrees_with_the_fast_draws_and_arviz_reads_it(example, tmp_path):
    exact = fit(example=True, method="nuts", genes=["EX2", "G12"], out=tmp_path, report=False)
    genes = exact.genes.sel(gene=["G02", "G12"])
    chosen = {"transcript": exact.posterior.transcript}
    assert genes.r_hat.max() < 1.05 and genes.ess.min() > 200 and exact.posterior.sizes["chain"] == 4
    fast = example.posterior.share.sel(chosen)
    slow = exact.posterior.share
    spread = slow.std(["chain", "draw"])
    assert (abs(fast.mean(["chain", "draw"]) - slow.mean(["chain", "draw"])) / spread).mean() < 0.25
    assert 0.85 < (fast.std(["chain", "draw"]) / spread).mean() < 1.15
    flat = fit(example=True, genes=["EX2", "G12"], priors={"concentration": 1}, draws=600)
    assert flat.prior.share.std(["chain", "draw"]).min() > 3 * spread.max()
    assert (exact.prior.share.std(["chain", "draw"]) > spread).all()
    r_hat = az.rhat(exact.posterior.dataset[["isoform_bias"]]).isoform_bias
    assert r_hat.max() < 1.05 and az.bfmi(exact.sample_stats.energy.values).min() > 0.3
    stored = az.from_netcdf(tmp_path / "fit.nc")
    assert len(az.summary(stored, var_names=["share"])) == 6 * 6
    assert az.loo(stored, pointwise=True).pareto_k.size == exact.observed_data.sizes["window"]
    assert (
        0.9
        < exact.posterior_predictive.window_counts.mean(["chain", "draw"]).sum()
        / exact.observed_data.window_counts.sum()
        < 1.1
    )


def test_a_gene_whose_chains_have_not_mixed_is_not_converged():
    genes = fit(example=True, method="nuts", genes="EX2", warmup=1, target_accept=0.01).genes.sel(gene="G02")
    assert genes.r_hat > 1.05 and not genes.converged


def test_a_fit_of_format_1_opens_whole():
    stored = load(CASES.parent / "stored/format1.nc").load()
    assert stored.attrs["format_version"] == 1
    assert {"posterior", "pooled", "unpooled", "libraries", "annotation", "exons"} <= set(stored.children)
    np.testing.assert_allclose(stored.unpooled.counts.sel(transcript="SYN1.1"), [233, 614], atol=3)


def test_genes_are_selected_by_name(example):
    assert list(select(example, "EX2").pooled.transcript.values) == ["TX02.1", "TX02.2", "TX02.3"]


def test_threads_change_nothing(example):
    np.testing.assert_array_equal(fit(example=True, threads=1).pooled.tpm, example.pooled.tpm)


def test_runs_of_one_sample_add_up(example):
    sheet = example_sheet().assign(sample=list("aabbcd"), condition="same")
    fitted = fit(sheet, EXAMPLE / "annotation.gtf", draws=0, per_sample_bias=True)
    assert fitted.libraries.fragments[0] == example.libraries.fragments[:2].sum()


LONG, SHORT = [(1000, 1600), (2000, 2300), (3000, 3600)], [(1000, 1600), (3000, 3600)]


def test_twins_are_a_group_and_a_tiny_isoform_stays_small(tmp_path):
    rng = np.random.default_rng(0)
    isoforms = {"A.1": ("+", LONG), "A.2": ("+", LONG), "A.3": ("+", SHORT), "A.4": ("+", [(1100, 1170)])}
    bam = write_bam(tmp_path / "s.bam", pairs("a", LONG, 1300, rng) + pairs("b", SHORT, 1000, rng))
    fitted = fit(sheet_of(bam), write_gtf(tmp_path / "a.gtf", isoforms), out=tmp_path / "out")
    group = table(tmp_path / "out/groups.tsv").iloc[0]
    assert (
        group.transcripts == "A.1,A.2"
        and group.lower < 5.1e5
        and group.upper > 4.6e5
        and group.upper - group.lower < 1.5e5
    )
    assert fitted.pooled.share.sel(transcript="A.4") < 0.02


def test_multi_mapped_fragments_follow_the_unique_ones(tmp_path):
    """Two genes share their first 1,000 bases. One is nine times the other."""
    rng = np.random.default_rng(1)
    genes = {"A.1": ("+", [(1000, 3000)]), "B.1": ("+", [(9000, 11000)])}
    lines = []
    bases = [bases_of(exons) for _, exons in genes.values()]
    for at, source in enumerate(np.repeat([0, 1], [2700, 300])):
        start = rng.integers(1801)
        if start + 200 > 1000:
            lines += pair(f"r{at}", bases[source], start, 200)
        else:
            lines += [
                line
                for copy in (0, 1)
                for line in pair(f"r{at}", bases[copy ^ at % 2], start, 200, flag=256 * copy, tags="\tNH:i:2")
            ]
    fitted = fit(sheet_of(write_bam(tmp_path / "s.bam", lines)), write_gtf(tmp_path / "a.gtf", genes), draws=0)
    np.testing.assert_allclose(fitted.unpooled.counts[0], [2700, 300], atol=50)
    assert fitted.libraries.fragments.item() == 3000 and fitted.libraries.multi_mapped.item() > 1000


def test_long_reads_count_molecules_whatever_their_length(tmp_path):
    rng, lines = np.random.default_rng(2), []
    isoforms = {"A.1": ("+", LONG), "A.2": ("+", SHORT), "B.1": ("+", [(9000, 14000)])}
    for (name, (_, exons)), count in zip(isoforms.items(), [300, 900, 600], strict=True):
        for at in range(count):
            wobbled = np.array(exons) + rng.integers(-6, 7, (len(exons), 2)) * (rng.random((len(exons), 2)) < 0.3)
            bases = bases_of(wobbled)[rng.integers(700) * (at % 2) :]
            lines.append(f"{name}{at}\t0\tchr1\t{bases[0] + 1}\t60\t{cigar_of(bases)}\t*\t0\t0\t*\t*")
    fitted = fit(sheet_of(write_bam(tmp_path / "s.bam", lines)), write_gtf(tmp_path / "a.gtf", isoforms), draws=0)
    assert fitted.libraries.fragment_basis.item() == "long reads"
    np.testing.assert_allclose(fitted.pooled.tpm[0] / 1e6, [1 / 6, 1 / 2, 1 / 3], atol=0.015)


def touched(bam, bins, each_mate=False):
    """Fragments or reads that touch each bin, as featureCounts -f -O counts them."""
    names = [set() for _ in bins]
    with pysam.AlignmentFile(bam) as file:
        for read in file:
            for low, high in read.get_blocks():
                for at in np.flatnonzero((bins[:, 0] < high) & (bins[:, 1] > low)):
                    names[at].add((read.query_name, each_mate and read.is_read1))
    return list(map(len, names))


def test_exon_tables_of_each_kind_give_the_shares(example, truth, tmp_path):
    exons, sheet = example.exons, example_sheet()
    bins = pd.DataFrame(
        {"Chr": "chr1", "Start": exons.start + 1, "End": exons.end, "Strand": np.where(exons.strand > 0, "+", "-")}
    )
    counts = pd.DataFrame({bam: touched(bam, np.c_[exons.start, exons.end]) for bam in sheet.bam})
    pd.concat([bins.assign(Length=1), counts], axis=1).rename_axis("Geneid").rename("e{}".format).to_csv(
        tmp_path / "fc.txt", sep="\t"
    )
    counts.set_axis(sheet["sample"], axis=1).set_axis(
        [f"1:{row.Start}-{row.End}:{row.Strand}" for row in bins.itertuples()]
    ).to_csv(tmp_path / "tcga.csv")
    by_columns, by_keys = (
        fit(sheet, EXAMPLE / "annotation.gtf", exon_counts=tmp_path / name, draws=0) for name in ("fc.txt", "tcga.csv")
    )
    np.testing.assert_allclose(by_columns.pooled.tpm, by_keys.pooled.tpm, rtol=1e-4)
    assert (by_columns.pooled.share.to_pandas().T - true_shares(truth)).abs().mean(axis=None) < 0.035
    np.testing.assert_allclose(by_columns.unpooled.counts.sum("transcript"), example.libraries.assigned, rtol=0.08)


def test_an_exon_table_of_mates_adds_up_to_fragments(example, tmp_path):
    exons, sheet = example.exons, example_sheet()[:2]
    bins = {"Chr": "chr1", "Start": exons.start + 1, "End": exons.end, "Strand": np.where(exons.strand > 0, "+", "-")}
    counts = pd.DataFrame(bins | {bam: touched(bam, np.c_[exons.start, exons.end], True) for bam in sheet.bam})
    command = '# Program:featureCounts v2.0.6; Command:"featureCounts" "-p" "-f" "-O"\n'
    (tmp_path / "fc.txt").write_text(command + counts.rename("e{}".format).rename_axis("Geneid").to_csv(sep="\t"))
    fitted = fit(sheet, EXAMPLE / "annotation.gtf", exon_counts=tmp_path / "fc.txt", draws=0)
    np.testing.assert_allclose(fitted.unpooled.counts.sum("transcript"), example.libraries.assigned[:2], rtol=0.08)


def test_dexseq_files_are_read_with_their_flattened_gff(tmp_path):
    parts = [(1, 1000, "a+b"), (2001, 3000, "a"), (4001, 5000, "a+b")]
    row = 'chr1\td\texonic_part\t{}\t{}\t.\t+\t.\ttranscripts "{}"; exonic_part_number "00{}"; gene_id "g"\n'
    (tmp_path / "flat.gff").write_text("".join(row.format(*part, at + 1) for at, part in enumerate(parts)))
    (tmp_path / "s1.txt").write_text('"g":"001"\t4000\n"g":"002"\t1150\n"g":"003"\t4000\n_ambiguous\t-3\n')
    fitted = fit(annotation=tmp_path / "flat.gff", exon_counts=tmp_path / "s1.txt", draws=0)
    np.testing.assert_allclose(fitted.pooled.share.sel(library="s1"), [0.25, 0.75], atol=0.04)


def test_the_wrong_build_is_refused(tmp_path):
    rows = pd.read_csv(EXAMPLE / "annotation.gtf", sep="\t", header=None, quoting=3)
    rows[[3, 4]] += 37
    rows.to_csv(tmp_path / "shifted.gtf", sep="\t", header=False, index=False, quoting=3)
    for genome in (None, EXAMPLE / "genome.fa.gz"):
        with pytest.raises(InputError, match=r"another (genome )?build"):
            fit(EXAMPLE / "samples.tsv", tmp_path / "shifted.gtf", genome)


def test_multiqc_is_given_every_fragment(example_folder, example):
    content = json.loads((example_folder / "multiqc/isopyro_fates_mqc.json").read_text())
    assert sum(content["data"]["control1"].values()) == example.libraries.fragments[0]


def test_many_libraries_do_not_bend_the_bias_of_a_short_gene(tmp_path):
    """Two genes have equal numbers of molecules, so their fragments go by effective length: 1301 and 101 bases."""
    rng, short = np.random.default_rng(0), [(5000, 5300)]
    bams = [
        write_bam(tmp_path / f"s{at}.bam", pairs("a", LONG, 130, rng) + pairs("b", short, 10, rng)) for at in range(150)
    ]
    fitted = fit(sheet_of(*bams), write_gtf(tmp_path / "a.gtf", {"A.1": ("+", LONG), "B.1": ("+", short)}), draws=0)
    assert fitted.genes.converged.all()
    np.testing.assert_allclose(fitted.pooled.tpm.mean("library"), 5e5, rtol=0.1)
