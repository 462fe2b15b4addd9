"""LNNMV and GaGa: the probability of each pattern of expression over two groups or more."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from data.errors import InputError
from inference.changes.programs import Integrator, RowPosteriors, learn, posteriors
from inference.engines.batching import repeated, take
from inference.engines.integrate import about_modes, integrate
from inference.engines.model import Model, latent_sites
from inference.engines.padding import pad_libraries
from inference.learning.hyperparameters import evenly, filled
from inference.running.methods import Method
from models.arrays import Array, Groups
from models.distributions.blocks import patterns
from models.distributions.marginal import explicit
from models.priors import GaGaPriors, LNNMVPriors

MAX_GROUPS = 5  # which have 52 patterns
PRIOR_ROWS = 10_000


@dataclass(frozen=True)
class _PluggedIn:
    """A model whose variance is the one that each row brings."""

    model: Model

    def __call__(self, row: Groups, priors: LNNMVPriors) -> None:
        handlers.substitute(self.model, {"variance": row.variance})(row, priors)


def grouped(values: np.ndarray, group: np.ndarray, contrast: tuple[int, int], positive: bool) -> Groups:
    """Rows as the models take them. The effect is the first group of the `contrast` less the second.

    `group` numbers the libraries' groups. If values must be `positive` and are not, the least is shifted to 1.
    """
    if group.max() >= MAX_GROUPS:
        raise InputError(f"LNNMV and GaGa take up to {MAX_GROUPS} groups: use the default `model`")
    if positive and values.min() <= 0:
        values = values + 1 - values.min()
    units = np.eye(group.max() + 1)
    shared = pad_libraries(units[group], axis=0), units[contrast[0]] - units[contrast[1]]
    return Groups(pad_libraries(values, fill=1), *repeated(shared, len(values)))


def _moments(rows: Groups) -> tuple[np.ndarray, np.ndarray, int]:
    """Each row's mean and its variance within groups, and the number of patterns."""
    member = rows.member[0]
    values, member = rows.values[:, member.any(axis=1)], member[member.any(axis=1)]
    squares = ((values - values @ member / member.sum(axis=0) @ member.T) ** 2).sum(axis=1)
    return values.mean(axis=1), squares / np.subtract(*member.shape), len(patterns(member.shape[1]))


def _plug_in_variance(row: Groups, priors: LNNMVPriors, integrator: Integrator) -> Array:
    """casper's estimate: the posterior mean of the variance, were every group's mean known to be its average."""
    known = {"pattern": len(priors.pattern_weights) - 1, "means": row.values @ row.member / row.member.sum(axis=0)}
    model = handlers.substitute(explicit(partial(integrator.model, row, priors)), known)
    if "variance" not in latent_sites(model):
        return np.nan
    integral = integrate(model, about_modes(model), lambda sites: sites["variance"]["value"])
    return jnp.tensordot(jax.nn.softmax(integral.log_mass, axis=None), integral.statistics, 2)


def _fit(method: Method, integrator: Integrator, rows: Any, start: Any, names: list[str], threshold: float) -> Any:
    free = [name for name in names if getattr(method.priors, name) is None]
    priors = learn(integrator, take(rows, evenly(len(rows.values), PRIOR_ROWS)), start, free, tolerance=1e-12)
    return posteriors(integrator, rows, priors, threshold), priors


def fit_lnnmv(method: Method, rows: Groups, threshold: float = 0.0) -> tuple[RowPosteriors, LNNMVPriors]:
    """As casper fits it: the prior on variances is found by moments, and each row's variance is plugged in."""
    mean, variance, count = _moments(rows)
    degrees = 4 + 2 * variance.mean() ** 2 / (variance.var() + 1e-9 * variance.mean() ** 2)
    start = filled(
        method.priors,
        pattern_weights=np.ones(count),
        degrees=degrees,
        variance=variance.mean() * (degrees - 2) / degrees,
        mean=mean.mean(),
        mean_sd=np.sqrt(mean.var() + 0.01),
    )
    plugged = rows._replace(variance=Integrator(method.model).map(_plug_in_variance, rows, priors=start))
    names = ["pattern_weights", "mean", "mean_sd"]
    return _fit(method, Integrator(_PluggedIn(method.model)), plugged, start, names, threshold)


def fit_gaga(method: Method, rows: Groups, threshold: float = 0.0) -> tuple[RowPosteriors, GaGaPriors]:
    """Every hyperparameter is learned by maximum likelihood, and each row's shape is integrated out."""
    mean, variance, count = _moments(rows)
    start = filled(
        method.priors,
        pattern_weights=np.ones(count),
        shape=np.median(1 / (variance / mean**2 + 1e-9)),
        shape_concentration=2,
        mean=1 / np.mean(1 / mean),
        mean_concentration=np.mean(1 / mean) ** 2 / (np.var(1 / mean) + 1e-6),
    )
    return _fit(method, Integrator(method.model), rows, start, list(vars(start)), threshold)
