import numpy as np
import pytest

from data.annotation.transcripts import read_annotation
from data.example import EXAMPLE
from inference import plots
from inference.discover import discover
from inference.discovery.catalogue import roc_threshold
from inference.discovery.structure import differences
from inference.fit import fit
from tests.helpers import pairs, sheet_of, write_bam, write_gtf

FULL = [(1000, 1400), (2000, 2200), (3000, 3200), (4000, 4500)]
SKIPPING, NEIGHBOUR = [FULL[0], *FULL[2:]], [(6000, 6400), (7000, 7600)]


def chains(path):
    annotation = read_annotation(path)
    return {
        (strand, *annotation.exon_end[first : last - 1], *annotation.exon_start[first + 1 : last]): name
        for name, strand, first, last in zip(
            annotation.transcripts.transcript_id,
            annotation.transcripts.strand,
            annotation.first_exon,
            annotation.first_exon[1:],
            strict=False,
        )
    }


@pytest.fixture(scope="module")
def deep_sheet(tmp_path_factory, truth):
    """The example anew, with its hidden isoforms' genes 10 times as deep: at its own depth, noise can move a start."""
    annotation, rng = read_annotation(EXAMPLE / "annotation.gtf"), np.random.default_rng(0)
    depth = truth.filter(like="count:").sum(axis=1) * np.where(truth.gene_id.isin(["G11", "G12", "G13"]), 10, 1)
    exons, lines = np.split(np.c_[annotation.exon_start, annotation.exon_end], annotation.first_exon[1:-1]), []
    for row, stretches in zip(annotation.transcripts.itertuples(), exons, strict=True):
        if row.strand > 0:  # as `pairs` has them
            lines += pairs(row.transcript_id, stretches, depth[row.transcript_id], rng)
    return sheet_of(write_bam(tmp_path_factory.mktemp("deep") / "deep.bam", lines, 200_000))


def test_just_the_hidden_isoforms_are_found(deep_sheet, tmp_path):
    result = discover(deep_sheet, EXAMPLE / "incomplete.gtf", out=tmp_path)
    assert set(chains(tmp_path / "annotation.gtf")) == set(chains(EXAMPLE / "annotation.gtf"))
    assert set(result.isoforms.query("status == 'new'").difference) == {"skipped exon"}


def test_blasso_finds_no_false_isoform_and_all_that_differ_by_their_genes_one_event(deep_sheet, tmp_path):
    """Its greedy path cannot tell how a gene's two events pair."""
    result = discover(deep_sheet, EXAMPLE / "incomplete.gtf", method="blasso", genes="EX11", out=tmp_path)
    found, complete = chains(tmp_path / "annotation.gtf"), chains(EXAMPLE / "annotation.gtf")
    assert set(found) <= set(complete) and {"TX11.2", "TX13.2"} <= {complete[chain] for chain in found}
    assert len(plots.sparsity_path(result).axes[0].lines) >= 2


@pytest.mark.parametrize("method", ["map", "blasso"])
def test_the_example_lacks_at_most_the_isoform_whose_start_is_in_doubt(method, tmp_path):
    result = discover(example=True, method=method, genes="EX11", min_confidence=0.3, out=tmp_path)
    found, complete = chains(tmp_path / "annotation.gtf"), chains(EXAMPLE / "annotation.gtf")
    new = result.isoforms.query("status == 'new'")
    assert {"G11", "G12", "G13"} <= set(new.gene_id[new.difference.str.contains("skipped exon")])
    assert {complete[chain] for chain in set(complete) - set(found)} <= {"TX12.2"}
    assert method == "blasso" or len(new) == 3


def test_the_examples_skipped_exons_are_found_and_fitted(tmp_path, truth):
    new = discover(example=True, out=tmp_path).isoforms.query("status == 'new'")
    assert sorted(new.gene_id) == ["G11", "G12", "G13"] and new.difference.str.startswith("skipped exon").all()
    found, complete = chains(tmp_path / "annotation.gtf"), chains(EXAMPLE / "annotation.gtf")
    names = {found[chain]: name for chain, name in complete.items() if chain in found}
    counts = (
        fit(EXAMPLE / "samples.tsv", tmp_path / "annotation.gtf", draws=0)
        .unpooled.counts.sum("library")
        .to_pandas()
        .rename(names)
    )
    hidden = ["TX11.2", "TX13.2"]
    np.testing.assert_allclose(counts[hidden], truth.filter(like="count:").sum(axis=1)[hidden], rtol=0.3)


def test_a_complete_annotation_gains_nothing():
    assert set(discover(EXAMPLE / "samples.tsv", EXAMPLE / "annotation.gtf").isoforms.status) == {"known"}


def test_with_no_annotation_most_isoforms_are_assembled(tmp_path):
    discover(EXAMPLE / "samples.tsv", out=tmp_path, report=False)
    found = set(chains(tmp_path / "annotation.gtf"))
    complete = set(chains(EXAMPLE / "annotation.gtf"))
    assert len(found & complete) > 0.7 * len(complete) and len(found & complete) > 0.8 * len(found)


def test_an_isoform_of_two_samples_in_forty_is_named_and_genes_stay_apart(tmp_path):
    rng, bams = np.random.default_rng(0), []
    for at in range(40):
        lines = (
            pairs("a", FULL, 300, rng)
            + pairs("n", NEIGHBOUR, 200, rng)
            + pairs("s", SKIPPING, 120 * (at in (3, 7)), rng)
        )
        bams.append(write_bam(tmp_path / f"s{at}.bam", lines + pairs("fused", [*FULL[:3], NEIGHBOUR[1]], 10, rng)))
    known = write_gtf(tmp_path / "a.gtf", {"A.1": ("+", FULL), "B.1": ("+", NEIGHBOUR)})
    new = discover(sheet_of(*bams), known).isoforms.query("status == 'new'")
    assert new[["gene_id", "difference", "samples"]].to_numpy().tolist() == [["A", "skipped exon", "s3,s7"]]


def test_nuts_samples_the_sparse_posterior():
    result = discover(example=True, method="nuts", genes="EX11")
    sampled = result.posterior.posterior.fragments.mean(["chain", "draw"]).sum("library")[0]
    ids = sampled.transcript_id.values[:2]
    np.testing.assert_allclose(sampled[:2], result.isoforms.fragments[ids], rtol=0.25)


@pytest.mark.parametrize(
    ("exons", "strand", "expected"),
    [
        (SKIPPING, 1, "skipped exon"),
        ([(1000, 2200), *FULL[2:]], 1, "retained intron"),
        ([(1000, 1350), *FULL[1:]], 1, "other donor site"),
        ([(1000, 1350), *FULL[1:]], -1, "other acceptor site"),
        (FULL[1:], 1, "other start"),
        (FULL[1:], -1, "other end"),
    ],
)
def test_differences_are_named(exons, strand, expected):
    assert differences(np.array(exons), np.array(FULL), strand) == expected


def test_the_roc_rule_parts_annotated_from_new():
    assert roc_threshold(np.array([0.1, 0.2, 5, 0.3, 2, 9]), np.array([0, 0, 1, 0, 1, 1], bool)) == 2


def test_an_isoform_is_found_near_the_end_of_the_longest_chromosome(tmp_path):
    rng, exons = np.random.default_rng(0), np.array([(1000, 1600), (2000, 2300), (3000, 3600)]) + 2_100_000_000
    whole, skipping = exons.tolist(), exons[::2].tolist()
    lines = pairs("a", whole, 600, rng) + pairs("b", skipping, 400, rng)
    bam = write_bam(tmp_path / "s.bam", lines, 2_140_000_000)
    found = discover(sheet_of(bam), write_gtf(tmp_path / "a.gtf", {"A.1": ("+", whole)})).isoforms
    assert list(found.status) == ["new", "known"] and list(found.exons) == [2, 3]
