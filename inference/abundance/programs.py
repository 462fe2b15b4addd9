"""An abundance model joined to the engines. Each program takes a chunk of loci, and keeps them on the device."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from numpyro import handlers

from data.errors import InputError
from inference.abundance import steering
from inference.abundance.allocation import SITE, allocate, gram, responsibilities, window_response
from inference.abundance.coordinates import coordinates
from inference.engines import hmc, nuts
from inference.engines.batching import as_key, batched, in_single_precision
from inference.engines.curvature import Blocks, alternating, block_hessian, covariance
from inference.engines.model import Model, Parameters, Site, energy, initial_parameters, sites_at
from inference.engines.optimise import optimise
from inference.engines.sampling import NutsOptions
from inference.learning.bias_dispersion import variance_evidence
from inference.learning.priors import StudyPriors, locus_priors
from inference.learning.spread import common_shares, share_scores, spread_evidence
from models.abundance import model as stock_model
from models.arrays import Array, Locus
from models.distributions.fragments import TINY, FragmentCounts, WindowCounts, class_rates
from models.priors import AbundancePriors

TOLERANCE = 0.05  # fragments: how far an isoform's expected count may be from what the mode requires
MAX_STEPS = 200
KNOWN_BIAS = 1e9  # a shape that leaves the bias no freedom
LEAPFROGS = 4
FEW_LIBRARIES = 8  # beyond these, exact paths need more and shorter steps, as the fourth root of their size


class Fit(NamedTuple):
    """A locus at its mode."""

    parameters: Parameters
    converged: Array
    steps: Array
    estimate: Array  # (library, isoform) of log abundance
    assigned: Array  # (library, isoform) fragments
    biased_length: Array  # (library, isoform) bases
    bias: Array  # (bias group, window) posterior mean
    expected: Array  # Z (bias group, window)
    common_covariance: Array  # (isoform, isoform) of a move in log abundance that all libraries make together


class Survey(NamedTuple):
    """What an unpooled fit says of each library by itself, and of the priors."""

    variance: Array  # (library, isoform) of log abundance, given the bias that libraries share
    covariance: Array  # (library, isoform) of log abundance with the gene's total abundance, likewise
    separation: Array  # (isoform, isoform) the precision of one's part in the two's fragments
    variance_evidence: Array  # (variance,)
    spread_evidence: Array  # (gene, spread)
    priors: AbundancePriors  # of the final fit
    start: Array  # (library, isoform) log abundance, likewise


class Checks(NamedTuple):
    """For ArviZ, at each draw (chain, draw, ...)."""

    log_likelihood: Array  # of each window's count
    predicted: Array  # likewise
    prior: Array | None  # log abundances that are drawn from the prior, if it is proper


def _estimate(sites: dict[str, Site]) -> Array:
    return sites.get("true_log_abundance", sites[SITE])["value"]


def _given_bias(model: Model, bias: Array, known: Array = True) -> Model:
    """The model conditioned on the `bias` that libraries share, if that is `known`. A library's own stays free."""

    def condition(_: str, counts: FragmentCounts, __: Array) -> tuple[FragmentCounts, None]:
        free = counts.windows
        strange = None if free.strange is None else jnp.where(known, 0, free.strange)
        shape = jnp.where(known, KNOWN_BIAS, free.bias_shape)
        windows = WindowCounts(jnp.where(known, bias, 1) * free.expected, shape, strange)
        return FragmentCounts(counts.rate, windows, counts.window_counts, counts.window), None

    return handlers.reparam(model, config={"counts": condition}) if len(bias) == 1 else model


def _require_sites(start: Parameters, sites: dict[str, Site], locus: Locus) -> None:
    if SITE not in start or start[SITE].shape != locus.shape:
        raise InputError(f"`model` must sample the site {SITE}, with the shape locus.shape")
    if not isinstance(sites.get("counts", {}).get("fn"), FragmentCounts):
        raise InputError("`model` must observe the site counts, under models.distributions.fragments.locus_counts")


def _fit(start: Array, locus: Locus, priors: AbundancePriors, model: Model) -> Fit:
    model = partial(model, locus, priors)
    first = initial_parameters(model, {SITE: start})
    _require_sites(first, sites := sites_at(model, first), locus)
    objective = energy(model)
    optimizer = steering.optimizer(steering.curvature(model, objective, sites), locus, priors.spread)
    mode = optimise(objective, first, optimizer, tolerance=TOLERANCE, max_steps=MAX_STEPS)

    sites = sites_at(model, mode.parameters)
    counts = sites["counts"]["fn"]
    bias = counts.posterior().mean
    allocation = allocate(locus, jnp.exp(mode.parameters[SITE]), bias)
    common = block_hessian(objective, mode.parameters, SITE, jnp.ones_like(locus.sequenced))
    fitted = Fit(
        parameters=mode.parameters,
        converged=mode.converged,
        steps=mode.steps.astype(jnp.int32),
        estimate=_estimate(sites),
        assigned=allocation.assigned,
        biased_length=allocation.biased_length,
        bias=bias,
        expected=counts.windows.expected,
        common_covariance=covariance(jnp.tensordot(locus.sequenced, common, 1)),
    )
    return in_single_precision(fitted)


def _separation(locus: Locus, abundance: Array, fitted: Fit) -> Array:
    expected = abundance * fitted.biased_length + 1e-10
    information = gram(responsibilities(locus, abundance), locus.class_counts) / expected[:, None] / expected[..., None]
    each = jnp.diagonal(information, axis1=1, axis2=2)
    contrast = each[:, None] + each[..., None] - 2 * information
    return (contrast * (expected[:, None] + expected[..., None]) ** 2).sum(axis=0)


def _survey(
    fitted: Fit, locus: Locus, priors: AbundancePriors, study: StudyPriors, pool: Array, model: Model
) -> Survey:
    abundance = jnp.exp(fitted.parameters[SITE])
    objective = energy(_given_bias(partial(model, locus, priors), fitted.bias))
    by_library = covariance(block_hessian(objective, fitted.parameters, SITE, alternating(len(abundance))))

    response = window_response(locus, abundance, fitted.bias)
    of_variance = variance_evidence(locus, priors, fitted.expected, response, fitted.common_covariance)
    average = common_shares(locus, abundance, fitted.assigned)
    scores = share_scores(locus, average, fitted.assigned, fitted.biased_length)
    survey = Survey(
        variance=jnp.diagonal(by_library, axis1=1, axis2=2),
        covariance=(by_library * (locus.spliced.T @ locus.spliced) * abundance[:, None, :]).sum(axis=-1),
        separation=_separation(locus, abundance, fitted),
        variance_evidence=of_variance,
        spread_evidence=spread_evidence(scores),
        priors=locus_priors(study, locus, priors, of_variance, scores, pool),
        start=jnp.where(pool * locus.is_real, jnp.log(average), fitted.parameters[SITE]),
    )
    return in_single_precision(survey)


def _centred(locus: Locus, mode: Parameters) -> Locus:
    """The same posterior, with each class's rate at the mode equal to its count: single precision then suffices."""
    rate = class_rates(locus, jnp.exp(mode[SITE]))
    return locus._replace(weights=locus.weights * (locus.class_counts / (rate + TINY))[..., None])


def _fast_chain(
    model: Model, mode: Parameters, locus: Locus, spread: Array, seed: Array, draws: int, **options: Any
) -> tuple[Parameters, Array]:
    objective, sites = energy(model), sites_at(model, mode)
    free = {SITE: locus.is_real, "isoform_bias": locus.is_real[0]} if steering.is_stock(sites) else None
    leapfrogs = round(LEAPFROGS * max(locus.shape[0] / FEW_LIBRARIES, 1) ** 0.25)
    mass = steering.curvature(model, objective, sites)(mode)
    bent = coordinates(mode[SITE], cast(Blocks, mass[0]), locus, spread)

    def potential(position: Parameters) -> Array:
        log_abundance, log_jacobian = bent.log_abundance(position[SITE])
        return objective(position | {SITE: log_abundance}) - log_jacobian

    chain, acceptance = hmc.sample(
        potential, mode, as_key(seed), lambda _: mass, draws, leapfrogs=leapfrogs, free=free, **options
    )
    return chain | {SITE: jax.vmap(bent.log_abundance)(chain[SITE])[0]}, acceptance


def _draw(
    fitted: Fit,
    locus: Locus,
    priors: AbundancePriors,
    seed: Array,
    unpooled: Array,
    wanted: Array,
    draws: int,
    model: Model,
) -> tuple[Array, Array]:
    """Log abundances (library, isoform, draw) less those at the mode, and the rate of acceptance.

    `unpooled` draws are given the biases that libraries share, which cancel in any contrast.
    """
    model = _given_bias(partial(model, _centred(locus, fitted.parameters), priors), fitted.bias, unpooled)
    chain, acceptance = _fast_chain(model, fitted.parameters, locus, priors.spread, seed, draws, wanted=wanted)
    estimates = jax.vmap(lambda parameters: _estimate(sites_at(model, parameters)))(chain)
    deviations = jnp.where(unpooled, chain[SITE] - fitted.parameters[SITE], estimates - fitted.estimate)
    return jnp.moveaxis(deviations, 0, -1).astype(jnp.float16), acceptance


def _sample(
    fitted: Fit,
    locus: Locus,
    priors: AbundancePriors,
    seed: Array,
    thinning: Array,
    draws: int,
    options: NutsOptions | None,
    model: Model,
) -> tuple[dict[str, Array], Parameters, Any]:
    """Whole chains (chain, draw, ...) of every site's values and of the parameters, and the sampler's statistics.

    With no `options` there is one chain of the fast sampler's, whose statistic is its rate of acceptance.
    """
    model, mode = partial(model, locus, priors), fitted.parameters
    if options is None:
        chain, stats = _fast_chain(model, mode, locus, priors.spread, seed, draws)
        chains = jax.tree.map(lambda values: values[None], chain)
    else:
        curvature = steering.curvature(model, objective := energy(model), sites_at(model, mode))
        chains, stats = nuts.sample(objective, mode, as_key(seed), curvature, draws, options, thinning)

    def values(parameters: Parameters) -> dict[str, Array]:
        sites = sites_at(model, parameters)
        return {name: sites[name]["value"] for name in parameters} | {"true_log_abundance": _estimate(sites)}

    return in_single_precision((jax.vmap(jax.vmap(values))(chains), chains, stats))


def _check(chains: Parameters, locus: Locus, priors: AbundancePriors, seed: Array, model: Model) -> Checks:
    model = partial(model, locus, priors)

    def at_draw(parameters: Parameters, key: Array) -> Checks:
        count_key, prior_key = jax.random.split(key)
        windows, prior = sites_at(model, parameters)["counts"]["fn"].windows, None
        with suppress(NotImplementedError):
            prior = _estimate(handlers.trace(handlers.seed(model, prior_key)).get_trace())
        return Checks(windows.log_prob(locus.window_counts), windows.sample(count_key), prior)

    return in_single_precision(
        jax.vmap(jax.vmap(at_draw))(chains, jax.random.split(as_key(seed), chains[SITE].shape[:2]))
    )


def _family(_: Any, locus: Locus, *__: Any, model: Model, **___: Any) -> tuple[int, int] | None:
    """The stock model and these programs branch on the numbers of libraries and of bias groups, and on no others."""
    return (locus.shape[0], locus.window_counts.shape[-2]) if model is stock_model else None


fit = batched(_fit, double=True, static=("model",), family=_family)
survey = batched(_survey, double=True, static=("model",), family=_family)
sample = batched(_sample, double=True, static=("draws", "options", "model"), family=_family)
check = batched(_check, double=True, static=("model",))


def draw(*arguments: Any, model: Model, **options: Any) -> tuple[Array, Array]:
    """`_draw` for a chunk. Only the stock model is known to keep its accuracy in single precision."""
    program = batched(_draw, double=model is not stock_model, static=("draws", "model"), family=_family)
    return program(*arguments, model=model, **options)
