"""Libraries that are not an even sample of their RNA: copies, DNA, 3' tags, paralogues and rough long reads."""

import json

import numpy as np
import pytest

import isopyro
from tests.helpers import bases_of, cigar_of, pair, pairs, sheet_of, table, write_bam, write_gtf

GENES, SPACING = 30, 10_000
EXONS = np.array([(1000, 1500), (2000, 2200), (3000, 3300), (4000, 4600)])
ISOFORMS = {
    f"G{gene}.{name}": ("+", EXONS[kept] + SPACING * gene)
    for gene in range(GENES)
    for name, kept in [("a", [0, 1, 2, 3]), ("b", [0, 2, 3])]
}


def fit(folder, libraries, isoforms=ISOFORMS, **options):
    bams = [write_bam(folder / f"s{at}.bam", lines, 500_000) for at, lines in enumerate(libraries)]
    return isopyro.fit(sheet_of(*bams), write_gtf(folder / "a.gtf", isoforms), report=False, **options)


def molecules(rng, depth):
    """Pairs of lines, with 70% of each gene's molecules in its first isoform."""
    for name, (_, exons) in ISOFORMS.items():
        count = rng.poisson(depth * (len(bases_of(exons)) - 199) * (0.7 if name.endswith("a") else 0.3))
        lines = pairs(name, exons, count, rng)
        yield from zip(lines[::2], lines[1::2], strict=True)


def coverage(fitted, truth):
    return ((fitted.pooled.lower[:, ::2] < truth) & (truth < fitted.pooled.upper[:, ::2])).mean()


def lone(name, bases, flag=0, tags=""):
    return f"{name}\t{flag}\tchr1\t{bases[0] + 1}\t60\t{cigar_of(bases)}\t*\t0\t0\t*\t*{tags}"


def test_pcr_duplicates_widen_the_intervals(tmp_path):
    rng = np.random.default_rng(0)
    libraries = [
        [f"{copy}x{line}" for mates in molecules(rng, 0.04) for copy in range(rng.geometric(0.2)) for line in mates]
        for _ in range(2)
    ]
    fitted = fit(tmp_path, libraries)
    np.testing.assert_allclose(fitted.libraries.overdispersion, 2 / 0.2 - 1, rtol=0.15)
    np.testing.assert_allclose(fitted.unpooled.counts.sum("transcript"), fitted.libraries.assigned, rtol=0.03)
    assert coverage(fitted, 0.7) > 0.8


def test_deep_single_reads_that_coincide_are_no_duplicates(tmp_path):
    rng, lines = np.random.default_rng(0), []
    for name, (_, exons) in ISOFORMS.items():
        bases = bases_of(exons)
        starts = rng.integers(len(bases) - 200, size=int(np.exp(rng.uniform(3, 8))))
        lines += [lone(f"{name}.{at}", bases[start : start + 60]) for at, start in enumerate(starts)]
    assert fit(tmp_path, [lines], draws=0).libraries.overdispersion.item() < 1.1


@pytest.mark.parametrize(
    "label",
    ["{name}_{umi}\t{rest}", "{name}:{umi}\t{rest}", "{name}\t{rest}\tRX:Z:{umi}", "{name}\t{rest}\tUB:Z:{umi}"],
)
def test_umis_count_molecules_even_if_misread(label, tmp_path):
    rng, once, copied = np.random.default_rng(0), [], []
    for mates in molecules(rng, 0.04):
        umi, copies = "".join(rng.choice(list("ACG"), 10)), rng.geometric(0.3)
        once += mates
        for copy, read in enumerate([umi] * copies + ["T" + umi[1:]] * (copies > 2)):
            copied += [
                label.format(name=f"{copy}x{line.split()[0]}", umi=read, rest=line.split("\t", 1)[1]) for line in mates
            ]
    fitted = fit(tmp_path, [once, copied], draws=0)
    assert fitted.libraries.has_umis.values.tolist() == [False, True]
    np.testing.assert_allclose(*fitted.unpooled.gene_counts, rtol=0.01)


def test_a_samples_barcode_in_the_names_is_no_umi(tmp_path):
    rng = np.random.default_rng(0)
    lines = [f"{copy}x{line}" for mates in molecules(rng, 0.04) for copy in range(2) for line in mates]
    fitted = fit(tmp_path, [lines, [line.replace("\t", ":ACGTAC\t", 1) for line in lines]], draws=0)
    np.testing.assert_allclose(*fitted.unpooled.gene_counts, rtol=0.01)


def test_genomic_dna_is_not_taken_for_silent_genes(tmp_path):
    rng, genome = np.random.default_rng(0), np.arange(400_000)
    silent = {f"S{at}.a": ("+", [(310_000 + 8000 * at, 313_000 + 8000 * at)]) for at in range(10)}
    libraries = [[line for mates in molecules(rng, 0.1) for line in mates] for _ in range(2)]
    for at, start in enumerate(rng.integers(len(genome) - 200, size=8000)):
        left, right = pair(f"dna{at}", genome, start, int(rng.normal(190, 3)))
        libraries[1] += (
            [left, right] if at % 2 else [left.replace("\t163\t", "\t99\t"), right.replace("\t83\t", "\t147\t")]
        )
    fitted = fit(tmp_path, libraries, ISOFORMS | silent, draws=0)
    np.testing.assert_allclose(fitted.libraries.genomic_dna, [0, 20], rtol=0.1)
    assert fitted.unpooled.counts[1, -10:].mean() < 28**0.5  # the sd of the 28 fragments that DNA gives each


def test_three_prime_tags_count_molecules_and_cannot_tell_isoforms_with_one_end(tmp_path):
    rng, lines = np.random.default_rng(0), []
    isoforms = ISOFORMS | {"L.a": ("+", [(400_000, 406_000)])}
    for name, (_, exons) in isoforms.items():
        bases = bases_of(exons)
        starts = len(bases) - rng.normal(250, 40, {"G": 160 if name.endswith("a") else 40, "L": 200}[name[0]]).astype(
            int
        )
        lines += [lone(f"{name}.{at}", bases[start : start + 60]) for at, start in enumerate(starts)]
    fitted = fit(tmp_path, [lines], isoforms)
    assert fitted.libraries.fragment_basis.item() == "3' tags"
    np.testing.assert_allclose(fitted.unpooled.gene_counts, 200, rtol=0.01)
    assert np.ptp(fitted.unpooled.length.values) < 0.001 * fitted.unpooled.length.mean()
    assert (fitted.pooled.upper - fitted.pooled.lower)[0, :-1].mean() > 0.8  # the prior's is nearly 1


def test_paralogues_that_no_read_tells_apart_are_a_group(tmp_path):
    rng, lines = np.random.default_rng(0), []
    isoforms = {f"{name}.a": ("+", [(5000 * at + 1000, 5000 * at + 2500)]) for at, name in enumerate("ABCDE")}
    for at, start in enumerate(rng.integers(1000, 2300, 500)):
        bases = np.arange(start, start + 60)
        lines += [lone(f"ab{at}", bases + 5000 * copy, 256 * copy, "\tNH:i:2") for copy in range(2)]
        lines += [lone(f"cd{at}", bases + 5000 * (2 + copy), 256 * copy, "\tNH:i:2") for copy in range(2)]
        lines += [lone(f"u{at}", bases + 5000 * (2 + at % 2)), lone(f"e{at}", bases + 20_000)]
    unpooled = fit(tmp_path, [lines], isoforms, out=tmp_path / "fit").unpooled
    for sd in (unpooled.log_tpm_sd[0], unpooled.variance[0] ** 0.5):  # compare takes the second
        assert sd[:2].min() > 0.7 and sd[2:].max() < 0.15
    group = table(tmp_path / "fit/groups.tsv").squeeze()
    assert group.transcripts == "A.a,B.a" and group.lower < 2e5 < group.upper < 2.4 * group.lower


def test_long_reads_that_fit_no_isoform_count_for_their_gene(tmp_path):
    shapes = [EXONS, [(1000, 1400), *EXONS[1:]], [EXONS[0], (1700, 1800), *EXONS[1:]], [*EXONS[:3], (4000, 5100)]]
    lines = [lone(f"r{at}", bases_of(shapes[at % 4])[at % 7 :]) for at in range(200)]
    fitted = fit(tmp_path, [lines], dict(list(ISOFORMS.items())[:2]), draws=0)
    np.testing.assert_allclose(fitted.unpooled.counts[0], [200, 0], atol=2)


def test_a_strange_window_does_not_overrule_the_junction_reads(tmp_path):
    rng, exons = np.random.default_rng(0), [(1000, 1500), (2000, 2800), (3000, 3600)]
    isoforms = ISOFORMS | {"S.a": ("+", np.add(exons, 400_000)), "S.b": ("+", np.add(exons[::2], 400_000))}
    lines = [line for mates in molecules(rng, 0.3) for line in mates]
    for name in ("S.a", "S.b"):
        lines += pairs(name, isoforms[name][1], len(bases_of(isoforms[name][1])) - 199, rng)
    lines += pairs("repeat", [(402_050, 402_750)], 4000, rng)
    heavy, light = (
        fit(tmp_path, [lines], isoforms, priors=priors, draws=0).pooled.share[0, -2] for priors in ({}, {"strange": 0})
    )
    assert abs(heavy - 0.5) < 0.05 and light > 0.6


def test_a_tag_that_goes_with_expression_favours_its_isoforms(tmp_path):
    rng, gtf = np.random.default_rng(0), write_gtf(tmp_path / "a.gtf", ISOFORMS)
    major, lines = {f"G{gene}.{'ab'[gene % 2]}" for gene in range(GENES)}, []
    for name, (_, exons) in ISOFORMS.items():
        lines += pairs(name, exons, 500 if name in major else 50, rng)
    for name in major:
        gtf.write_text(gtf.read_text().replace(f'"{name}";', f'"{name}"; tag "MANE_Select";'))
    fitted = isopyro.fit(sheet_of(write_bam(tmp_path / "s.bam", lines, 500_000)), gtf, draws=0, report=False)
    assert json.loads(fitted.attrs["learned_priors"])["presence"]["canonical"] > 1


def test_a_first_exon_with_no_reads_counts_against_its_isoform(tmp_path):
    """The other isoform's molecules begin near its second exon, as its own would if its first were empty."""
    rng, body = np.random.default_rng(0), np.add(EXONS[1:], 400_000)
    firsts = {"S.a": [(401_000, 401_600)], "S.b": [(400_400, 400_500), (401_280, 401_600)]}
    lines = [line for mates in molecules(rng, 0.3) for line in mates]
    lines += pairs("S", [(401_270, 401_600), *body], 1000, rng)
    fitted = fit(tmp_path, [lines], ISOFORMS | {name: ("+", [*first, *body]) for name, first in firsts.items()})
    assert fitted.pooled.share[0, -2] > 0.9
