"""The default model of change, against exact answers and on counts with noise that is not independent or normal."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from inference.changes.default.regression import make_layout, regress
from inference.changes.default.rows import COEFFICIENT_SD, Noise, first_rows, fit_rows, refine
from inference.changes.preparation.measurements import Measured
from inference.compare import compare
from tests.helpers import count_study, make_design


def tally(rows, effect):
    """The true and the false calls."""
    true = effect[rows.index[rows.qvalue < 0.05]] != 0
    return true.sum(), (~true).sum()


def thinned(rng, counts, shift):
    kept = np.exp(shift - shift.max(axis=1, keepdims=True))
    return pd.DataFrame(rng.binomial(counts * 4, kept), counts.index, counts.columns)


@pytest.mark.parametrize("block_variance", [0.4, np.inf])
def test_blocks_and_factors_are_integrated_out_as_by_their_whole_covariance(block_variance):
    rng, block = np.random.default_rng(0), np.array([0, 0, 1, 1, 1, 2, 3, 3, 3, 3, 2])
    values, weights, (fixed, factors) = rng.normal(size=11), rng.gamma(2, size=11), rng.normal(size=(2, 11, 2))
    fit = regress(values[None], weights[None], np.c_[fixed, factors], np.array([0, 0, 5, 5]), block, block_variance)
    whole = np.diag(1 / weights) + factors @ factors.T / 5 + min(block_variance, 1e8) * (block[:, None] == block)
    covariance = np.linalg.inv(fixed.T @ np.linalg.solve(whole, fixed))
    estimate = covariance @ fixed.T @ np.linalg.solve(whole, values)
    np.testing.assert_allclose(fit.coefficients[0, :2], estimate, rtol=1e-5)
    np.testing.assert_allclose(fit.covariance[0, :2, :2], covariance, rtol=1e-5)
    left, squares = values - fixed @ estimate, fit.squares.sum() + fit.block_squares.sum()
    assert squares + 5 * (fit.coefficients[0, 2:] ** 2).sum() == pytest.approx(
        left @ np.linalg.solve(whole, left), 1e-5
    )
    degrees = fit.freedom.sum() + fit.block_freedom.sum() + 2 - 5 * np.trace(fit.covariance[0, 2:, 2:])
    assert degrees == pytest.approx(9 - 4 * np.isinf(block_variance))


def test_small_counts_at_unequal_depths_give_the_effect_of_the_exact_likelihood():
    counts, depth, variance = np.array([31, 12, 20, 25, 1, 0, 3, 1.0]), np.repeat([1, 0.1], 4), 0.15
    grid, noise = np.linspace(-2, 6, 401), stats.norm.ppf(np.linspace(0.001, 0.999, 500), scale=variance**0.5)
    rates = depth * np.exp(grid[:, None, None] + noise[:, None])
    exact = stats.poisson.pmf(counts, rates).mean(axis=1).reshape(-1, 2, 4).prod(axis=2)
    means, squares = (np.average(np.c_[grid, grid] ** power, 0, exact) for power in (1, 2))

    design = make_design(pd.DataFrame({"condition": list("aaaabbbb")}), "~ condition")
    measured, layout = Measured(counts[None], np.log(depth)[None], np.ones((1, 1))), make_layout([design])
    rows = first_rows(measured, alike := Noise.alike(8, variance))
    for _ in range(4):
        rows = refine(measured, rows, fit_rows(rows, layout, alike, COEFFICIENT_SD), layout, alike)
    fit = fit_rows(rows._replace(variance=np.full((1, 1), variance)), layout, alike)
    direction = design.weights[0] @ layout.columns
    assert fit.coefficients[0] @ direction == pytest.approx(np.diff(means)[0], abs=0.12)
    assert direction @ fit.covariance[0] @ direction == pytest.approx((squares - means**2).sum(), rel=0.15)


def test_a_hidden_batch_is_found_and_costs_no_calls():
    rng = np.random.default_rng(1)
    counts, sheet, effect = count_study(rng, sizes=(6, 6), fold=2)
    hidden = thinned(rng, counts, np.outer(rng.normal(0, 0.8, len(counts)), [0, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 1]))
    (true, false), (without, _) = (
        tally(compare(counts=hidden, samples=sheet, priors=priors).genes, effect) for priors in ({}, {"factors": 0})
    )
    assert true > 120 and false < 0.1 * true and without < 0.7 * true


def test_a_response_that_varies_between_samples_is_not_taken_for_a_factor():
    rng = np.random.default_rng(2)
    counts, sheet, _ = count_study(rng, sizes=(6, 6), changed=0)
    effect = pd.Series(rng.choice([-1.5, 1.5], len(counts)) * (np.arange(len(counts)) < 600), counts.index)
    response = np.r_[np.zeros(6), 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
    genes = compare(counts=thinned(rng, counts, np.outer(effect, response)), samples=sheet).genes
    true, false = tally(genes, effect)
    assert true > 570 and false < 0.1 * true
    assert (genes.log2_fold_change * np.log(2) / effect)[effect != 0].median() == pytest.approx(1, abs=0.1)


def test_a_change_in_every_gene_is_not_taken_for_shared_noise():
    rng = np.random.default_rng(3)
    counts, sheet, _ = count_study(rng, changed=0, sd=0.1)
    effect = pd.Series(rng.laplace(0, 0.6, len(counts)), counts.index)
    genes = compare(counts=thinned(rng, counts, np.outer(effect, [0, 0, 0, 1, 1, 1])), samples=sheet).genes
    assert (genes.qvalue[effect.index[effect.abs() > 0.5]] < 0.05).mean() > 0.9


def test_a_small_noisy_group_makes_no_false_calls():
    rng = np.random.default_rng(4)
    counts, sheet, effect = count_study(rng, sizes=(9, 3), fold=4)
    noisy = thinned(rng, counts, rng.normal(0, 0.5, counts.shape) * (sheet.condition == "treated").to_numpy())
    true, false = tally(compare(counts=noisy, samples=sheet).genes, effect)
    assert true > 90 and false < 0.1 * true


def test_one_outlying_count_hides_no_change():
    counts, sheet, effect = count_study(np.random.default_rng(5), sizes=(5, 5))
    up = effect.index[effect > 0][:40]
    counts.loc[up, "s0"] *= 40
    assert (compare(counts=counts, samples=sheet).genes.qvalue[up] < 0.05).mean() > 0.8


def test_one_large_effect_among_none_is_called_with_its_size():
    counts, sheet, _ = count_study(np.random.default_rng(6), genes=5000, changed=0)
    counts.iloc[0] = [1, 2, 1, 114, 112, 172]
    genes = compare(counts=counts, samples=sheet).genes
    assert list(genes.index[genes.qvalue < 0.05]) == ["g0"] and 4.5 < genes.lower["g0"] < 6.6 < genes.upper["g0"] + 0.3
    assert genes.statistic["g0"] == pytest.approx(genes.log2_fold_change["g0"] / genes.standard_error["g0"], rel=1e-4)


def test_one_changed_isoform_leaves_its_siblings_alone():
    rng = np.random.default_rng(7)
    totals, sheet, _ = count_study(rng, genes=600, sizes=(5, 5), changed=0)
    mean = np.repeat(totals.to_numpy(), 3, axis=0) * np.tile([0.8, 0.12, 0.08], 600)[:, None]
    effect = pd.Series(-1.0 * (np.arange(1800) % 3 == 0) * (np.arange(1800) < 300)).rename("t{}".format)
    mean *= rng.lognormal(np.outer(effect, sheet.condition == "treated"), 0.3)
    counts = pd.DataFrame(rng.poisson(mean), effect.index, totals.columns).assign(gene_id=np.arange(1800) // 3)
    rows = compare(counts=counts.rename_axis("transcript_id"), samples=sheet).transcripts
    true, false = tally(rows, effect)
    assert true > 50 and false < 0.08 * true
    assert (effect / np.log(2)).between(rows.lower[effect.index], rows.upper[effect.index])[:300].mean() > 0.82


def test_zeros_are_doubted_only_where_replicates_have_them():
    """Genes of one tissue are no dropouts. A quantifier's zeros are, and often line up with three samples."""
    rng = np.random.default_rng(8)
    counts, sheet, _ = count_study(rng, sizes=(4, 4), changed=0)
    sheet["tissue"], by_tissue = ["liver", "brain"] * 4, counts.copy()
    by_tissue.iloc[1:600, ::2], by_tissue.iloc[0] = 0, np.repeat([300, 0], 4)
    assert compare(counts=by_tissue, samples=sheet, design="~ tissue + condition").genes.qvalue["g0"] < 0.01
    dropped = counts * (rng.random(counts.shape) > 0.5 * (np.arange(len(counts)) < 500)[:, None])
    assert not (compare(counts=dropped, samples=sheet[1:-1]).genes.qvalue < 0.05).any()
