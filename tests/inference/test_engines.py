"""Against exact posteriors."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from inference.abundance import programs, steering
from inference.abundance.allocation import SITE
from inference.abundance.estimates import rough_start
from inference.engines import hmc, nuts
from inference.engines.batching import as_key, batched, seeds, stack
from inference.engines.curvature import hessian, model_curvature
from inference.engines.devices import borrowed_device
from inference.engines.integrate import about_modes, integrate
from inference.engines.model import energy, sites_at
from inference.engines.optimise import optimise
from inference.engines.padding import padded_libraries
from inference.engines.sampling import NutsOptions
from inference.engines.simulate import simulate
from inference.engines.traces import traced_afresh
from models.abundance import model
from models.arrays import Locus
from models.priors import AbundancePriors


def rates(counts):
    numpyro.sample("counts", dist.Poisson(numpyro.sample("rate", dist.Gamma(0.5, 1).expand([3]))), obs=counts)


@pytest.mark.parametrize("engine", [hmc.sample, partial(nuts.sample, options=NutsOptions())], ids=["hmc", "nuts"])
def test_a_gamma_posterior(engine):
    def run(counts, seed):
        objective = energy(partial(rates, counts))
        mode = optimise(objective, {"rate": jnp.zeros(3)})
        return mode, engine(objective, mode.parameters, as_key(seed), model_curvature(objective), 300)[0]

    counts = np.tile([1.0, 5, 400], (16, 1))
    mode, draws = jax.device_get(batched(run, double=True)(counts, seeds(0, 0, np.arange(16))))
    assert mode.converged.all()
    np.testing.assert_allclose(np.exp(mode.parameters["rate"]), (counts + 0.5) / 2, rtol=1e-5)
    levels = stats.gamma.cdf(np.exp(draws["rate"]).reshape(-1, 3), counts[0] + 0.5, scale=0.5)
    np.testing.assert_allclose(np.quantile(levels, [0.05, 0.5, 0.95], axis=0).T, [[0.05, 0.5, 0.95]] * 3, atol=0.03)


@pytest.mark.parametrize(("size", "tolerance"), [(1, 1e-5), (3, 0.02)])
def test_integration_gives_a_mixtures_marginal_likelihood(size, tolerance, double):
    counts = np.array([0.0, 5, 400])[:size]

    def mixture():
        shape = jnp.array([2.0, 9.0])[numpyro.sample("kind", dist.Bernoulli(0.3))]
        numpyro.sample(
            "counts", dist.Poisson(numpyro.sample("rate", dist.Gamma(shape, 0.1).expand([size]))), obs=counts
        )

    expected = stats.nbinom([[2], [9]], 0.1 / 1.1).logpmf(counts).sum(axis=1) + np.log([0.7, 0.3])
    found = jax.jit(lambda: integrate(mixture, about_modes(mixture)).by_state)()
    np.testing.assert_allclose(found, expected, atol=tolerance)


def generative_locus(libraries=2, spread=0.3):
    weights = np.array([[3, 2, 0, 1], [2, 0, 1, 1], [0, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 9.0]])
    weights, window = weights * np.resize([1, 1.5], libraries)[:, None, None], np.array([0, 0, 1, 1, 2])
    locus = Locus(
        class_counts=np.zeros((libraries, 5)),
        weights=weights,
        window_counts=np.zeros((1, 3)),
        exposure=np.eye(3)[window].T @ weights,
        window_bases=np.full(3, 100.0),
        spliced=np.array([[1.0, 1, 1, 0]]),
        unspliced=np.array([[0.0, 0, 0, 1]]),
        sequenced=np.ones(libraries),
        window=window,
    )
    return locus, AbundancePriors(0.7, spread, -3.0, 0.02, 0.05, 0.01)


def observing(locus, counts):
    by_window = counts.sum(axis=0) @ jnp.eye(3)[locus.window]
    return locus._replace(class_counts=counts * 1.0, window_counts=by_window[None])


def fast_and_exact(loci, priors, draws):
    """The fit, and then log abundances (locus, draw, library, isoform) by each sampler."""
    numbers = seeds(1, 0, np.arange(len(loci.weights)))
    fitted = programs.fit(rough_start(loci), loci, priors, model=model)
    shared = {"model": model, "draws": draws}
    fast = programs.draw(fitted, loci, priors, numbers, unpooled=False, wanted=draws, **shared)[0]
    exact = programs.sample(fitted, loci, priors, numbers, thinning=1, options=NutsOptions(), **shared)[0]
    fitted, fast, exact = jax.device_get((fitted, fast, exact["true_log_abundance"]))
    return fitted, np.moveaxis(fast, -1, 1) + fitted.estimate[:, None], exact.reshape(len(exact), -1, *exact.shape[3:])


@borrowed_device()
def test_simulation_based_calibration():
    """A truth that is drawn from the prior falls evenly among its posterior's draws."""

    def draw(locus, priors, seed):
        sites = simulate(partial(model, locus, priors), as_key(seed), "counts", {})
        return sites["true_log_abundance"], observing(locus, sites["counts"])

    loci, priors = stack([generative_locus()] * 200)
    truth, loci = jax.device_get(batched(draw, double=True)(loci, priors, seeds(0, 0, np.arange(200))))
    fitted, *samples = fast_and_exact(loci, priors, 100)
    assert fitted.converged.all()
    for draws in samples:
        ranks = (draws < truth[:, None]).mean(axis=1).reshape(200, -1)
        assert min(stats.kstest(column, "uniform").pvalue for column in ranks.T) > 0.001


def many_libraries(spread, libraries=60):
    """With counts from shares of 0.90, 0.09 and 0.01, and no isoform bias to hide the sampler's error."""
    locus, _ = generative_locus(libraries, spread)
    counts = np.random.default_rng(0).poisson(locus.weights @ [18, 1.8, 0.2, 0.1])
    return jax.device_get(observing(locus, counts)), AbundancePriors(0.7, spread, -5.0, 0.02, 0.05, 0.0, strange=0.0)


@pytest.mark.parametrize("spread", [0.6, 0.03])
@borrowed_device()
def test_sixty_pooled_libraries_converge_and_their_fast_draws_agree_with_nuts(spread):
    fitted, (fast,), (exact,) = fast_and_exact(*stack([many_libraries(spread)]), 400)
    assert fitted.converged.all() and fitted.steps.max() < 30
    for scale in (np.exp, np.asarray):
        found, expected = (scale(special.log_softmax(draws[..., :3], axis=-1)) for draws in (fast, exact))
        assert np.abs((found.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0)).mean() < 0.25
        assert 0.85 < (found.std(axis=0) / expected.std(axis=0)).mean() < 1.15


@pytest.mark.parametrize("spread", [np.inf, 0.1])
def test_the_curvature_that_steers_is_close_to_the_models(spread, double):
    locus, priors = many_libraries(spread, libraries=4)
    bound = partial(model, locus, priors)
    mode = optimise(energy(bound), {SITE: rough_start(stack([locus]))[0], "isoform_bias": jnp.zeros(4)}).parameters
    sites = sites_at(bound, mode)
    blocks = steering.stock_blocks(mode[SITE], sites[SITE]["fn"], sites["counts"]["fn"])
    ratios = np.linalg.eigvals(jax.vmap(blocks.solve)(hessian(energy(bound), mode, [SITE]))).real
    assert np.median(np.abs(np.log(ratios))) < 0.1 and ratios.max() / ratios.min() < 4  # so paths differ under twofold


def test_steering_changes_no_reported_variance(monkeypatch):
    def common_covariance():
        loci, priors = stack([many_libraries(0.3, libraries=4)])
        with traced_afresh():
            return np.asarray(programs.fit(rough_start(loci), loci, priors, model=model).common_covariance)

    monkeypatch.setattr(programs, "TOLERANCE", 1e-5)  # so that both stop at the same place
    usual = common_covariance()
    monkeypatch.setattr(steering, "RIDGE", 10 * steering.RIDGE)
    np.testing.assert_allclose(common_covariance(), usual, rtol=1e-3, atol=1e-6)


def test_studies_of_like_size_share_their_shapes():
    lengths = np.array([padded_libraries(count) for count in range(1, 501)])
    assert (lengths >= np.arange(1, 501)).all() and len(set(lengths)) <= 21 and len(set(lengths[4:8])) == 1


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU is shared, not borrowed")
def test_borrowed_cores_are_apart_and_run_lapack_at_once():
    """It stands guard over the one private call into JAX. On a shared client, these would deadlock or take turns."""
    matrices, barrier = np.eye(40) * np.arange(1.0, 201)[:, None, None], Barrier(2)

    def work(_):
        with borrowed_device() as device, borrowed_device() as again:
            barrier.wait(60)
            roots = [batched(jnp.linalg.cholesky, double=True)(matrices) for _ in range(20)]
            assert device is again and roots[0].devices() == {device}
            return device, np.asarray(roots[-1])

    with ThreadPoolExecutor(2) as pool:
        (first, roots), (second, _) = pool.map(work, range(2), timeout=120)
    assert first.client is not second.client
    np.testing.assert_allclose(roots, np.sqrt(matrices))
