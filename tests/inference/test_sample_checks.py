"""Studies with something wrong in their libraries, and the calls and warnings that are right for them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from data.errors import InputError
from inference.abundance.output.quality import review
from inference.compare import compare
from models.distributions.log_counts import mean_log_count
from tests.helpers import FAULTS, count_study, example_sheet, table


def called(rows):
    return set(rows.index[rows.qvalue < 0.05])


def test_the_mean_log_count_is_the_sum_over_counts():
    means, counts = np.array([0.01, 0.5, 1, 3, 5.5]), np.arange(100)[:, None]
    logs = np.log(counts[:, 0] + 0.5)
    np.testing.assert_allclose(mean_log_count(np.log(means)), logs @ stats.poisson.pmf(counts, means), atol=0.006)
    binomial = logs @ stats.binom.pmf(counts, 6, means / 6)
    np.testing.assert_allclose(mean_log_count(np.log(means), np.full(5, 6)), binomial, atol=0.006)


@pytest.mark.parametrize(
    ("size", "ratio", "paired"), [(12, 10, False), (12, 100, False), (50, 4, False), (25, 10, True)]
)
def test_a_shallower_group_is_no_change(size, ratio, paired):
    rng = np.random.default_rng(0)
    sheet = pd.DataFrame({"sample": np.arange(2 * size) + 100, "condition": np.repeat(["a", "b"], size)})
    pairs = np.tile(rng.normal(0, 0.7 * paired, (2000, size)), 2)
    mean = np.exp(rng.normal(3, 2, (2000, 1)) + pairs) / np.repeat([1, ratio], size)
    counts = pd.DataFrame(rng.negative_binomial(20, 20 / (20 + mean)), columns=sheet["sample"]).rename("t{}".format)
    counts = counts.assign(gene_id=np.arange(2000) // 2).rename_axis("transcript_id")
    sheet["pair"] = np.tile(np.arange(size), 2)
    result = compare(counts=counts, samples=sheet, design="~ pair + condition" if paired else "~ condition")
    assert not any(called(result.tables[name]) for name in ("transcripts", "genes", "usage"))
    assert len(result.warnings) == 1 and "depth differs with condition" in result.warnings[0]


def test_a_gene_that_falls_silent_does_not_change_its_usage():
    rng = np.random.default_rng(1)
    _, sheet, _ = count_study(rng, sizes=(12, 12))
    falls = np.outer(np.arange(600) < 100, sheet.condition == "treated")
    mean = np.repeat(np.where(falls, 2, 100), 2, axis=0) * np.tile([0.95, 0.05], 600)[:, None]
    counts = pd.DataFrame(rng.poisson(mean), columns=sheet["sample"]).rename("t{}".format)
    result = compare(counts=counts.assign(gene_id=np.arange(1200) // 2).rename_axis("transcript_id"), samples=sheet)
    assert called(result.genes) >= set(map(str, range(100))) and not called(result.usage)


def test_a_failed_library_is_named_and_does_no_harm():
    rng = np.random.default_rng(2)
    counts, sheet, effect = count_study(rng)
    result = compare(counts=counts.assign(s5=rng.binomial(counts.s5, 1e-3)), samples=sheet)
    without = compare(counts=counts, samples=sheet, exclude="s5")
    assert len(result.warnings) == 1 and "s5 has failed" in result.warnings[0]
    found = called(result.genes)
    assert len(found) > 0.9 * len(called(without.genes)) and (effect[list(found)] == 0).mean() < 0.1


def test_swapped_labels_are_named():
    result = compare(counts=FAULTS / "swapped_pair/counts.tsv", samples=FAULTS / "swapped_pair/samples.tsv")
    assert [warning.split(",")[0] for warning in result.warnings] == [
        "Sample control_2 is labelled control",
        "Sample treated_2 is labelled treated",
    ]


@pytest.mark.parametrize("changed", [0, 0.1])
def test_one_wrong_label_is_named_only_where_groups_differ(changed):
    counts, sheet, _ = count_study(np.random.default_rng(3), sizes=(5, 5), changed=changed)
    assert not compare(counts=counts, samples=sheet, model="treat").warnings
    sheet.loc[0, "condition"] = "treated"
    warnings = compare(counts=counts, samples=sheet, model="treat").warnings
    assert [warning[:30] for warning in warnings] == ["Sample s0 is labelled treated,"] * bool(changed)


@pytest.mark.parametrize(("genes", "strange"), [(12, 12), (300, 6)])
def test_a_handful_of_genes_makes_no_outlier(genes, strange):
    rng = np.random.default_rng(4)
    counts, sheet, _ = count_study(rng, genes, sizes=(20, 20), changed=0)
    counts.iloc[:strange, 0] *= np.resize([1, 300], strange)
    assert not compare(counts=counts, samples=sheet, model="treat").sample_checks.outlier.any()


def test_a_handful_of_genes_swaps_no_labels_but_may_hide_a_failure():
    rng = np.random.default_rng(5)
    counts, sheet, _ = count_study(rng, 3000, changed=0)
    counts.iloc[:8, [0, 4, 5]] *= 400
    assert not compare(counts=counts, samples=sheet, model="treat").warnings
    counts["s3"] = np.r_[counts.s3.sum(), rng.binomial(counts.s3[1:], 0.002)]
    assert "s3 has failed" in compare(counts=counts, samples=sheet, model="treat").warnings[0]


def test_quality_that_follows_the_groups_is_said(example):
    assert not review(example).warnings and not compare(example, model="treat").warnings
    tainted = example.copy(deep=True)
    libraries = tainted["libraries"].dataset
    dna = libraries.fragments * [0.01, 0, 0.005, 0.3, 0.4, 0.35]
    tainted["libraries"] = libraries.assign(intergenic=libraries.intergenic + dna, fragments=libraries.fragments + dna)
    for warnings in (review(tainted).warnings, compare(tainted, model="treat").warnings):
        assert len(warnings) == 1 and "intergenic share" in warnings[0]


@pytest.mark.parametrize(
    ("name", "counts", "design"),
    [
        ("rsem_zero_length", "rsem", "~ condition"),
        ("star_per_sample", "star", "~ condition"),
        ("design_numeric_animal", "counts.tsv", "~ mouse + condition"),
    ],
)
def test_true_changes_are_called(name, counts, design):
    truth = table(FAULTS / name / "truth.tsv")
    found = truth.loc[
        list(called(compare(counts=FAULTS / name / counts, samples=FAULTS / name / "samples.tsv", design=design).genes))
    ]
    assert (found.log2 != 0).sum() >= 0.7 * (truth.log2 != 0).sum() and (found.log2 == 0).mean() <= 0.12
    assert (found.kind == "short").sum() <= 1


def test_logarithms_and_our_own_tpm_are_not_counts(example_folder):
    with pytest.raises(InputError, match="logarithms"):
        compare(counts=FAULTS / "log_counts/counts.tsv", samples=FAULTS / "log_counts/samples.tsv")
    for name in ("tpm.tsv", "gene_tpm.tsv"):
        with pytest.raises(InputError, match="TPM or CPM"):
            compare(counts=table(example_folder / name), samples=example_sheet())


@pytest.mark.parametrize("model", ["default", "treat"])
def test_transcripts_of_no_gene_are_counted_aloud_and_are_no_genes(model, example_folder, truth, tmp_path):
    lacking = truth.index[truth.gene_id == "G05"]
    truth.gene_id.drop(lacking).to_csv(tmp_path / "map.csv")
    options = {"samples": example_sheet(), "tx2gene": tmp_path / "map.csv", "model": model, "out": tmp_path / "out"}
    result = compare(counts=example_folder / "salmon", **options)
    assert set(result.genes.index) == set(truth.gene_id) - {"G05"} == set(result.usage.gene_id)
    assert set(lacking) <= called(result.transcripts)
    assert f"{len(lacking)} of the {len(truth)} transcripts" in result.warnings[0]
