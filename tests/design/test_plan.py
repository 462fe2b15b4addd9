from collections import Counter

import numpy as np
import pandas as pd
import pysam
import pytest

from data.annotation.loci import make_loci
from data.annotation.transcripts import read_annotation
from data.errors import InputError
from data.example import EXAMPLE
from design.forecasting.decisions import winning_ranges
from design.future.libraries import write_library
from design.future.reads import exon_bias, fragmentation
from design.plan import load, plan
from design.proposals import Proposal
from design.simulate import simulate
from inference.compare import compare
from inference.fit import fit
from models.geometry.bias import MAX_DISTANCE, gamma_lengths, no_bias
from models.geometry.paths import RIGHT_READ, path_rates
from tests.helpers import count_study, write_gtf


def test_forecast_calls_come_true():
    counts, sheet, effect = count_study(
        np.random.default_rng(0), genes=3000, sizes=(13, 13), fold=2, sd=0.25, changed=0.2
    )
    pilot = sheet.groupby("condition").head(4)
    real = compare(counts=counts, samples=sheet.groupby("condition").head(12)).genes
    forecast = plan(counts=counts, samples=pilot, replicates=[6, 12], draws=10).designs
    six = compare(counts=counts, samples=sheet.groupby("condition").head(6)).genes
    assert forecast.calls[0] == pytest.approx((six.qvalue < 0.05).sum(), rel=0.08)
    assert forecast.calls[1] == pytest.approx((real.qvalue < 0.05).sum(), rel=0.15)
    stated = plan(counts=counts, samples=pilot[:4], replicates=5, fresh=True, effect=2, changed=0.2, draws=10).designs
    called = compare(counts=counts, samples=sheet.groupby("condition").tail(5)).genes.qvalue[effect.index] < 0.05
    assert stated.power[0] == pytest.approx(called[effect != 0].mean(), abs=0.06)


def test_a_library_that_is_listed_twice_does_not_unsettle_the_forecast():
    counts, sheet, _ = count_study(np.random.default_rng(0), sizes=(4, 4))
    options = {"samples": sheet, "replicates": 8, "draws": 10}
    clean, copied = (plan(counts=table, **options).designs.loc[0] for table in (counts, counts.assign(s1=counts.s0)))
    assert copied.true_calls == pytest.approx(clean.true_calls, rel=0.25)


def test_a_plan_from_a_fit_is_repeatable_and_error_falls_with_depth(example, tmp_path):
    options = {"replicates": 3, "fresh": True, "fragments": [3e3, 3e4], "draws": 4}
    result = plan(example, **options, out=tmp_path)
    assert result.designs.mae[1] < 0.7 * result.designs.mae[0] and result.designs.power[1] > result.designs.power[0]
    pd.testing.assert_frame_equal(plan(example, **options, threads=1).designs, result.designs)
    assert load(tmp_path).answer == result.answer and "Power is the share" in (tmp_path / "methods.txt").read_text()


def test_pairs_help_dropout_hurts_and_goals_choose():
    def power(**options):
        return plan(**{"replicates": 6, "draws": 4} | options).designs.power[0]

    assert power(dropout=0.3) < power() < power(pairing=0.7) and power(model="treat", fold=1.5) < power()
    assert power(rule=lambda calls: calls.qvalue < 0.2) > power()
    options = {"typical": "inbred", "replicates": [2, 4, "8:12"], "draws": 3, "gigabase_cost": 0}
    for goal, best in [({"budget": 900}, 1), ({"target": ["power", 0.6]}, 1), ({"utility": lambda row: -row.cost}, 0)]:
        designs = plan(**options, **goal).designs
        assert list(designs.cost) == [400, 800, 2000] and designs.best.idxmax() == best


def test_winning_ranges_are_the_slopes_of_the_hull():
    low, high = winning_ranges(np.array([0.0, 10, 20, 30]), np.array([0.0, 100, 105, 150]))
    np.testing.assert_allclose([low, high], [[0, 0.1, np.nan, 0.4], [0.1, 0.4, np.nan, np.inf]])


def test_impossible_requests():
    counts, sheet, _ = count_study(np.random.default_rng(0), genes=50)
    for options, cause in [
        ({"read_length": 300, "fragment_length": 200}, "longer than the fragments"),
        ({"budget": 10}, "below the cheapest"),
        ({"counts": counts, "samples": sheet[2:4]}, "no replicates"),
        ({"counts": counts, "samples": sheet, "replicates": 2}, "already has"),
    ]:
        with pytest.raises(InputError, match=cause):
            plan(**{"replicates": 4} | options)


def test_simulated_reads_have_the_computed_paths(tmp_path):
    annotation = read_annotation(write_gtf(tmp_path / "a.gtf", {"A.1": ("-", [(100, 400), (600, 660), (900, 1300)])}))
    loci = make_loci(annotation, np.arange(1), True)
    bias = no_bias(gamma_lengths(200, 30))
    proposal = Proposal(1, 0, 20_000, 60, 200, "paired", False)
    bias.position[1] = np.exp(-np.arange(MAX_DISTANCE) / 500)
    even = exon_bias(loci, np.ones(len(loci.piece)))
    write_library(annotation, np.zeros(0, np.uint8), bias, even, proposal, tmp_path / "a.bam", np.ones(1), [0])
    tags, keys = 1 << np.arange(len(loci.boundary)), {}
    with pysam.AlignmentFile(tmp_path / "a.bam") as file:
        for read in file.fetch("chr1"):
            keys.setdefault(read.query_name, [0, 0])[read.is_reverse] = tags[
                np.searchsorted(loci.boundary, [low for low, _ in read.get_blocks()], "right") - 1
            ].sum()
    seen = Counter(np.array(list(keys.values())) @ [1, RIGHT_READ])
    paths = path_rates(loci, tags, fragmentation(loci, bias, proposal, 200), 60, True)
    np.testing.assert_allclose([seen[key] / 20_000 for key in paths.key], paths.rate / paths.rate.sum(), atol=0.012)


def test_a_simulated_study_has_the_genomes_bases_and_fits(tmp_path):
    result = simulate(
        annotation=EXAMPLE / "annotation.gtf", genome=EXAMPLE / "genome.fa.gz", fragments=4000, out=tmp_path
    )
    genome = next(pysam.FastxFile(str(EXAMPLE / "genome.fa.gz"))).sequence
    with pysam.AlignmentFile(tmp_path / "bams/treated2.bam") as file:
        assert all(
            read.query_sequence == "".join(genome[low:high] for low, high in read.get_blocks())
            for read in file.fetch("chr1")
        )
    fitted = fit(tmp_path / "samples.tsv", tmp_path / "annotation.gtf", draws=0)
    expected = result.truth.filter(like="count:").groupby(result.truth.gene_id).sum()
    np.testing.assert_allclose(fitted.unpooled.gene_counts.T, expected, atol=2, rtol=0.02)
