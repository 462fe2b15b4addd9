from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from inference.changes.censored.exons import Exons
from inference.changes.censored.permutations import p_value, relabellings
from inference.changes.censored.pipeline import censored_calls, make_study
from inference.changes.censored_gene import Bounds
from inference.changes.formulas.design import make_design
from inference.compare import compare
from inference.running.workers import open_workers

LENGTHS = np.array([[300, 300], [200, 0], [250, 250], [0, 150], [400, 400], [150, 0]], float)


def test_relabellings_keep_to_their_strata():
    group, stratum = np.array([0, 1, 0, 1, 0, 0, 1]), np.array([0, 0, 1, 1, 2, 2, 2])
    labels = relabellings(group, stratum, 1000, 0)
    assert len(np.unique(labels, axis=0)) == len(labels) == 2 * 2 * 3 - 1
    for own in (labels, relabellings(group, stratum, 8, 0)):
        np.testing.assert_array_equal(own @ np.eye(3)[stratum], np.ones((len(own), 3)))


@pytest.mark.parametrize("rank", [3, 40, 600, 6000])
def test_stratified_p_values_match_full_enumeration(rank):
    rng = np.random.default_rng(rank)
    values = rng.normal(size=16)
    statistic = np.array([(2 * values[list(own)].sum() - values.sum()) ** 2 for own in combinations(range(16), 8)])
    screen = statistic * rng.lognormal(0, 0.05, len(statistic))
    observed = np.sort(statistic)[-rank]
    found = np.mean([p_value(observed, screen, statistic.take, rng) for _ in range(30)])
    assert found == pytest.approx((1 + (statistic >= observed).sum()) / (1 + len(statistic)), rel=0.2)


@pytest.mark.parametrize(("negative_binomial", "bounds"), [(False, Bounds(by_group=True)), (True, Bounds())])
def test_one_isoform_changes_and_its_sibling_does_not(negative_binomial, bounds):
    """Paired subjects, overdispersed counts and uneven exons. Only the first 4 genes' first isoforms change."""
    rng, group = np.random.default_rng(0), np.tile([0, 1], 15)
    sheet = pd.DataFrame(
        {"patient": np.repeat(np.arange(15), 2), "condition": np.array(["normal", "tumour"])[group]}
    ).astype("str")
    genes = []
    for gene in range(20):
        abundance = np.exp(
            np.outer(group, [0.8 * (gene < 4), 0])
            + rng.normal(0, 0.15, (30, 2))
            + np.repeat(rng.normal(0, 0.2, (15, 1)), 2, axis=0)
        )
        counts = rng.poisson(abundance @ LENGTHS.T * rng.lognormal(0, 0.1, 6))
        genes.append(Exons(gene, 2 * gene + np.arange(2), counts.astype(float), LENGTHS, np.full(6, np.nan)))
    study = make_study(make_design(sheet, "~ patient + condition"), np.zeros(30), bounds, negative_binomial, 20, 0)
    with open_workers(1) as workers:
        calls = censored_calls(genes, study, workers)
    assert (calls["genes"].qvalue[:4] < 0.01).all() and (calls["genes"].pvalue[4:] < 0.05).sum() <= 3
    assert list(calls["transcripts"].query("qvalue < 0.05").index) == [0, 2, 4, 6]
    unchanged = calls["genes"][4:]
    assert 0.5 < (unchanged.log2_effect / unchanged.standard_error).std() < 1.6


def test_three_against_three_is_too_few(example, caplog):
    result = compare(example, model="censored")
    assert "default model" in caplog.text and result.genes.qvalue.isna().all()
    assert result.genes.log2_effect["G05"] == pytest.approx(np.log2(3), abs=0.5)
