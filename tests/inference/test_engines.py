"""Against exact posteriors."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import softmax

from inference.abundance import programs
from inference.engines import hmc, nuts
from inference.engines.batching import as_key, batched, seeds
from inference.engines.density import exact_curvature
from inference.engines.mode import find_mode
from models.abundance import SITE, Locus, model


def rates(counts):
    numpyro.sample("counts", dist.Poisson(numpyro.sample("rate", dist.Gamma(0.5, 1).expand([3]))), obs=counts)


@pytest.mark.parametrize("engine", [hmc.draw, nuts.sample])
def test_a_gamma_posterior(engine):
    def run(counts, seed):
        mode = find_mode(rates, {"rate": jnp.zeros(3)}, counts)
        return mode, engine(rates, mode.parameters, counts, as_key(seed), exact_curvature(rates), 300)[0]

    counts = np.tile([1.0, 5, 400], (16, 1))
    mode, draws = batched(run, double=True)(counts, seeds(0, 0, np.arange(16)))
    assert mode.converged.all()
    np.testing.assert_allclose(np.exp(mode.parameters["rate"]), (counts + 0.5) / 2, rtol=1e-5)
    levels = stats.gamma.cdf(np.exp(draws["rate"]).reshape(-1, 3), counts[0] + 0.5, scale=0.5)
    np.testing.assert_allclose(np.quantile(levels, [0.05, 0.5, 0.95], axis=0).T, [[0.05, 0.5, 0.95]] * 3, atol=0.03)


def generative_locus():
    weights = (
        np.array([[3, 2, 0, 1], [2, 0, 1, 1], [0, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 9.0]])
        * np.array([1, 1.5])[:, None, None]
    )
    window = np.array([0, 0, 1, 1, 2])
    genes = np.array([[1.0, 1, 1, 0]]), np.array([[0.0, 0, 0, 1]])
    fields = np.zeros((2, 5)), weights, np.zeros((1, 3)), np.eye(3)[window].T @ weights, np.full(3, 20.0)
    return Locus(*fields, *genes, np.full((2, 1), 10.0), np.float64(0.7), np.full(2, -3.0), np.float64(0.02), window)


def test_simulation_based_calibration():
    """A truth that is drawn from the prior falls evenly among its posterior's draws."""

    def simulate(locus, seed):
        sites = numpyro.handlers.trace(numpyro.handlers.seed(model, as_key(seed))).get_trace(locus, simulate=True)
        return sites[SITE]["value"], {name: sites[name]["value"] * 1.0 for name in ("class_counts", "window_counts")}

    loci = jax.tree.map(lambda field: np.stack([field] * 200), generative_locus())
    own = seeds(0, 0, np.arange(200))
    truth, counts = batched(simulate, double=True)(loci, own)
    loci = loci._replace(**counts, window=None)
    mode = programs.fit(programs.rough_start(loci), loci)[0]
    assert mode.converged.all()
    start = mode.parameters[SITE]
    exact = programs.sample(start, loci, ~own, draws=50)[0].reshape(200, -1, 2, 4)
    fast = np.moveaxis(programs.draw(start, loci, ~own, wanted=100, draws=100)[0], -1, 1) + start[:, None]
    for draws in (exact, fast):
        ranks = (draws < truth[:, None]).mean(axis=1).reshape(200, -1)
        assert min(stats.kstest(column, "uniform").pvalue for column in ranks.T) > 0.001


def many_libraries(precision):
    """One locus of `generative_locus`'s shape in 60 libraries, with counts from shares of 0.90, 0.09 and 0.01."""
    locus, libraries = generative_locus(), 60
    weights, exposure = (np.repeat(field[:1], libraries, axis=0) for field in (locus.weights, locus.exposure))
    counts = np.random.default_rng(0).poisson(weights @ [18, 1.8, 0.2, 0.1]).astype(float)
    locus = locus._replace(
        class_counts=counts,
        weights=weights,
        window_counts=np.bincount(locus.window, counts.sum(axis=0))[None],
        exposure=exposure,
        precision=np.full((libraries, 1), precision),
        unspliced_level=np.full(libraries, -5.0),
        window=None,
    )
    return jax.tree.map(lambda field: np.asarray(field)[None], locus)


@pytest.mark.parametrize("precision", [3.0, 1000.0])
def test_many_pooled_libraries_converge_and_their_fast_draws_agree_with_nuts(precision):
    locus = many_libraries(precision)
    seed = seeds(0, 0, np.arange(1))
    mode = programs.fit(programs.rough_start(locus), locus)[0]
    assert mode.converged.all() and mode.steps.max() < 30
    start = mode.parameters[SITE]
    exact = programs.sample(start, locus, seed, draws=100)[0].reshape(-1, 60, 4)
    fast = np.moveaxis(programs.draw(start, locus, seed, wanted=400, draws=400)[0][0], -1, 0) + start
    exact, fast = (softmax(draws[..., :3], axis=-1) for draws in (exact, fast))
    assert np.abs((fast.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)).mean() < 0.25
    assert 0.85 < (fast.std(axis=0) / exact.std(axis=0)).mean() < 1.15
