"""Against the values of the authors' programs, limma, VGAM and mpmath."""

import json

import numpy as np
import pytest

from inference.changes.censored_gene import Bounds, estimate_paper
from inference.changes.mmdiff import fit_mmdiff
from inference.changes.patterns import fit_gaga, fit_lnnmv
from inference.changes.preparation.normalisation import merge_batches, quantile_normalise
from inference.changes.treat import treat
from inference.changes.verdicts import false_shares
from inference.fit import fit
from inference.pgseq import fit_pgseq
from tests.helpers import table

GROUP = np.repeat([0, 1], [3, 4])


@pytest.fixture
def multisample(shared):
    folder = shared / "reference/multisample"
    return (
        table(folder / "input.tsv").to_numpy(),
        table(folder / "expected.tsv"),
        json.loads((folder / "expected.json").read_text()),
        folder,
    )


def test_pgseq_reaches_the_programs_likelihood(shared):
    reference = json.loads((shared / "reference/pgseq/genes.json").read_text())
    for gene in reference["genes"]:
        found = fit_pgseq(
            *(np.array(gene[name]) for name in ("counts", "exon_length", "map")), np.array(reference["depth"])
        )
        best = max(gene["program"], gene["independent"], key=lambda own: own["loglik"])
        assert found.log_likelihood > gene["program"]["loglik"] - 1e-4, gene["gene"]
        if gene["map_rank"] == len(gene["map"][0]) and abs(found.log_likelihood - best["loglik"]) < 1e-4:
            np.testing.assert_allclose(found.abundance, best["m"], rtol=0.01, atol=0.01 * np.max(best["m"]))


def test_lnnmv(multisample):
    values, expected, priors, _ = multisample
    fitted = fit_lnnmv(values, GROUP)
    np.testing.assert_allclose(
        [*fitted.prior, fitted.weights[1]],
        [priors["fitNN"][name] for name in ("mu0", "tau02", "v0", "sigma02", "probpat2")],
        rtol=2e-5,
    )
    np.testing.assert_allclose(fitted.chances[:, 1], expected.nn_pp_de, atol=1e-5)
    assert (false_shares(fitted.chances[:, 1]) <= 0.05).sum() == priors["findgenes_fdr05"]["nn"]["calls"]
    for fold in (2, 3):
        verdict = fit_lnnmv(values, GROUP, all_differ=True).verdict(1, 0, np.log(fold))
        np.testing.assert_allclose(verdict.beyond, expected[f"nonequiv{fold}_plugin"], atol=1e-5)


def test_gaga(multisample):
    values, _, _, folder = multisample
    fitted = fit_gaga(values, GROUP)
    np.testing.assert_allclose(
        [*fitted.prior, fitted.weights[1]], [22.971, 0.130539, 2.3916, 860.49, 0.17899], rtol=2e-3
    )
    np.testing.assert_allclose(fitted.chances[:, 1], table(folder / "gaga_quadrature.tsv").pp_de, atol=0.02)


@pytest.mark.parametrize("fold", [2, 3])
def test_treat(multisample, fold):
    values, expected, _, _ = multisample
    found = treat(values, np.c_[np.ones(7), GROUP], np.log(fold))
    np.testing.assert_allclose(found[["pvalue", "qvalue"]], expected[[f"treat{fold}_p", f"treat{fold}_bh"]], rtol=1e-7)


def test_caspers_normalisations(multisample):
    values, _, _, folder = multisample
    np.testing.assert_allclose(
        quantile_normalise(values[:200]), table(folder / "quantile_norm_first200.tsv"), atol=1e-7
    )
    merged = merge_batches(quantile_normalise(values[:200, [0, 1, 3, 2, 4, 5, 6]]), np.repeat([0, 1], [3, 4]))
    np.testing.assert_allclose(merged, table(folder / "merge_batches_first200.tsv"), atol=1e-7)


def test_mmdiff(shared):
    rows = table(shared / "reference/mmdiff/two_groups.tsv")
    design = np.c_[np.ones(6), np.repeat([0.5, -0.5], 3)]
    found = fit_mmdiff(rows.filter(regex=r"^y\d").to_numpy(), rows.filter(like="sd").to_numpy() ** 2, design)[0]
    np.testing.assert_allclose(found, rows.log_bayes_factor_quadrature, atol=0.02)


@pytest.mark.parametrize("name", ["one_isoform", "three_isoforms"])
def test_censored_regression(shared, name):
    rows = table(shared / f"reference/censored/{name}.tsv", index_col=None)
    counts, gc, total, group = (rows[column].to_numpy().reshape(60, 7) for column in ("count", "gc", "total", "group"))
    data = counts, rows.filter(like="length").to_numpy().reshape(60, 7, -1), total[:, 0], gc, group[:, 0]
    for expected in json.loads((shared / "reference/censored/expected.json").read_text())[name]["fits"]:
        found = estimate_paper(*data, Bounds(expected["lower"], expected["upper"] or np.inf, percentiles=False))
        np.testing.assert_allclose(found.estimate, expected["estimate"], rtol=2e-6, atol=2e-6)
        np.testing.assert_allclose(found.standard_error, expected["se"], rtol=1e-3)
        assert found.attrs["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-4)
        assert found.attrs["statistic"] == pytest.approx(expected["lrt_group"], abs=1e-3)


def test_intervals_cover_the_shares_of_real_spike_ins(shared):
    folder = shared / "data/sirv_illumina"
    pooled = fit(folder / "samples.tsv", folder / "annotation.gtf", folder / "genome.fa").pooled
    true = table(folder / "truth.tsv").loc[pooled.transcript.values]
    mixed = true[table(folder / "samples.tsv").condition]
    share = (mixed / mixed.groupby(true.gene_id).transform("sum")).to_numpy().T
    covered = (pooled.lower.values <= share) & (share <= pooled.upper.values)
    assert covered[(share > 0.05) & (share < 0.95)].mean() > 0.75
