"""Molecules whose ends are not the annotated ones."""

from itertools import product

import numpy as np
import pytest

import isopyro
from tests.helpers import bases_of, pairs, sheet_of, table, write_bam, write_gtf

GENES, SPACING = 12, 10_000
BODY = [(1000, 1300), (2000, 2200), (3000, 3200)]


def shifted(exons, gene):
    return [(low + SPACING * gene, high + SPACING * gene) for low, high in exons]


def study(folder, annotated, molecules, depth=0.5):
    """Genes that are all alike, from the exons and the abundance of each library's `molecules`."""
    rng, bams = np.random.default_rng(0), []
    for library, mixture in enumerate(molecules):
        lines = []
        for gene, (at, (exons, abundance)) in ((gene, each) for gene in range(GENES) for each in enumerate(mixture)):
            count = rng.poisson(depth * abundance * (len(bases_of(exons)) - 199))
            lines += pairs(f"{gene}.{at}", shifted(exons, gene), count, rng)
        bams.append(write_bam(folder / f"s{library}.bam", lines, GENES * SPACING))
    transcripts = {
        f"G{gene}.{at}": ("+", shifted(exons, gene)) for gene in range(GENES) for at, exons in enumerate(annotated)
    }
    return isopyro.fit(sheet_of(*bams), write_gtf(folder / "a.gtf", transcripts), out=folder / "fit", report=False)


def mean_shares(fitted):
    shares = fitted.pooled.share.to_pandas().T
    return shares.groupby(shares.index.str[-1]).mean().to_numpy()


def test_an_empty_utr_does_not_move_a_gene_to_a_scrap_of_annotation(tmp_path):
    whole, scrap = [*BODY, (4000, 7000)], [(2100, 2200), BODY[2], (3500, 3600), (4000, 4400)]
    truncated = [*BODY[:2], (3000, 3150)]
    fitted = study(tmp_path, [whole, scrap, truncated], [[([*BODY, (4000, 4600)], 1)]] * 2)
    assert mean_shares(fitted)[0].min() > 0.9
    np.testing.assert_allclose(fitted.unpooled.length[:, ::3].mean(), 1300 - 199, rtol=0.1)

    ends = table(tmp_path / "fit/ends.tsv", index_col=None).query('end == "3\'" and use > 0.5')
    ends = ends[ends.splice_site % SPACING == 4001]
    assert len(ends) == 2 * GENES and not ends.annotated.any()
    assert (ends.position % SPACING - 4600).abs().max() <= 64  # one piece of the exon


def test_a_molecule_may_run_past_its_annotated_end(tmp_path):
    first, second = [*BODY, (4000, 4300)], [*BODY, (6000, 6900)]
    fitted = study(tmp_path, [first, second], [[([*BODY, (4000, 4900)], 0.7), (second, 0.3)]] * 2)
    np.testing.assert_allclose(mean_shares(fitted)[0], 0.7, atol=0.04)
    assert (fitted.libraries.assigned > 0.99 * fitted.libraries.fragments).all()
    assert set((fitted.exons.end % SPACING).values) == {1300, 2200, 3200, 4300, 6900}


def test_a_shortened_utr_is_a_change_of_ends_and_not_of_splicing(tmp_path):
    long, short, other = [*BODY, (4000, 6000)], [*BODY, (4000, 4600)], [*BODY, (8000, 8600)]
    libraries = [[(long, 0.6 * use), (short, 0.6 * (1 - use)), (other, 0.4)] for use in (0.8, 0.8, 0.2, 0.2)]
    fitted = study(tmp_path, [long, other], libraries)
    np.testing.assert_allclose(mean_shares(fitted)[0], 0.6, atol=0.05)

    ends = fitted.ends.dataset.isel(end=fitted.ends.position.values % SPACING == 6000)
    truth = np.array([0.8, 0.8, 0.2, 0.2])
    np.testing.assert_allclose(ends.use.mean("end"), truth, atol=0.08)
    assert ((truth > ends.lower.T) & (truth < ends.upper.T)).mean() > 0.8
    assert set(isopyro.select(fitted, "G3").ends.end_gene.values) == {"G3"}


@pytest.mark.parametrize("real_end", [6000, 5500])
def test_isoforms_that_differ_only_in_their_ends_stay_apart(real_end, tmp_path):
    long, short = [*BODY, (4000, 6000)], [*BODY, (4000, 4600)]
    fitted = study(tmp_path, [long, short], [[([*BODY, (4000, real_end)], 0.3), (short, 0.7)]] * 2)
    np.testing.assert_allclose(mean_shares(fitted)[0], 0.3, atol=0.05)


def test_a_gene_that_no_mixture_of_its_isoforms_explains_has_a_misfit(tmp_path):
    exons = [*BODY, (4000, 4300), (5000, 5300), (6000, 6500)]
    both, neither, first = exons, [exons[at] for at in (0, 2, 3, 5)], [exons[at] for at in (0, 1, 2, 3, 5)]
    good, bad = (tmp_path / name for name in ("good", "bad"))
    for folder in (good, bad):
        folder.mkdir()
    good = study(good, [both, neither], [[(both, 0.5), (neither, 0.5)]])
    bad = study(bad, [both, neither], [[(first, 1)]])
    assert good.genes.junction_misfit.max() < 0.05 and good.genes.coverage_misfit.max() < 0.05
    np.testing.assert_allclose(bad.genes.junction_misfit, 0.45, atol=0.1)  # each isoform has one of two events wrong
    assert (bad.pooled.upper - bad.pooled.lower).min() > 2 * (good.pooled.upper - good.pooled.lower).max()


def test_single_reads_near_the_annotated_ends_are_no_evidence_against_them(tmp_path):
    rng, lines, transcripts = np.random.default_rng(0), [], {}
    for gene, (at, exons) in product(range(GENES), enumerate([[*BODY, (4000, 4600)], [*BODY[1:], (4000, 4300)]])):
        transcripts[f"G{gene}.{at}"] = "+", shifted(exons, gene)
        for line in pairs(f"{gene}.{at}", shifted(exons, gene), len(bases_of(exons)) - 199, rng)[1::2]:
            lines.append(line.replace("\t83\t", "\t16\t"))
    bam, annotation = write_bam(tmp_path / "s.bam", lines, GENES * SPACING), write_gtf(tmp_path / "a.gtf", transcripts)
    np.testing.assert_allclose(mean_shares(isopyro.fit(sheet_of(bam), annotation, report=False)), 0.5, atol=0.03)


def test_ends_a_few_bases_apart_tell_nothing(tmp_path):
    first, second = [*BODY, (4000, 4600)], [(1003, 1300), *BODY[1:], (4000, 4603)]
    fitted = study(tmp_path, [first, second], [[(first, 1)]], depth=2)
    np.testing.assert_allclose(mean_shares(fitted)[0], 0.5, atol=0.1)
    assert len(table(tmp_path / "fit/groups.tsv")) == GENES
