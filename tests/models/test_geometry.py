"""Rates of fragments against counting them one by one."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from data.annotation.loci import make_loci
from data.annotation.transcripts import read_annotation
from models.geometry.bias import MAX_DISTANCE, NO_SEQUENCES, gamma_lengths, no_bias
from models.geometry.ends import whole_molecules
from models.geometry.exposure import exposure
from models.geometry.paths import RIGHT_READ, Fragmentation, path_rates, unmappable
from tests.helpers import bases_of, reference, write_gtf

ISOFORMS = {"A.1": [(100, 500), (700, 760), (900, 1500)], "A.2": [(100, 420), (900, 1200)]}


def loci_of(folder, isoforms):
    annotation = read_annotation(write_gtf(folder / "a.gtf", isoforms))
    return annotation, make_loci(annotation, np.arange(len(isoforms)), stranded=True)


@pytest.mark.parametrize("strand", "+-")
def test_exposure_sums_the_rates_of_all_fragments(strand, tmp_path):
    _, loci = loci_of(tmp_path, {name: (strand, exons) for name, exons in ISOFORMS.items()})
    bias = no_bias(gamma_lengths(200, 30))
    bias.position[1] = np.exp(-np.arange(MAX_DISTANCE) / 700)
    found = exposure(loci, NO_SEQUENCES, whole_molecules(loci), bias).cells.reshape(-1, 3)
    for column, row in enumerate(loci.transcript[:2]):
        bases = bases_of(list(ISOFORMS.values())[row])[:: 1 if strand == "+" else -1]
        expected = np.zeros(len(found))
        window = loci.window[np.searchsorted(loci.boundary, bases, "right") - 1]
        for length in range(80, 400):
            start = np.arange(len(bases) - length + 1)
            for end in (start, start + length - 1):
                np.add.at(expected, window[end], bias.length[length] * bias.position[1, start[::-1]] / 2)
        np.testing.assert_allclose(found[:, column], expected, rtol=0.02, atol=0.3)


@pytest.mark.parametrize("strand", "+-")
def test_path_rates_count_the_starts_that_give_each_path(strand, tmp_path):
    _, loci = loci_of(tmp_path, {name: (strand, exons) for name, exons in ISOFORMS.items()})
    tags = 1 << np.arange(len(loci.boundary))
    paths = path_rates(
        loci, tags, Fragmentation(np.array([150, 230]), np.ones((3, 2)), np.zeros(3, int), np.arange(2000.0)), 50, True
    )
    for column, row in enumerate(loci.transcript[:2]):
        piece = np.searchsorted(loci.boundary, bases_of(list(ISOFORMS.values())[row]), "right") - 1
        reads = np.array(
            [
                [tags[np.unique(piece[at : at + 50])].sum() for at in (start, start + length - 50)]
                for length in (150, 230)
                for start in range(len(piece) - length + 1)
            ]
        )
        of_isoform = paths.isoform == column
        assert dict(zip(paths.key[of_isoform], paths.rate[of_isoform], strict=True)) == Counter(
            reads[:, 0] + RIGHT_READ * reads[:, 1]
        )


def test_mappability_is_caspers():
    rows = reference("mappability")
    np.testing.assert_allclose(unmappable(rows.index.to_numpy()), rows.non_mappable, rtol=1e-8)


def test_path_probabilities_and_estimates_are_caspers(tmp_path):
    """casper interpolates its start distribution from the wrong cell, and stops its EM early: hence the tolerances."""
    exons = reference("casper_exons", index_col="exon")
    transcripts = reference("casper_transcripts", index_col="transcript")
    inserts = reference("casper_insert_size")["count"]
    cdf = reference("casper_start_cdf").cdf
    counts = reference("casper_path_counts", dtype=str)
    errors, misses = [], []
    for island, expected in reference("casper_path_probabilities", dtype={"left": str, "right": str}).groupby("island"):
        members = transcripts[transcripts.island == island]
        ids = {name: sorted(map(int, row.exons_5_to_3.split(","))) for name, row in members.iterrows()}
        annotation, loci = loci_of(
            tmp_path,
            {name: (members.strand[name], [(exons.start[at] - 1, exons.end[at]) for at in ids[name]]) for name in ids},
        )
        tags = np.random.default_rng(0).integers(1 << 40, size=len(loci.boundary))
        sizes = loci.length * (loci.transcript >= 0)
        starts = [np.interp(np.arange(size + 1) / max(size, 1), cdf.index, cdf) for size in sizes]
        probability = np.array(
            [
                inserts
                * (inserts.index <= size)
                / max(inserts[inserts.index <= size].sum(), 1)
                / (start[(size - inserts.index + 1).to_numpy().clip(0)] + 1e-300)
                for size, start in zip(sizes, starts, strict=True)
            ]
        )
        paths = path_rates(
            loci,
            tags,
            Fragmentation(
                inserts.index.to_numpy(), probability, np.r_[0, np.cumsum(sizes + 1)[:-1]], np.concatenate(starts)
            ),
            75,
            True,
        )
        rates = pd.Series(
            paths.rate, [paths.key, annotation.transcripts.transcript_id[loci.transcript[paths.isoform]]]
        ).unstack(fill_value=0)

        def keys(rows, loci=loci, tags=tags):
            def total(read):
                return tags[
                    np.unique(
                        np.searchsorted(loci.boundary, exons.start[list(map(int, read.split(",")))] - 1, "right") - 1
                    )
                ].sum()

            return rows.left.map(total).to_numpy() + RIGHT_READ * rows.right.map(total).to_numpy()

        errors += [
            abs(rates.loc[key, name] / probability - 1)
            for key, name, probability in zip(keys(expected), expected.transcript, expected.prob, strict=True)
        ]
        seen = counts.loc[[str(island)]]
        weights = rates.reindex(keys(seen), fill_value=0).to_numpy()
        share = np.ones(len(members))
        for _ in range(2000):
            share = 1 + share * (seen["count"].to_numpy(float) / (weights @ share + 1e-300) @ weights)
        misses.append(np.abs(share / share.sum() - transcripts.pi[rates.columns]).max())
    assert np.median(errors) < 1e-3 and max(misses) < 0.02
