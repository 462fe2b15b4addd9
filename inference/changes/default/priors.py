"""The default model's priors, learned from a table's rows."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

from data.errors import InputError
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
PRIOR_ROWS = 4096  # that the priors are learned from; the proportions of effects take eight times as many
KNOTS = 4  # of the typical variance, over depth
MIN_VARIANCE, MAX_VARIANCE = 1e-5, 30.0
DEGREES = (2.0, 20.0)  # the bounds on those that are learned
# The least effect, in standard errors of the better measured rows; and that once this proportion of rows has one.
MIN_SIZE, MIN_COMMON_SIZE, COMMON = 4.5, 3.0, 0.12
CHANCE = np.array([0, 0.4, 0.8, 1.3, 1.9, 2.5])  # the log variance along a comparison, in sds of chance
# The prior odds that small changes in most rows raise it too, once this proportion visibly change; and their mean part.
SMALL_ODDS, MANY_CHANGED, SMALL_PART = 0.5, 0.05, 2.0


class Moderated(NamedTuple):
    """Each row's estimate, with the Student's t that it has about its effect."""

    estimate: np.ndarray
    variance: np.ndarray
    degrees: np.ndarray


def moderated(rows: Contrast, priors: ChangePriors) -> Moderated:
    """The row's variance is drawn towards the typical one."""
    (squares, degrees), typical = rows.squares(), priors.variance_at(rows.level)
    total = (squares + priors.degrees * (typical + rows.residual_error)) / (degrees + priors.degrees)
    variance = total * typical / (typical + rows.residual_error)
    variance = np.maximum(total - rows.residual_error, np.minimum(variance, typical))
    noise = variance + priors.hidden_variance(variance) + rows.error
    return Moderated(rows.estimate, noise / rows.information, degrees + priors.degrees)


def variance_grid(row: Contrast, priors: ChangePriors) -> Nodes:
    """Evenly spaced log variances that cover what the row allows, with an effect or without."""
    squares, degrees = row.squares()
    width = jnp.exp(jnp.minimum(6 * jnp.sqrt(2 / degrees) + (40 / degrees) ** 2, 30))
    fitted, unfitted = squares / degrees, (squares + (row.estimate**2 + row.others**2) * row.information) / degrees
    least = jnp.maximum(MIN_VARIANCE, priors.variance.min() * np.exp(-3))
    low = jnp.clip(fitted / width - row.residual_error, least, MAX_VARIANCE)
    high = jnp.clip(jnp.minimum(unfitted, 2 * fitted) * width - row.residual_error / width, 4 * low, 4 * MAX_VARIANCE)
    step = jnp.log(high / low) / (NODES - 1)
    return Nodes({"variance": jnp.log(low) + step * jnp.arange(NODES)}, jnp.full(NODES, jnp.log(step)))


def integrator(method: Method) -> Integrator:
    """The grid is for the stock model, under a prior on variances that is as broad as a learned one."""
    is_stock = method.model is expression.model and method.priors.degrees is None and method.priors.variance is None
    return Integrator(method.model, variance_grid if is_stock else None)


def with_any_effect(priors: ChangePriors) -> ChangePriors:
    """With a prior on the effect so wide that a row's estimate says nothing of its variance."""
    return replace(
        priors, changed=np.array(1.0), sizes=np.zeros(1), size_sds=np.full(1, 100.0), size_weights=np.ones(1)
    )


def centred(priors: ChangePriors) -> ChangePriors:
    """With effects as large as before, but from normal laws about 0."""
    return replace(
        priors, sizes=np.zeros(np.size(priors.sizes)), size_sds=np.hypot(np.ravel(priors.sizes), priors.size_sds)
    )


def first_priors(stated: ChangePriors, degrees: float, variance: float) -> ChangePriors:
    """With these guesses at the prior on variances, and with every size of effect, or none, equally likely."""
    if (sizes := np.size(stated.sizes)) != np.size(stated.size_sds):
        raise InputError("`priors`: sizes and size_sds must be equally many")
    even = {"changed": sizes / (sizes + 1), "size_weights": np.ones(sizes)}
    return filled(stated, degrees=degrees, variance=np.full(KNOTS, variance), confounding=0, factors=0, **even)


def learn_variances(method: Method, rows: Contrast) -> ChangePriors:
    """`first_priors`, with the most likely prior on variances. Its trend over depth is drawn towards a flat one."""
    sample = take(rows, evenly(len(rows.level), PRIOR_ROWS))
    excess, error = np.divide(*sample.squares()) - sample.residual_error, sample.residual_error
    start = first_priors(method.priors, 5.0, np.median(excess[error <= np.median(error)]).clip(0) + 1e-3)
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


def _visible(rows: Contrast, priors: ChangePriors, least: float) -> np.ndarray:
    """Which sizes are at `least` this many standard errors. Smaller ones cannot be told from a misfit of the noise."""
    error = np.sqrt(np.quantile(moderated(rows, priors).variance, 0.25))
    reach = np.maximum(np.abs(priors.sizes) / least, priors.size_sds / MIN_SIZE)
    return reach >= min(error, reach.max() / 2)


def _log_likelihoods(method: Method, rows: Contrast, priors: ChangePriors) -> np.ndarray | None:
    """Of no change and of each size (row, kind); None for a variant whose prior has some other form."""
    found = posteriors(integrator(method), rows, priors)
    if "kind" not in found.log_joint:
        return None
    log_prior = np.log(np.r_[1 - priors.changed, priors.changed * priors.size_weights])
    return found.log_joint["kind"][:, : len(log_prior)] - log_prior


def _kind_weights(log_likelihood: np.ndarray, priors: ChangePriors, visible: np.ndarray) -> np.ndarray:
    """Until many rows show otherwise, effects are taken to lie about 0, on any `visible` scale."""
    kept, weights = np.r_[True, visible], np.full(1 + len(visible), 1e-15)
    weights[kept] = change_weights(log_likelihood[:, kept], (priors.sizes[visible] == 0) + 0.01)
    return weights


def _confounding(
    sd: float, log_likelihoods: list[np.ndarray], priors: ChangePriors, visible: np.ndarray
) -> tuple[float, float]:
    """Its posterior mean, from the rows' likelihoods at each value of `CHANCE`; and the proportion that then change.

    A study's variance along one direction strays from that along the others, with this `sd` in logs. But small changes
    in most rows would look the same. They are the likelier cause, the more the excess lies beyond chance and the
    more rows visibly change.
    """
    weights = np.array([_kind_weights(each, priors, visible) for each in log_likelihoods])
    log_evidence = logsumexp(np.array(log_likelihoods), axis=2, b=weights[:, None]).sum(axis=1)
    posterior, changed = softmax(log_evidence - CHANCE**2 / 2), 1 - weights[:, 0]
    by_chance = np.exp(-(CHANCE**2) / 2) / (sd * np.sqrt(np.pi / 2))
    odds = SMALL_ODDS * (changed / MANY_CHANGED).clip(max=1) ** 2
    by_changes = odds * np.exp(-CHANCE * sd / SMALL_PART) / SMALL_PART
    return posterior @ (np.expm1(CHANCE * sd) * by_chance / (by_chance + by_changes)), posterior @ changed


def _with_confounding(method: Method, rows: Contrast, priors: ChangePriors) -> tuple[ChangePriors, np.ndarray]:
    """`priors` with that learned, unless it is stated; and the sizes that can be told from it."""
    visible, sample = _visible(rows, priors, MIN_SIZE), take(rows, evenly(len(rows.level), PRIOR_ROWS))
    if method.priors.confounding is not None:
        return priors, visible
    sd = np.sqrt(2 / np.quantile(sample.squares()[1], 0.9))  # that of a chi^2's log
    tried = (replace(priors, confounding=np.array(value)) for value in np.expm1(CHANCE * sd))
    if not (found := [each for at in tried if (each := _log_likelihoods(method, sample, at)) is not None]):
        return priors, visible
    confounding, changed = _confounding(sd, found, priors, visible)
    if changed > COMMON:
        confounding, _ = _confounding(sd, found, priors, visible := _visible(rows, priors, MIN_COMMON_SIZE))
    return replace(priors, confounding=np.array(confounding)), visible


def learn_effects(method: Method, rows: Contrast, priors: ChangePriors, for_calls: bool = True) -> ChangePriors:
    """`priors`, with how many rows change and by how much, by EM.

    Priors that are `for_calls` allow for confounding, and for no effect that could be taken for it. Those for a
    forecast of the truth do neither.
    """
    priors, visible = (
        _with_confounding(method, rows, priors) if for_calls else (priors, np.ones_like(priors.sizes, bool))
    )
    log_likelihood = _log_likelihoods(method, take(rows, evenly(len(rows.level), 8 * PRIOR_ROWS)), priors)
    if log_likelihood is None:
        return priors
    weights = _kind_weights(log_likelihood, priors, visible)
    return filled(method.priors, **vars(priors) | {"changed": weights[1:].sum(), "size_weights": weights[1:]})
