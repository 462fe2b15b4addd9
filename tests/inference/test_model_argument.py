"""A command's answer comes from the model that it is given, and a later stock run is untouched."""

import json
import subprocess
import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import isopyro
import models
from data.errors import InputError
from data.example import EXAMPLE
from models.distributions.regression import Residuals
from models.priors import LNNMVPriors
from tests.helpers import count_study

COUNTS, SHEET, EFFECT = count_study(np.random.default_rng(0), genes=200, sizes=(4, 4))


def with_priors(stock, **changes):
    """A variant whose prior is changed inside the model, where no command can see it."""

    def variant(data, priors):
        stock(data, replace(priors, **{name: change(getattr(priors, name)) for name, change in changes.items()}))

    variant.__annotations__ = stock.__annotations__
    return variant


def width(fit):
    return (fit.pooled.upper - fit.pooled.lower).to_numpy()[:, :70]  # the genes with several isoforms


def test_a_tempered_model_gives_much_wider_intervals(example):
    tempered = isopyro.fit(example=True, model=numpyro.handlers.scale(models.abundance.model, scale=0.1))
    assert (
        np.median(width(tempered) / width(example)) > 3 and tempered.genes.converged.all()
    )  # a normal's would be sqrt(10)
    assert tempered.attrs["model"] == "scale(models.abundance:model, scale=0.1)"
    np.testing.assert_array_equal(isopyro.fit(example=True).pooled.upper, example.pooled.upper)


def test_an_abundance_prior_changes_the_fit(example):
    even = isopyro.fit(example=True, priors={"concentration": 1e4})
    isoforms = np.bincount(gene := even.transcripts.gene_index.values)[gene]
    np.testing.assert_allclose(even.pooled.share.mean("library"), 1 / isoforms, atol=0.06)
    assert abs(example.pooled.share.mean("library") - 1 / isoforms).max() > 0.25
    assert json.loads(even.attrs["priors"])["concentration"] == 1e4
    np.testing.assert_array_equal(isopyro.fit(example=True).pooled.share, example.pooled.share)


def test_a_further_site_is_fitted_and_its_chains_are_kept():
    def with_a_free_bias_variance(locus, priors):
        variance = numpyro.sample("bias_variance", dist.LogNormal(np.log(0.03), 1))
        models.abundance.model(locus, replace(priors, bias_variance=variance))

    result = isopyro.fit(example=True, model=with_a_free_bias_variance, genes="EX2", draws=40)
    assert result.genes.converged.all() and "with_a_free_bias_variance" in result.attrs["model_source"]
    assert result.posterior.bias_variance.median() < 0.03  # the example has no bias by exon


def test_a_sparsity_prior_changes_the_discovery():
    def new_fragments(**options):
        isoforms = isopyro.discover(example=True, **options).isoforms
        return isoforms.fragments[isoforms.status == "new"]

    stock = new_fragments()
    assert len(stock) == 3 and new_fragments(model=with_priors(models.sparsity.model, new_cost=lambda _: 1e4)).empty
    assert (new_fragments(priors={"new_cost": 30})[stock.index] < 0.95 * stock).all()
    pd.testing.assert_series_equal(new_fragments(), stock)


def test_a_censored_prior_changes_the_effects(example):
    def effects(model="censored", **options):
        return isopyro.compare(example, model=model, **options).genes.log2_effect.dropna().sort_index()

    stock = effects()
    for options in (
        {"priors": {"effect_sd": 1e-3}},
        {"model": with_priors(models.censored.model, effect_sd=lambda _: 1e-3)},
    ):
        assert effects(**options).abs().max() < 0.01 * stock.abs().max()
    pd.testing.assert_series_equal(effects(), stock)


def probabilities(model, **options):
    return isopyro.compare(counts=COUNTS, samples=SHEET, model=model, **options).genes.probability[COUNTS.index]


@pytest.mark.parametrize(
    ("name", "function", "rare"),
    [
        ("default", "model", {"changed": 1e-12}),
        ("lnnmv", "lnnmv", {"pattern_weights": [1, 1e-30]}),
        ("gaga", "gaga", {"pattern_weights": [1, 1e-12]}),
        ("mmdiff", "mmdiff", {"changed": 1e-12}),
    ],
)
def test_a_prior_on_change_changes_the_calls(name, function, rare):
    stock = probabilities(name)
    changes = {field: lambda _, value=value: jnp.array(value) for field, value in rare.items()}
    variant = probabilities(with_priors(getattr(models.expression, function), **changes))
    assert variant.sum() < 0.5 * stock.sum() and stock.sum() > 5
    assert probabilities(name, priors=rare).sum() < 0.5 * stock.sum()
    pd.testing.assert_series_equal(probabilities(name), stock)


def test_the_explicit_hierarchy_gives_the_calls_of_its_closed_form():
    def explicit(row, priors):
        variance = numpyro.sample(
            "variance", models.expression.scaled_inverse_chi2(priors.degrees, priors.variance_at(row.level))
        )
        weights = jnp.append(1 - priors.changed, priors.changed * priors.size_weights)
        kind = numpyro.sample("kind", dist.Categorical(weights))
        size, sd = jnp.append(0, priors.sizes)[kind], jnp.append(0, priors.size_sds)[kind]
        effect = numpyro.deterministic("effect", size + sd * numpyro.sample("deviation", dist.Normal()))
        sd = jnp.sqrt((variance + priors.hidden_variance(variance) + row.error) / row.information)
        numpyro.sample("estimate", dist.Normal(effect, sd), obs=row.estimate)
        numpyro.sample("residuals", Residuals(variance + row.residual_error, row.degrees), obs=row.residuals)

    np.testing.assert_allclose(probabilities(explicit), probabilities("default"), atol=0.05)


def test_a_plan_draws_from_its_models_and_refits_by_them(example):
    def forecast(**options):
        return isopyro.plan(example, replicates=3, fresh=True, effect=1.5, changed=0.3, draws=4, **options).designs

    stock = forecast()
    noisy = with_priors(models.expression.model, variance=lambda _: jnp.full(4, 2.0), degrees=lambda _: 50.0)
    biased = with_priors(models.abundance.model, bias_variance=lambda _: 2.0)
    changed = forecast(model=[noisy, biased])
    assert changed.power[0] < 0.3 * stock.power[0] and changed.mae[0] > 2 * stock.mae[0]
    pd.testing.assert_frame_equal(forecast(), stock)


def test_simulated_reads_have_the_models_gamma_bias(tmp_path):
    def fitted_shape(variance):
        options = {"fragments": 20_000, "replicates": 1, "priors": {"bias_variance": variance}, "report": False}
        isopyro.simulate(annotation=EXAMPLE / "annotation.gtf", out=tmp_path, **options)
        return isopyro.fit(tmp_path / "samples.tsv", tmp_path / "annotation.gtf", draws=0).genes.bias_shape.median()

    assert fitted_shape(1e-6) > 3 * fitted_shape(0.5)


def test_a_shell_names_a_model_by_its_module(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dataclasses, models\n"
        "def sceptic(row, priors):\n"
        "    models.expression.model(row, dataclasses.replace(priors, changed=1e-12))\n"
    )
    COUNTS.to_csv(tmp_path / "counts.csv"), SHEET.to_csv(tmp_path / "samples.csv", index=False)
    options = "--counts counts.csv --samples samples.csv --model mine:sceptic --priors confounding=0.3 --no-report"
    subprocess.run([sys.executable, "-P", "-m", "inference.compare", *options.split()], cwd=tmp_path, check=True)
    result = isopyro.load(tmp_path / "isopyro_compare")
    assert result.genes.probability.sum() < 0.5 * probabilities("default").sum()
    assert result.facts["model"] == "mine:sceptic" and json.loads(result.facts["priors"])["confounding"] == 0.3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "edger"}, "must be default, lnnmv"),
        ({"model": "nowhere:model"}, "cannot be imported"),
        ({"model": lambda row: None}, "two arguments"),
        ({"model": "models.abundance:model"}, "variant of abundance"),
        ({"model": lambda row, priors: None}, "site called effect"),
        ({"priors": {"concentration": 1}}, "has concentration, but"),
        ({"priors": {"changed": 2}}, "between 0 and 1"),
        ({"priors": {"size_weights": [1, 2]}}, "must be 26 numbers"),
        ({"model": "lnnmv", "priors": LNNMVPriors(pattern_weights=[1, 1, 1])}, "must be 2 numbers"),
    ],
)
def test_a_wrong_model_or_prior_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        isopyro.compare(counts=COUNTS, samples=SHEET, **options)
