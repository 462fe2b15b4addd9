"""Closed forms against the hierarchies that they stand for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import integrate, special, stats

from models import gaga, lnnmv, pgseq
from models.distributions.fragments import ClassCounts, WindowCounts
from models.distributions.tails import log_tail
from tests.helpers import table

pytestmark = pytest.mark.usefixtures("double")


def test_the_gamma_bias_is_integrated_out():
    counts, shape = np.array([[3.0, 0], [9, 4]]), 2.5

    def both(rate):
        explicit = integrate.quad(
            lambda bias: stats.gamma.pdf(bias, shape, scale=1 / shape) * stats.poisson.pmf(counts, bias * rate).prod(),
            0,
            30,
            epsabs=0,
        )[0]
        mean, total = jnp.full((1, 1), rate.sum()), jnp.full((1, 1), counts.sum())
        closed = WindowCounts(mean, jnp.array([shape])).log_prob(total).sum() + ClassCounts(
            jnp.array(rate), mean, total, None
        ).log_prob(counts)
        return float(closed) - np.log(explicit)

    assert both(np.array([[2.0, 1], [7, 3]])) == pytest.approx(both(np.array([[0.5, 4], [20, 1]])), abs=1e-7)


@pytest.mark.parametrize("shape", [0.5, 30.0, 1e6])
def test_window_counts_are_negative_binomial_with_right_gradients(shape):
    def reference(count, mean, shape):
        return (
            special.gammaln(count + shape)
            - special.gammaln(shape)
            - special.gammaln(count + 1)
            - shape * np.log1p(mean / shape)
            + count * np.log(mean / (mean + shape))
        )

    at = np.array([12.0, 20.0, shape])
    value, gradient = jax.value_and_grad(lambda x: WindowCounts(x[1], x[2]).log_prob(x[0]))(jnp.array(at))
    assert value == pytest.approx(reference(*at), abs=1e-7)
    np.testing.assert_allclose(
        gradient * at,
        [(reference(*(at + step)) - reference(*(at - step))) / 2e-3 for step in np.diag(1e-3 * at)],
        atol=1e-4,
    )


def test_pgseqs_expression_has_its_moments():
    law = pgseq.expression(jnp.array(40.0), jnp.array(5.0))
    assert (law.mean, law.variance) == pytest.approx((40, 40 + 40**2 / 5))
    logs = np.log(np.random.default_rng(0).gamma(5, 8, 200_000))
    np.testing.assert_allclose(pgseq.log_rate_moments(40.0, 5.0), [logs.mean(), logs.std()], atol=0.005)


VALUES, BLOCK = np.array([7.2, 7.9, 8.4, 8.8, 9.1]), np.array([0, 0, 1, 1, 1])


def integrated(model, prior, fixed):
    grid = np.linspace(5, 12, 301)
    means = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    joint = jax.vmap(lambda own: log_density(model, (VALUES, BLOCK, 2, prior), {}, fixed | {"means": own})[0])(means)
    return special.logsumexp(joint) + 2 * np.log(grid[1] - grid[0])


def test_lnnmv_and_gaga_integrate_their_means_out():
    size = np.bincount(BLOCK) * 1.0
    total = np.bincount(BLOCK, VALUES)
    prior = lnnmv.Prior(8.0, 2.0, 5.0, 0.1)
    row = lnnmv.Groups(size, total / size, ((VALUES - (total / size)[BLOCK]) ** 2).sum())
    expected = integrated(lnnmv.model, prior, {"variance": 0.2}) - stats.invgamma.logpdf(0.2, 2.5, scale=0.25)
    assert lnnmv.log_marginal(row, np.eye(2), 0.2, prior) == pytest.approx(expected, abs=1e-6)
    prior = gaga.Prior(20.0, 0.12, 2.0, 500.0)
    row = gaga.Groups(size, total, np.log(VALUES).sum())
    expected = integrated(gaga.model, prior, {"shape": 400.0}) - stats.gamma.logpdf(400, 2, scale=250)
    assert gaga.log_marginal(row, np.eye(2), 400.0, prior) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shape", [None, 0.7, 8.0, 3000.0])
def test_tails_agree_with_scipy(shape):
    rate, bound = (grid.ravel() for grid in np.meshgrid([0.01, 1, 5, 70, 900.0], [0, 1, 6, 60, 1000.0]))
    law = stats.poisson(rate) if shape is None else stats.nbinom(shape, shape / (shape + rate))
    for above, expected in [(True, law.logsf(bound)), (False, law.logcdf(bound))]:
        found = log_tail(jnp.log(rate), bound, above, shape)
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found[expected > -600], expected[expected > -600], atol=1e-4, rtol=1e-6)


def test_tails_and_their_derivatives_agree_with_mpmath(shared):
    rows = table(shared / "reference/censored/log_poisson_tails.tsv", index_col=None)
    for above, name in [(True, "sf"), (False, "cdf")]:

        def tail(log_rate, above=above):
            return log_tail(log_rate, rows.k.to_numpy(float), above, None)

        slope = jax.grad(lambda own: tail(own).sum())
        at = jnp.log(rows.rate.to_numpy())
        np.testing.assert_allclose(tail(at), rows[f"log_{name}"], rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose(slope(at), rows[f"dlog_{name}"], rtol=1e-6, atol=1e-9)
        moderate = rows[f"dlog_{name}"].abs() < 1000
        np.testing.assert_allclose(
            jax.grad(lambda own, slope=slope: slope(own).sum())(at)[moderate.to_numpy()],
            rows[f"d2log_{name}"][moderate],
            rtol=1e-3,
            atol=1e-3,
        )
