"""Closed forms against the hierarchies that they stand for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import integrate, special, stats

from models.arrays import Groups, Observations
from models.distributions.blocks import GammaBlocks, NormalBlocks
from models.distributions.censoring import Censored, log_tail
from models.distributions.fragments import FragmentCounts, WindowCounts
from models.distributions.power import PowerPrior
from models.distributions.regression import BayesianRegression, Estimate, Residuals
from tests.helpers import reference

pytestmark = pytest.mark.usefixtures("double")


@pytest.mark.parametrize("strange", [None, 0.0, 0.2])
def test_the_gamma_bias_is_integrated_out(strange):
    counts, shape = np.array([[3.0, 0], [9, 4]]), 2.5
    shapes, weights = np.array([shape, 1 / (1 / shape + 1)]), np.array([1 - (strange or 0), strange or 0])

    def both(rate):
        explicit = integrate.quad(
            lambda bias: (
                weights
                @ stats.gamma.pdf(bias, shapes, scale=1 / shapes)
                * stats.poisson.pmf(counts, bias * rate).prod()
            ),
            0,
            30,
            epsabs=0,
        )[0]
        mean, total = jnp.full((1, 1), rate.sum()), jnp.full((1, 1), counts.sum())
        closed = FragmentCounts(jnp.array(rate), WindowCounts(mean, jnp.array([shape]), strange), total, None).log_prob(
            counts
        )
        return float(closed) - np.log(explicit)

    assert both(np.array([[2.0, 1], [7, 3]])) == pytest.approx(both(np.array([[0.5, 4], [20, 1]])), abs=1e-7)


@pytest.mark.parametrize("shape", [0.5, 30.0, 1e6])
def test_window_counts_are_negative_binomial_with_right_gradients(shape):
    def expected(count, mean, shape):
        return (
            special.gammaln(count + shape)
            - special.gammaln(shape)
            - special.gammaln(count + 1)
            - shape * np.log1p(mean / shape)
            + count * np.log(mean / (mean + shape))
        )

    at = np.array([12.0, 20.0, shape])
    value, gradient = jax.value_and_grad(lambda x: WindowCounts(x[1], x[2]).log_prob(x[0]))(jnp.array(at))
    assert value == pytest.approx(expected(*at), abs=1e-7)
    np.testing.assert_allclose(
        gradient * at,
        [(expected(*(at + step)) - expected(*(at - step))) / 2e-3 for step in np.diag(1e-3 * at)],
        atol=1e-4,
    )


VALUES = np.array([7.2, 7.9, 8.4, 8.8, 9.1, 1])  # the last is padding
REAL = np.array([1.0, 1, 1, 1, 1, 0])
GROUPS = Groups(VALUES, np.eye(2)[[0, 0, 1, 1, 1, 0]] * REAL[:, None], None)
SIDES = np.array([-0.5, -0.5, 0.5, 0.5, 0.5, 0])
MARGINALS = {
    "normal blocks": lambda: NormalBlocks(GROUPS, 1, dist.Normal(8, 1.4), 0.2),
    "one normal block": lambda: NormalBlocks(GROUPS, 0, dist.Normal(8, 0.6), 0.2),
    "gamma blocks": lambda: GammaBlocks(GROUPS, 1, dist.InverseGamma(20.0, 160.0), 400.0),
    "regression": lambda: BayesianRegression(
        Observations(VALUES, None, np.c_[REAL, SIDES + 0.4], REAL), jnp.array([5.0, 3]), np.arange(1, 7) / 10
    ),
}


@pytest.mark.parametrize("name", MARGINALS)
def test_a_closed_form_is_the_integral_of_its_hierarchy(name):
    law, grid = MARGINALS[name](), np.linspace(-4, 14, 361)
    size = len(np.zeros(law.prior.batch_shape).ravel())
    axes = [grid[grid > 0] if name == "gamma blocks" else grid] * size
    latents = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, *law.prior.batch_shape)
    joint = jax.vmap(lambda at: law.prior.log_prob(at).sum() + law.given(at).log_prob(VALUES).sum())(latents)
    assert law.log_prob(VALUES) == pytest.approx(special.logsumexp(joint) + size * np.log(0.05), abs=1e-6)
    weights, posterior = special.softmax(joint), law.posterior(VALUES)
    np.testing.assert_allclose(posterior.mean, weights @ latents, rtol=1e-6)
    np.testing.assert_allclose(posterior.variance, weights @ (latents - weights @ latents) ** 2, rtol=1e-4)


def test_an_estimate_is_its_effect_plus_noise():
    law, effects = Estimate(dist.Normal(0.3, 0.8), 0.3), np.linspace(-6, 6, 241)
    joint = law.prior.log_prob(effects) + law.given(effects).log_prob(1.1)
    assert law.log_prob(1.1) == pytest.approx(special.logsumexp(joint) + np.log(0.05))
    weights, posterior = special.softmax(joint), law.posterior(1.1)
    assert posterior.mean == pytest.approx(weights @ effects)
    assert posterior.variance == pytest.approx(weights @ (effects - weights @ effects) ** 2)


def test_residuals_have_the_likelihood_and_the_draws_of_a_chi2():
    ours, exact = Residuals(np.array([0.3, 2]), 2.5).log_prob(1.2), stats.chi2.logpdf(1.44, 2.5, scale=[0.3, 2])
    assert np.diff(ours) == pytest.approx(np.diff(exact))
    draws = Residuals(0.3, 2.5).sample(jax.random.key(0), (5000,))
    assert stats.kstest(draws**2, stats.chi2(2.5, scale=0.3).cdf).pvalue > 0.01


def test_draws_of_the_power_prior_have_its_density():
    """By parts, E[x d log p / dx] = -1 in each coordinate."""
    law = PowerPrior(jnp.array([0.5, 2.0]), 0.5, jnp.array([1.0, 1, 0]))
    draws = law.sample(jax.random.key(0), (20_000,))
    np.testing.assert_allclose((draws * jax.vmap(jax.grad(law.log_prob))(draws)).mean(axis=0), -1, atol=0.03)


@pytest.mark.parametrize("shape", [None, 3.0])
def test_censored_draws_have_the_probabilities_that_it_states(shape):
    law = Censored(jnp.log(6.0), 3, 9, shape)
    draws = np.asarray(law.sample(jax.random.key(0), (40_000,)))
    seen = np.bincount(draws.clip(2, 10))[2:] / len(draws)
    np.testing.assert_allclose(seen, np.exp(jax.vmap(law.log_prob)(jnp.arange(2.0, 11))), atol=0.007)


def test_a_tails_derivative_in_the_shape_agrees_with_scipy():
    def expected(shape):
        return stats.nbinom(shape, shape / (shape + 40)).logsf(70)

    found = jax.grad(lambda shape: log_tail(jnp.log(40.0), 70.0, True, shape))(5.0)
    assert found == pytest.approx((expected(5.0001) - expected(4.9999)) / 2e-4, rel=1e-5)


@pytest.mark.parametrize("shape", [None, 0.7, 8.0, 3000.0])
def test_tails_agree_with_scipy(shape):
    rate, bound = (grid.ravel() for grid in np.meshgrid([0.01, 1, 5, 70, 900.0], [0, 1, 6, 60, 1000.0]))
    law = stats.poisson(rate) if shape is None else stats.nbinom(shape, shape / (shape + rate))
    for above, expected in [(True, law.logsf(bound)), (False, law.logcdf(bound))]:
        found = log_tail(jnp.log(rate), bound, above, shape)
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found[expected > -600], expected[expected > -600], atol=1e-4, rtol=1e-6)


def test_tails_and_their_derivatives_agree_with_mpmath():
    rows = reference("poisson_tails", index_col=None)
    for above, name in [(True, "sf"), (False, "cdf")]:

        def tail(log_rate, above=above):
            return log_tail(log_rate, rows.k.to_numpy(float), above, None)

        slope = jax.grad(lambda log_rate: tail(log_rate).sum())
        at = jnp.log(rows.rate.to_numpy())
        np.testing.assert_allclose(tail(at), rows[f"log_{name}"], rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(slope(at), rows[f"dlog_{name}"], rtol=1e-6, atol=1e-9)
        moderate = rows[f"dlog_{name}"].abs() < 1000
        np.testing.assert_allclose(
            jax.grad(lambda log_rate, slope=slope: slope(log_rate).sum())(at)[moderate.to_numpy()],
            rows[f"d2log_{name}"][moderate],
            rtol=1e-3,
            atol=1e-3,
        )
