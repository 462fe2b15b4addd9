"""The default model, a table at a time: its priors are learned from the rows, and then give each row's posterior."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logit

from inference.changes import calibration
from inference.changes.preparation.rows import MIN_VARIANCE, contrast
from inference.changes.preparation.tables import Tables
from inference.changes.programs import Integrator, learn, posteriors
from inference.engines.batching import take
from inference.engines.integrate import Nodes
from inference.learning.hyperparameters import evenly, filled
from inference.learning.mixture import change_weights
from inference.running.methods import Method
from models import expression
from models.arrays import Contrast
from models.priors import ChangePriors

NODES = 32
PRIOR_ROWS = 4096  # that the prior on variances is learned from; that on effects takes four times as many
KNOTS = 4  # of the typical variance, over depth
MAX_VARIANCE = 30.0
DEGREES = (2.0, 20.0)  # the bounds on those that are learned
MIN_SIZE = 1.5  # of effects, in standard errors of the better measured rows


class DefaultFit(NamedTuple):
    """By table."""

    calls: dict[str, pd.DataFrame]  # of the rows tested
    rows: dict[str, Contrast]
    priors: dict[str, ChangePriors]


def variance_grid(row: Contrast, priors: ChangePriors) -> Nodes:
    """Evenly spaced log variances that cover what the row allows, with an effect or without."""
    estimate, information, squares = row.least_squares()
    width = jnp.exp(jnp.minimum(6 * jnp.sqrt(2 / row.degrees) + (40 / row.degrees) ** 2, 30))
    fitted, unfitted = squares / row.degrees, (squares + estimate**2 * information) / row.degrees
    least = jnp.maximum(MIN_VARIANCE, priors.variance.min() * np.exp(-3))
    low = jnp.clip(fitted / width - row.error, least, MAX_VARIANCE)
    high = jnp.clip(jnp.minimum(unfitted, 2 * fitted) * width - row.error / width, 4 * low, 4 * MAX_VARIANCE)
    step = jnp.log(high / low) / (NODES - 1)
    return Nodes({"variance": jnp.log(low) + step * jnp.arange(NODES)}, jnp.full(NODES, jnp.log(step)))


def integrator(method: Method) -> Integrator:
    """The grid is for the stock model, under a prior on variances that is as broad as a learned one."""
    is_stock = method.model is expression.model and method.priors.degrees is None and method.priors.variance is None
    return Integrator(method.model, variance_grid if is_stock else None)


def with_any_effect(priors: ChangePriors) -> ChangePriors:
    """With a prior on the effect so wide that a row's estimate says nothing of its variance."""
    return replace(
        priors, changed=np.array(1.0), sizes=np.full(1, 0.01), size_weights=np.ones(1), size_cv=np.array(1e4)
    )


def first_priors(stated: ChangePriors, degrees: float, variance: float) -> ChangePriors:
    """With these guesses at the prior on variances, and with every size of effect, or none, equally likely."""
    sizes = np.size(stated.sizes)
    even = {"changed": sizes / (sizes + 1), "size_weights": np.ones(sizes)}
    return filled(stated, degrees=degrees, variance=np.full(KNOTS, variance), **even)


def learn_variances(method: Method, rows: Contrast) -> ChangePriors:
    """`first_priors`, with the most likely prior on variances. Its trend over depth is drawn towards a flat one."""
    sample = take(rows, evenly(len(rows.level), PRIOR_ROWS))
    excess = sample.least_squares()[2] / sample.degrees - sample.error
    start = first_priors(method.priors, 5.0, np.median(excess[sample.error <= np.median(sample.error)]).clip(0) + 1e-3)
    steps = np.diff(np.eye(KNOTS), axis=0)
    learned = learn(
        integrator(method),
        sample,
        with_any_effect(start),
        [name for name in ("degrees", "variance") if getattr(method.priors, name) is None],
        bounds={"degrees": np.log(DEGREES), "variance": np.log([20 * MIN_VARIANCE, MAX_VARIANCE / 4])},
        precision={"degrees": 2.0, "variance": 2 * steps.T @ steps + 0.05 * np.eye(KNOTS)},
        tolerance=1e-3,
    )
    return replace(start, degrees=learned.degrees, variance=learned.variance)


def _visible(rows: Contrast, priors: ChangePriors) -> np.ndarray:
    """Which sizes stand out of the noise. Smaller ones cannot be told from a slight misfit of that noise."""
    error = np.quantile(calibration.moderated_t(rows, priors)[1], 0.25)
    return np.abs(priors.sizes) >= min(MIN_SIZE * error, 1, np.abs(priors.sizes).max())


def learn_effects(method: Method, rows: Contrast, priors: ChangePriors, for_calls: bool = True) -> ChangePriors:
    """`priors`, with how many rows change and by how much, by EM.

    Priors that are `for_calls` are cautious. Those for a forecast of the truth are not.
    """
    stated, kinds = method.priors, len(priors.sizes) + 1
    sample = take(rows, evenly(len(rows.level), 4 * PRIOR_ROWS))
    log_joint = posteriors(integrator(method), sample, priors).log_joint.get("kind")
    if log_joint is None:  # a variant with a prior of some other form
        return priors
    log_factors = log_joint[:, :kinds] - np.log(np.r_[1 - priors.changed, priors.changed * priors.size_weights])
    if for_calls:
        log_factors[:, 1:][:, ~_visible(sample, priors)] = -np.inf
    weights = change_weights(log_factors)
    weights = calibration.cautious(weights) if for_calls else weights
    guesses = vars(priors) | {"changed": weights[1:].sum(), "size_weights": weights[1:]}
    return filled(stated, **guesses)


def fit_default(
    method: Method,
    tables: Tables,
    design: np.ndarray,
    threshold: float,
    support: np.ndarray | None = None,
    variance_priors: dict[str, ChangePriors] | None = None,
) -> DefaultFit:
    """`threshold` is the log of the fold. A table's prior on variances is learned, unless it is given."""
    rows, priors, evidence = {}, {}, {}
    for name, tested in tables.tested_rows.items():
        rows[name] = contrast(tested, design, tables.by_name[name].added_variance)
        start = (variance_priors or {}).get(name) or learn_variances(method, rows[name])
        priors[name] = learn_effects(method, rows[name], start)
        found = posteriors(integrator(method), rows[name], priors[name], threshold)
        log_factor = found.log_odds.clip(-1e6, 1e6) - logit(priors[name].changed)
        evidence[name] = calibration.Tested(found.effect, log_factor, calibration.simes(rows[name], priors[name]))
    return DefaultFit(calibration.calibrate(evidence, tables, support), rows, priors)
