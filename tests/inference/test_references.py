"""Against the values of the authors' programs, limma and VGAM."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from inference.changes.censored_gene import Bounds, estimate_paper
from inference.changes.effects import q_values
from inference.changes.mmdiff import fit_mmdiff, observations
from inference.changes.patterns import fit_gaga, fit_lnnmv, grouped
from inference.changes.preparation.normalisation import merge_batches, quantile_normalise
from inference.changes.treat import treat
from inference.fit import fit
from inference.pgseq import fit_pgseq
from inference.running.methods import stock_method
from tests.helpers import reference, reference_json, table

GROUP = np.repeat([0, 1], [3, 4])
VALUES, EXPECTED = reference("expression").to_numpy(), reference("expression_results")
ROWS = grouped(VALUES, GROUP, (1, 0), positive=True)


def test_pgseq_reaches_the_best_known_maximum():
    known = reference_json("pgseq")
    identified = 0
    for gene in known["genes"]:
        found = fit_pgseq(
            *(np.array(gene[name]) for name in ("counts", "exon_length", "map")), np.array(known["depth"])
        )
        best = max(gene["program"], gene["independent"], key=lambda each: each["loglik"])
        assert found.log_likelihood == pytest.approx(best["loglik"], abs=1e-4), gene["gene"]
        if gene["map_rank"] == len(gene["map"][0]):
            identified += 1
            np.testing.assert_allclose(found.abundance, best["m"], rtol=0.01, atol=0.01 * np.max(best["m"]))
    assert identified >= 30


def test_lnnmv():
    method = stock_method("lnnmv")
    posterior, priors = fit_lnnmv(method, ROWS)
    np.testing.assert_allclose(
        [priors.mean, priors.mean_sd**2, priors.degrees, priors.variance, priors.pattern_weights[1]],
        [8.00492555851654, 2.4980021531116, 4.88789779476742, 0.0625681158516872, 0.212304183750138],
        rtol=2e-5,
    )
    np.testing.assert_allclose(posterior.effect.probability, EXPECTED.nn_pp_de, atol=1e-5)
    assert (q_values(posterior.effect.probability) <= 0.05).sum() == 174
    all_differ = method._replace(priors=replace(method.priors, pattern_weights=[0, 1]))
    for fold in (2, 3):
        beyond = fit_lnnmv(all_differ, ROWS, np.log(fold))[0].effect.beyond
        np.testing.assert_allclose(beyond, EXPECTED[f"nonequiv{fold}_plugin"], atol=1e-5)


def test_gaga():
    posterior, priors = fit_gaga(stock_method("gaga"), ROWS)
    found = priors.mean_concentration, 1 / priors.mean, priors.shape_concentration, priors.shape
    np.testing.assert_allclose([*found, priors.pattern_weights[1]], [22.971, 0.130539, 2.3916, 860.49, 0.17899], 2e-3)
    np.testing.assert_allclose(posterior.effect.probability, EXPECTED.gaga_pp_de, atol=0.02)


@pytest.mark.parametrize("fold", [2, 3])
def test_treat(fold):
    found = treat(VALUES, np.c_[np.ones(7), GROUP], np.log(fold))
    np.testing.assert_allclose(found[["pvalue", "qvalue"]], EXPECTED[[f"treat{fold}_p", f"treat{fold}_bh"]], rtol=1e-7)


def test_caspers_normalisations():
    np.testing.assert_allclose(quantile_normalise(VALUES[:200]), reference("quantile_normalised"), atol=1e-7)
    merged = merge_batches(quantile_normalise(VALUES[:200, [0, 1, 3, 2, 4, 5, 6]]), np.repeat([0, 1], [3, 4]))
    np.testing.assert_allclose(merged, reference("batches_merged"), atol=1e-7)


def test_mmdiff():
    rows = reference("mmdiff")
    design = np.c_[np.ones(6), np.repeat([0.5, -0.5], 3)]
    seen = observations(rows.filter(regex=r"^y\d").to_numpy(), rows.filter(like="sd").to_numpy() ** 2, design)
    found = fit_mmdiff(stock_method("mmdiff"), seen)[0].log_bayes_factor
    np.testing.assert_allclose(found, rows.log_bayes_factor_quadrature, atol=0.02)


@pytest.mark.parametrize("name", ["one_isoform", "three_isoforms"])
def test_censored_regression(name):
    rows = reference(f"censored_{name}", index_col=None)
    counts, gc, total, group = (rows[column].to_numpy().reshape(60, 7) for column in ("count", "gc", "total", "group"))
    data = counts, rows.filter(like="length").to_numpy().reshape(60, 7, -1), total[:, 0], gc, group[:, 0]
    for expected in reference_json("censored_fits")[name]:
        found = estimate_paper(*data, Bounds(expected["lower"], expected["upper"] or np.inf, percentiles=False))
        np.testing.assert_allclose(found.estimate, expected["estimate"], rtol=2e-6, atol=2e-6)
        np.testing.assert_allclose(found.standard_error, expected["se"], rtol=1e-3)
        assert found.attrs["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-4)
        assert found.attrs["statistic"] == pytest.approx(expected["lrt_group"], abs=1e-3)


def test_intervals_cover_the_shares_of_real_spike_ins(shared):
    """An isoform's error is the same in every library, so the isoforms are the trials of a one-sided 1% test."""
    folder = shared / "data/sirv_illumina"
    pooled = fit(folder / "samples.tsv", folder / "annotation.gtf", folder / "genome.fa").pooled
    true = table(folder / "truth.tsv").loc[pooled.transcript.values]
    mixed = true[table(folder / "samples.tsv").condition]
    share = (mixed / mixed.groupby(true.gene_id).transform("sum")).to_numpy().T
    covered, judged = (pooled.lower.values <= share) & (share <= pooled.upper.values), (share > 0.05) & (share < 0.95)
    isoforms = judged.any(axis=0).sum()
    assert covered[judged].mean() > stats.binom.ppf(0.01, isoforms, 0.9) / isoforms
