"""`compare` on experiments that are more than two groups."""

import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest

import isopyro
from data.errors import InputError
from inference.compare import compare
from tests.helpers import FAULTS, count_study, table


def called(rows):
    return rows.index[rows.qvalue < 0.05]


def study(rng, shift, **columns):
    """Counts of 1,000 genes with no change but this `shift` (gene, sample) in natural logs."""
    counts, sheet, _ = count_study(rng, 1000, sizes=(shift.shape[1], 0), changed=0)
    counts[:] = rng.binomial(counts * 4, np.exp(shift - shift.max(axis=1, keepdims=True)))
    return {"counts": counts, "samples": sheet[["sample"]].assign(**columns)}


def first(genes, pattern):
    return np.outer(np.arange(1000) < genes, pattern)


def tally(rows, genes):
    """The true and the false calls, if only the first `genes` change."""
    numbers = called(rows).str[1:].astype(int)
    return (numbers < genes).sum(), (numbers >= genes).sum()


GROUP = np.repeat(list("abc"), 4)
THREE = study(np.random.default_rng(0), first(100, GROUP == "c") * 1.2, condition=GROUP)


def test_the_last_term_is_tested_even_if_it_is_an_interaction():
    folder = FAULTS / "design_interaction"
    result = compare(counts=folder / "counts.tsv", samples=folder / "samples.tsv", design="~ genotype * treatment")
    kinds = table(folder / "truth.tsv").kind[called(result.genes)]
    assert (kinds == "opposite").sum() >= 45 and (kinds == "same").sum() <= 8
    assert result.answer.startswith("Tested: the interaction of")


def test_three_groups_get_one_test_which_names_the_clearest_comparison():
    result = compare(**THREE)
    true, false = tally(result.genes, 100)
    assert true > 90 and false < 0.12 * true and "any difference between the 3 levels of condition" in result.answer
    best = result.genes[:80]
    assert (best.comparison == "c vs a").all() and best.log2_effect.median() == pytest.approx(1.2 / np.log(2), rel=0.1)
    assert abs(best["log2_fold_change b vs a"].median()) < 0.1
    assert "Tested: b vs a" in compare(**THREE, model="treat").answer


def test_several_contrasts_share_a_run_and_its_files(tmp_path):
    for name, values in THREE.items():
        values.to_csv(tmp_path / f"{name}.csv", index=name == "counts")
    options = ["--counts", "counts.csv", "--samples", "samples.csv", "--out", "out"]
    options += ["--contrast", "condition", "b", "a", "--contrast", "c - (a + b) / 2", "--contrast", "condition"]
    subprocess.run([sys.executable, "-P", "-m", "inference.compare", *options], cwd=tmp_path, check=True)
    result = isopyro.load(tmp_path / "out")
    found = {name: tally(rows, 100) for name, rows in result.genes.groupby("contrast")}
    assert found["condition: b vs a"] == (0, 0) and found["c - (a + b) / 2"][0] > 90 and len(found) == 3
    alone = compare(**THREE, contrast=["condition", "c", "rest"]).genes.log2_fold_change
    together = result.genes.query("contrast == 'c - (a + b) / 2'").log2_fold_change
    np.testing.assert_allclose(together[alone.index], alone, atol=0.03)
    assert len(isopyro.select(result, "g1").genes) == 3
    isopyro.to_anndata(result).write_h5ad(tmp_path / "changes.h5ad")
    assert len(anndata.read_h5ad(tmp_path / "changes.h5ad").varm) == 3


def test_a_spline_finds_a_response_that_a_slope_misses():
    time = np.repeat([0, 1, 2, 3, 4.5, 6], 2)
    inputs = study(np.random.default_rng(1), first(100, 1.5 * np.sin(np.pi * time / 6)), time=time)
    true, false = tally(compare(**inputs, design="~ bs(time, df=3)").genes, 100)
    assert true > 85 and false < 10 and sum(tally(compare(**inputs, design="~ time").genes, 100)) < 5


def test_repeated_measures_are_no_replicates_of_their_arm():
    rng, subject, visit = np.random.default_rng(2), np.repeat(np.arange(10), 3), np.tile([0, 1, 2], 10)
    shift = rng.normal(0, rng.gamma(3, 0.1, (1000, 1)), (1000, 10))[:, subject]
    shift += (first(100, subject >= 5) * 1.2 + first(50, (subject >= 5) * (visit == 2))) * rng.choice(
        [-1, 1], (1000, 1)
    )
    inputs = study(rng, shift, subject=subject, visit=visit, arm=np.where(subject < 5, "control", "drug"))
    asked = {"arm": "arm", "interaction": "arm:visit"}
    result = compare(**inputs, design="~ arm * visit + (1 | subject)", contrast=asked)
    (true, false), within = (tally(result.genes[result.genes.contrast == name], 100) for name in asked)
    assert true > 60 and false < 0.12 * true and within[0] >= 30 and within[1] <= 5
    assert "subject as a random effect (10 levels)" in result.answer
    assert tally(compare(**inputs, design="~ visit + arm", priors={"confounding": 0}).genes, 100)[1] > 3 * false


def test_size_factors_or_control_genes_show_a_change_in_most_genes():
    rng, treated = np.random.default_rng(3), np.repeat([0, 1], 4)
    counts = pd.DataFrame(rng.poisson(500 * rng.lognormal(first(900, treated), 0.1) * (depth := np.arange(1, 9))))
    counts = counts.rename("g{}".format).add_prefix("s")
    sheet = pd.DataFrame({"sample": counts.columns, "condition": treated, "depth": depth})
    for options in [{"size_factors": "depth"}, {"size_factors": depth}, {"control_genes": counts.index[-40:]}]:
        true, false = tally(compare(counts=counts, samples=sheet, **options).genes, 900)
        assert true > 890 and false < 60
    with pytest.raises(InputError, match="no positive number for the sample s7"):
        compare(counts=counts, samples=sheet, size_factors=dict(zip(counts.columns[:-1], depth, strict=False)))


def test_too_few_genes_to_normalise_on_are_said_and_widen_the_intervals():
    counts, sheet, _ = count_study(np.random.default_rng(4), genes=4, sizes=(6, 6), changed=0)
    unsure = compare(counts=counts, samples=sheet)
    sure = compare(counts=counts, samples=sheet, size_factors=unsure.sample_checks.size_factor)
    assert "normalised on only" in unsure.warnings[-1] and not any("normalised" in line for line in sure.warnings)
    assert (unsure.genes.standard_error > 1.05 * sure.genes.standard_error[unsure.genes.index]).all()


def test_stabilised_counts_vary_alike_at_any_depth():
    rng = np.random.default_rng(5)
    mean = np.geomspace(5, 5000, 1200)[:, None] * np.tile([1, 3], 5)
    counts = pd.DataFrame(rng.negative_binomial(10, 10 / (10 + mean))).rename("g{}".format).add_prefix("s")
    sheet = pd.DataFrame({"sample": counts.columns, "condition": np.repeat(["a", "b"], 5)})
    values = compare(counts=counts, samples=sheet, model="treat").stabilised_genes
    sds = values.std(axis=1).to_numpy().reshape(4, -1).mean(axis=1)
    assert np.ptp(sds) < 0.15 * sds.mean() and np.ptp(values.mean()) < 0.1
    assert values[-100:].mean(axis=None) == pytest.approx(np.log2(mean[-100:]).mean(), abs=0.15)


def test_a_fit_becomes_anndata(example, tmp_path):
    for name, counts in [("genes", example.unpooled.gene_counts), ("transcripts", example.unpooled.counts)]:
        isopyro.to_anndata(example, name).write_h5ad(tmp_path / "fit.h5ad")
        converted = anndata.read_h5ad(tmp_path / "fit.h5ad")
        np.testing.assert_array_equal(converted.to_df(), counts.to_pandas())
        assert list(converted.obs.condition) == ["control"] * 3 + ["treated"] * 3
        np.testing.assert_allclose(converted.layers["tpm"].sum(axis=1), 1e6, rtol=0.02)
