import arviz as az
import numpy as np
import pandas as pd
import pytest

from data.errors import InputError
from inference.compare import compare, load
from tests.helpers import count_study, example_sheet, make_design


def score(result, effect, threshold=0.0):
    called = result.genes.index[result.genes.qvalue < 0.05]
    true = (effect[called].abs() > threshold).sum()
    return true / (effect.abs() > threshold).sum(), 1 - true / max(len(called), 1)


def test_the_example_gives_its_changes_and_switches(example, truth, tmp_path):
    result = compare(example, out=tmp_path)
    changed = truth.mean_control != truth.mean_treated
    called = result.transcripts.qvalue.reindex(truth.index) < 0.05
    assert called[changed].all() and called[~changed].sum() <= 2
    assert set(result.genes.index[result.genes.probability > 0.5]) == {f"G{gene:02}" for gene in range(5, 11)}
    assert set(result.usage.gene_id[result.usage.probability > 0.5]) == {"G01", "G02", "G03", "G04"}
    assert result.usage.reason["TX40.1"] == "the gene has one isoform"
    pd.testing.assert_frame_equal(
        load(tmp_path).select("EX5").genes,
        result.select("EX5").genes,
        rtol=1e-4,
        check_dtype=False,
        check_index_type=False,
    )


def test_salmon_folders_and_tables_give_the_same_calls(example_folder, example, truth, tmp_path):
    truth.gene_id.to_csv(tmp_path / "tx2gene.csv")
    expected = compare(example).genes.query("probability > 0.5").index
    for counts in (example_folder / "salmon", example_folder / "counts.tsv"):
        found = compare(counts=counts, samples=example_sheet(), tx2gene=tmp_path / "tx2gene.csv")
        assert set(found.genes.query("probability > 0.5").index) == set(expected)


def test_the_false_share_holds_and_intervals_cover():
    scores, covered = [], []
    for seed in range(5):
        counts, sheet, effect = count_study(np.random.default_rng(seed))
        result = compare(counts=counts, samples=sheet)
        scores.append(score(result, effect))
        rows = result.genes.loc[effect.index[effect != 0]]
        covered.append((effect[effect != 0] / np.log(2)).between(rows.lower, rows.upper).mean())
    power, false_share = np.mean(scores, axis=0)
    assert power > 0.8 and false_share < 0.07 and np.mean(covered) > 0.82
    assert list(result.tables) == ["genes", "sample_checks", "stabilised_genes"]


def test_one_sided_changes_do_not_move_the_normalisation():
    counts, sheet, effect = count_study(np.random.default_rng(1), changed=0.35, one_sided=True)
    assert score(compare(counts=counts, samples=sheet), effect)[1] < 0.08
    assert score(compare(counts=counts, samples=sheet, normalise="total"), effect)[1] > 0.3


def test_a_fold_threshold_spares_smaller_changes():
    counts, sheet, _ = count_study(np.random.default_rng(2), sizes=(8, 8), fold=1.6, sd=0.1)
    assert (compare(counts=counts, samples=sheet).genes.qvalue < 0.05).sum() > 130
    assert (compare(counts=counts, samples=sheet, fold=2).genes.qvalue < 0.05).sum() <= 2


def test_an_unbalanced_batch_and_pairs_enter_the_model():
    rng = np.random.default_rng(3)
    counts, sheet, effect = count_study(rng, sizes=(6, 6))
    sheet = sheet.assign(batch=list("111112122222"), patient=list("123456") * 2)
    for column, levels in [("batch", 2), ("patient", 6)]:
        shifted = rng.poisson(
            counts * np.exp(rng.normal(0, 0.6, (len(counts), levels)))[:, pd.factorize(sheet[column])[0]]
        )
        shifted = pd.DataFrame(shifted, counts.index, counts.columns)
        power, false_share = score(compare(counts=shifted, samples=sheet, design=f"~ {column} + condition"), effect)
        assert power > 0.85 and false_share < 0.09
        unaware = compare(counts=shifted, samples=sheet, priors={"factors": 0})  # which would find the batch
        assert power - false_share > np.subtract(*score(unaware, effect)) + 0.1


def test_a_slope_is_per_unit_of_its_covariate():
    rng = np.random.default_rng(4)
    counts, sheet, _ = count_study(rng, sizes=(6, 6), changed=0)
    age = rng.integers(20, 80, 12)
    counts.iloc[:100] = rng.poisson(counts[:100] * 2 ** (0.04 * (age - 50)))
    result = compare(counts=counts, samples=sheet.assign(age=age), design="~ condition + age")
    assert "per unit of age" in result.answer
    assert result.genes.log2_effect[counts.index[:100]].median() == pytest.approx(0.04, rel=0.1)


def test_a_bad_library_is_named_and_makes_no_calls():
    rng = np.random.default_rng(5)
    counts, sheet, _ = count_study(rng, changed=0)
    counts["s4"] = rng.poisson(counts.s4 * np.exp(rng.normal(0, 1, len(counts))))
    result = compare(counts=counts, samples=sheet)
    assert not (result.genes.qvalue < 0.05).any() and len(result.warnings) == 1 and "s4" in result.warnings[0]
    assert not compare(counts=counts, samples=sheet, exclude="s4").warnings


def test_a_group_of_zeros_has_a_finite_effect_and_the_contrast_sets_its_sign():
    counts, sheet, _ = count_study(np.random.default_rng(6))
    counts.iloc[0], counts.iloc[1] = [300, 280, 330, 0, 0, 0], 0
    forward, backward = (
        compare(counts=counts, samples=sheet, contrast=contrast).genes
        for contrast in (None, ["condition", "control", "treated"])
    )
    assert (
        -15 < forward.log2_effect["g0"] < -5
        and forward.qvalue["g0"] < 0.01
        and forward.reason["g1"] == "too few fragments"
    )
    assert backward.log2_effect["g0"] == pytest.approx(-forward.log2_effect["g0"], rel=0.01)


def test_a_contrast_among_three_groups_is_the_difference_of_their_means():
    sheet = pd.DataFrame({"condition": list("aabbbcc"), "batch": list("xyxyxyx")}, list("1234567"))
    values = sheet.condition.map({"a": 1, "b": 5, "c": 7}) + 10 * (sheet.batch == "x")
    design = make_design(sheet, "~ batch + condition", ["condition", "c", "b"])
    assert np.linalg.lstsq(design.matrix, values)[0][-1] == pytest.approx(2)
    with pytest.raises(InputError, match="condition is confounded with site:"):
        make_design(sheet.assign(site=list("ppqqqrr")), "~ batch + site + condition")


@pytest.mark.parametrize("model", ["default", "lnnmv", "gaga", "mmdiff"])
def test_each_model_finds_large_changes_and_nuts_samples_it(model):
    counts, sheet, effect = count_study(np.random.default_rng(7), genes=400, sizes=(5, 5), fold=8)
    result = compare(counts=counts, samples=sheet, model=model, method="nuts", genes=["g0", "g1"])
    power, false_share = score(result, effect)
    assert power > 0.8 and false_share < 0.2
    chains = result.posterior
    sampled = chains.posterior.effect.mean(["chain", "draw"]) / np.log(2)
    np.testing.assert_allclose(sampled, result.genes.log2_effect[["g0", "g1"]], atol=0.1)
    assert chains.diagnostics.r_hat.max() < 1.05 and chains.diagnostics.converged.all()
    assert (
        chains.log_likelihood["residuals" if model == "default" else "log_expression"].shape == (4, 500, 2, 10)
        and az.bfmi(chains.sample_stats.energy.values).min() > 0.5
    )
    assert chains.prior.effect.std() > 2 * chains.posterior.effect.std(["chain", "draw"]).max()


def test_chains_are_of_the_posterior_behind_the_q_values():
    counts, sheet, _ = count_study(np.random.default_rng(9), genes=600, fold=2)
    doubtful = compare(counts=counts, samples=sheet).genes.query("0.3 < probability < 0.7").probability[:2]
    chains = compare(counts=counts, samples=sheet, genes=list(doubtful.index)).posterior
    changed = (chains.posterior.effect != 0).mean(["chain", "draw"]).to_series()
    np.testing.assert_allclose(changed[doubtful.index], doubtful, atol=0.05)


def test_patterns_over_three_groups():
    counts, sheet, _ = count_study(np.random.default_rng(8), genes=400, sizes=(6, 3), fold=8)
    result = compare(
        counts=counts,
        samples=sheet.assign(condition=list("aaabbbccc")),
        model="lnnmv",
        contrast=["condition", "c", "a"],
    )
    patterns = result.genes.pattern[counts.index]
    assert (patterns[:40] == "a=b|c").mean() > 0.9 and (patterns[40:] == "a=b=c").mean() > 0.95
