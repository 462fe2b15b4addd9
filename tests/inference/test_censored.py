from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from inference.changes.censored.exons import Exons
from inference.changes.censored.permutations import p_values, relabellings
from inference.changes.censored.pipeline import censored_calls
from inference.changes.censored.subjects import make_subjects
from inference.changes.censored_gene import Bounds
from inference.compare import compare
from inference.running.methods import stock_method
from inference.running.workers import open_workers
from tests.helpers import make_design

LENGTHS = np.array([[300, 300], [200, 0], [250, 250], [0, 150], [400, 400], [150, 0]], float)


def test_relabellings_keep_to_their_strata():
    group, stratum = np.array([0, 1, 0, 1, 0, 0, 1]), np.array([0, 0, 1, 1, 2, 2, 2])
    labels = relabellings(group, stratum, 1000, 0)
    assert len(np.unique(labels, axis=0)) == len(labels) == 2 * 2 * 3 - 1
    for drawn in (labels, relabellings(group, stratum, 8, 0)):
        np.testing.assert_array_equal(drawn @ np.eye(3)[stratum], np.ones((len(drawn), 3)))


@pytest.mark.parametrize("rank", [3, 40, 600, 6000])
def test_stratified_p_values_match_full_enumeration(rank):
    rng = np.random.default_rng(rank)
    values = rng.normal(size=16)
    statistic = np.array(
        [(2 * values[list(chosen)].sum() - values.sum()) ** 2 for chosen in combinations(range(16), 8)]
    )
    screen = statistic * rng.lognormal(0, 0.05, len(statistic))
    observed = np.sort(statistic)[-rank]
    found = p_values(np.full(30, observed), [screen] * 30, lambda _, at: statistic[at], [rng] * 30).mean()
    assert found == pytest.approx((1 + (statistic >= observed).sum()) / (1 + len(statistic)), rel=0.2)


@pytest.mark.parametrize(("model", "bounds"), [("censored", Bounds(by_group=True)), ("censored-nb", Bounds())])
def test_one_isoform_changes_and_its_sibling_does_not(model, bounds):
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
    subjects = make_subjects(make_design(sheet, "~ patient + condition"), np.zeros(30), bounds, 20, 0)
    with open_workers(1) as workers:
        calls = censored_calls(stock_method(model), genes, subjects, workers)
    assert (calls["genes"].qvalue[:4] < 0.01).all() and (calls["genes"].pvalue[4:] < 0.05).sum() <= 3
    assert list(calls["transcripts"].query("qvalue < 0.05").index) == [0, 2, 4, 6]
    unchanged = calls["genes"][4:]
    assert 0.5 < (unchanged.log2_effect / unchanged.standard_error).std() < 1.6


def test_three_against_three_is_too_few(example, caplog):
    result = compare(example, model="censored")
    assert "default model" in caplog.text and result.genes.qvalue.isna().all()
    assert result.genes.log2_effect["G05"] == pytest.approx(np.log2(3), abs=0.5)


def test_nuts_samples_the_censored_model(example):
    result = compare(example, model="censored", method="nuts", genes="G36")
    sampled = result.posterior.posterior.effect.mean(["chain", "draw"]) / np.log(2)
    assert result.posterior.diagnostics.converged.all() and result.posterior.observed_data.sizes["library"] == 6
    assert sampled[0, 0] == pytest.approx(result.genes.log2_effect["G36"], abs=0.05)


def test_no_p_value_is_less_than_the_permutations_allow():
    """Swapping two groups of one size gives the same statistic, so 2 of the 252 labellings are the least."""
    rng, group = np.random.default_rng(1), np.repeat([0, 1], 5)
    design = make_design(pd.DataFrame({"condition": np.array(["a", "b"])[group]}), "~ condition")
    counts = rng.poisson(np.exp(np.outer(group, [2, 2])) @ LENGTHS.T * rng.lognormal(0, 0.1, (8, 10, 6)))
    genes = [
        Exons(at, 2 * at + np.arange(2), 1.0 * each, LENGTHS, np.full(6, np.nan)) for at, each in enumerate(counts)
    ]
    with open_workers(1) as workers:
        calls = censored_calls(
            stock_method("censored"), genes, make_subjects(design, 0 * group, Bounds(), 8, 0), workers
        )
    np.testing.assert_allclose(calls["genes"].pvalue, 2 / 252)
