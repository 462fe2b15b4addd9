"""Changes in one row of log expression x (library,): the default model, LNNMV, GaGa and MMDiff.

A variant keeps its stock model's signature. Its discrete sites are summed over, and its continuous ones integrated
out. The effect is read from a site `effect`, if there is one, and otherwise from the latent variable of the
distribution that observes x. A row is unchanged in the states where its effect is exactly 0.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.arrays import Array, Contrast, Groups, Observations
from models.distributions.blocks import GammaBlocks, NormalBlocks
from models.distributions.regression import BayesianRegression, Estimate, Residuals
from models.priors import ChangePriors, GaGaPriors, LNNMVPriors, MMDiffPriors


def scaled_inverse_chi2(degrees: Array, scale: Array) -> dist.Distribution:
    """The law of degrees * scale / chi^2."""
    return dist.InverseGamma(degrees / 2, degrees * scale / 2)


def model(row: Contrast, priors: ChangePriors) -> None:
    """The default: LNNMV with measurement error, with effects of many sizes, and with noise that rows share.

    variance ~ scaled inverse chi^2(degrees, typical variance at the row's depth)
    size = 0, or with the probability `changed` one of the `sizes`
    effect ~ Normal(size, its sd^2)
    estimate ~ Normal(effect, (variance + hidden + error) / information)

    `hidden` is the variance of a factor that lies along the comparison, where no residual can show it. A row's loading
    on that has a variance halfway between its own and a deep row's.
    """
    variance = numpyro.sample("variance", scaled_inverse_chi2(priors.degrees, priors.variance_at(row.level)))
    numpyro.sample("residuals", Residuals(variance + row.residual_error, row.degrees), obs=row.residuals)

    weights = jnp.append(1 - priors.changed, priors.changed * priors.size_weights)
    kind = numpyro.sample("kind", dist.Categorical(weights))
    size, sd = jnp.append(0, priors.sizes)[kind], jnp.append(0, priors.size_sds)[kind]

    noise = (variance + priors.hidden_variance(variance) + row.error) / row.information
    numpyro.sample("estimate", Estimate(dist.Normal(size, sd, validate_args=False), noise), obs=row.estimate)
    numpyro.sample("others", Residuals(noise + sd**2, row.other_degrees), obs=row.others)


def lnnmv(row: Groups, priors: LNNMVPriors) -> None:
    """The log-normal normal model with a variance for each row. A pattern parts the groups into blocks.

    variance ~ scaled inverse chi^2(degrees, typical variance)
    each block's mean ~ Normal(mean, mean_sd^2)
    x_j ~ Normal(the mean of j's block, variance)
    """
    pattern = numpyro.sample("pattern", dist.Categorical(priors.pattern_weights))
    variance = numpyro.sample("variance", scaled_inverse_chi2(priors.degrees, priors.variance))
    means = dist.Normal(priors.mean, priors.mean_sd)
    numpyro.sample("log_expression", NormalBlocks(row, pattern, means, variance), obs=row.values)


def gaga(row: Groups, priors: GaGaPriors) -> None:
    """The Gamma-Gamma model, for positive values.

    shape ~ Gamma(b, b / typical shape),    b = shape_concentration
    1 / each block's mean ~ Gamma(a, a * mean),    a = mean_concentration
    x_j ~ Gamma(shape, shape / the mean of j's block)
    """
    pattern = numpyro.sample("pattern", dist.Categorical(priors.pattern_weights))
    shape = numpyro.sample("shape", dist.Gamma(priors.shape_concentration, priors.shape_concentration / priors.shape))
    means = dist.InverseGamma(priors.mean_concentration, priors.mean_concentration * priors.mean)
    numpyro.sample("log_expression", GammaBlocks(row, pattern, means, shape), obs=row.values)


def mmdiff(row: Observations, priors: MMDiffPriors) -> None:
    """MMDiff's two models. With a change there is an effect, and a variance for each group; without, neither.

    rho ~ Gamma(rho_shape, rho_rate),    1 / variance ~ Gamma(variance_shape, variance_shape * rho)
    1 / v ~ Gamma(effect_shape, effect_rate),    effect ~ Normal(0, v)
    x_j ~ Normal(intercept + m_j . c + t_j effect, error_j + the variance of j's group)
    """
    changed = numpyro.sample("changed", dist.Bernoulli(priors.changed))
    rho = numpyro.sample("rho", dist.Gamma(priors.rho_shape, priors.rho_rate))
    variance = numpyro.sample(
        "variance", dist.InverseGamma(priors.variance_shape, priors.variance_shape * rho).expand([2])
    )
    effect_variance = numpyro.sample("effect_variance", dist.InverseGamma(priors.effect_shape, priors.effect_rate))

    sds = jnp.full(row.design.shape[1], priors.covariate_sd)
    sds = sds.at[0].set(priors.intercept_sd).at[-1].set(changed * effect_variance**0.5)
    noise = row.error + jnp.where(changed * row.design[:, -1] > 0, variance[1], variance[0])
    numpyro.sample("log_expression", BayesianRegression(row, sds, noise), obs=row.values)
