"""The censored model for one gene: estimates, standard errors and permutation tests."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from inference.changes.censored.fitting import ORDER, SHAPES, Climbed, Errors, find_errors, fit_relabelled
from inference.changes.censored.permutations import p_value, screen
from inference.engines.batching import chunk_size, map_chunks, stack, take
from inference.engines.traces import traced_afresh
from models.censored import Gene, sizes

UNREMARKABLE = 0.1  # the score test's p-value, above which it stands and no relabelling is fitted
FEW = 2000  # relabellings, which settle a gene whose p-value is above
PROMISING = 0.01
WORTH_ISOFORM_TESTS = 0.05  # a gene's p-value


class Bounds(NamedTuple):
    """Counts below `lower` or above `upper` are censored. Each is one number, or one for each group."""

    lower: float | tuple[float, float] = 15.0
    upper: float | tuple[float, float] = 85.0
    percentiles: bool = True
    by_group: bool = False  # percentiles are taken in each group

    def of(self, counts: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
        """Each subject's bounds (relabelling, subject), for the `counts` (subject, exon) and these labels."""
        limits = np.broadcast_to(
            [np.broadcast_to(self.lower, 2), np.broadcast_to(self.upper, 2)], (len(groups), 2, 2)
        ).astype(float)
        if self.percentiles:
            for labels, own in zip(groups, limits, strict=True):
                for side in range(2):
                    own[:, side] = np.percentile(counts[labels == side] if self.by_group else counts, own[:, side])
        lower, upper = np.take_along_axis(limits, groups[:, None].astype(int), axis=2).swapaxes(0, 1)
        return {"lower": np.ceil(lower), "upper": np.floor(upper)}

    @property
    def follow_labels(self) -> bool:
        return self.by_group or np.ptp(self.lower) + np.ptp(self.upper) > 0


class Estimate(NamedTuple):
    gene: Gene
    fitted: Climbed
    errors: Errors

    def covariance(self, cluster: np.ndarray) -> np.ndarray:
        """The sandwich over clusters of subjects, which allows for overdispersion."""
        scores = np.eye(cluster.max() + 1)[cluster].T @ self.errors.scores
        return (
            self.errors.covariance @ scores.T @ scores @ self.errors.covariance * len(scores) / max(len(scores) - 2, 1)
        )


def _climb(gene: Gene, start: dict[str, np.ndarray], tolerance: float, **varied: np.ndarray) -> Climbed:
    """For each row of the `varied` fields; or once, with no such axis, if there are none."""
    count = len(varied["group"]) if varied else 1
    fields = {
        name: np.broadcast_to(getattr(gene, name), (count, *getattr(gene, name).shape))
        for name in ("group", "lower", "upper", "free")
    }
    starts = {name: np.broadcast_to(values, (count, values.shape[-1])) for name, values in start.items()}
    fields = {name: values.astype(float) for name, values in (fields | varied).items()}
    fitted = map_chunks(
        fit_relabelled, chunk_size(gene.counts.size, 1), fields, starts, gene=gene, tolerance=np.float64(tolerance)
    )
    return fitted if varied else take(fitted, 0)


def estimate(
    gene: Gene, start: dict[str, np.ndarray] | None = None, tolerance: float = 1e-4, fit_shape: bool = False
) -> Estimate:
    """The maximum. The negative binomial's shape is profiled in turn with the rest, if asked."""
    fitted = _climb(gene, start or {name: np.zeros(size) for name, size in sizes(gene).items()}, tolerance)
    errors = take(find_errors(*stack([(fitted.parameters, gene)])), 0)
    if not fit_shape or gene.shape is None:
        return Estimate(gene, fitted, errors)
    top = int(np.clip(np.nanargmax(errors.profile), 1, len(SHAPES) - 2))
    bend, slope, _ = np.polyfit([-1, 0, 1], errors.profile[top - 1 : top + 2], 2)
    shape = SHAPES[top] * (SHAPES[1] / SHAPES[0]) ** np.clip(-slope / (2 * min(bend, -1e-9)), -1, 1)
    return estimate(gene._replace(shape=shape), fitted.parameters, tolerance)


def permutation_test(
    null: Estimate,
    tested: np.ndarray,
    bounds: Bounds,
    labels: np.ndarray,
    stratum: np.ndarray,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """The likelihood ratio statistic for freeing the `tested` (isoform,) effects of a fit with none, and its p-value.

    The other isoforms' effects are free under both hypotheses.
    """
    gene, real = null.gene, null.gene.lengths.any(axis=(0, 1))
    counts = gene.counts[:, gene.lengths.any(axis=(0, 2))]
    others = real & ~tested
    size = len(real)
    scores = null.errors.scores[:, :size]
    scores = scores - (np.eye(stratum.max() + 1)[stratum].T @ scores / np.bincount(stratum)[:, None])[stratum]
    covariance = null.errors.covariance[:size, :size]
    # What the subjects' scores say of the tested isoforms, with the others left free.
    own = covariance[np.ix_(tested, tested)]
    influence = scores @ covariance[:, tested]
    scale = max((influence * np.linalg.solve(own, influence.T).T).sum() / tested.sum(), 1)  # of overdispersion

    def ratio(groups: np.ndarray) -> np.ndarray:
        varied = {"group": groups} | (bounds.of(counts, groups) if bounds.follow_labels else {})

        def best(free: np.ndarray) -> np.ndarray:
            frees = np.broadcast_to(np.diag(free), (len(groups), size, size))
            return _climb(gene, null.fitted.parameters, 0.02 * scale, free=frees, **varied).log_density

        return 2 * (best(real) - (best(others) if others.any() or bounds.follow_labels else null.fitted.log_density))

    observed = ratio(gene.group[None])[0]

    def among(chosen: np.ndarray) -> float:
        return p_value(observed, screen(chosen, influence, own), lambda at: ratio(chosen[at]), rng)

    by_score = screen(np.vstack([gene.group, labels[:FEW]]), influence, own)
    found = float(np.mean(by_score >= by_score[0]))
    if found <= UNREMARKABLE or bounds.follow_labels:
        found = among(labels[:FEW])
    if found <= PROMISING and len(labels) > FEW:
        found = among(labels)
    return max(observed, 0), found


def misfit_p_values(full: Estimate) -> np.ndarray:
    """For each isoform, the chance of its effect if only its siblings had changed.

    Exons are not read as evenly as the model has it, so part of a sibling's change can be put down to the wrong
    isoform. That part's variance follows from how far the exons' counts stray from the fit.
    """
    size = len(full.gene.free)
    errors = full.errors
    parameters = full.fitted.parameters
    lengths = full.gene.lengths.mean(axis=0)
    effects = parameters["effect"]
    real = lengths.any(axis=1)
    weight = errors.exon_scores[:, :, :size].sum(axis=(0, 2))
    strays = (
        (weight * errors.residuals.mean(axis=0) ** 2).sum()
        / weight.sum()
        * real.sum()
        / max(real.sum() - lengths.any(axis=0).sum(), 1)
    )
    response = (errors.exon_scores @ errors.covariance[:, size : 2 * size]).sum(axis=0)
    return 2 * ndtr(-np.abs(effects) / np.sqrt(strays * (response**2).sum(axis=0) + 1e-12))


@traced_afresh()
def estimate_paper(
    counts: np.ndarray, lengths: np.ndarray, total: np.ndarray, gc: np.ndarray, group: np.ndarray, bounds: Bounds
) -> pd.DataFrame:
    """The paper's own fit: log theta for each isoform, one effect for them all, and the terms of raw GC and GC^2.

    `counts` and `gc` are (subject, exon), `lengths` (subject, exon, isoform), and `total` and `group` (subject,).
    Standard errors are from the observed information. `attrs` has the log likelihood, and the effect's statistic.
    """
    isoforms = lengths.shape[-1]
    raw = np.stack([gc, gc**2], axis=-1)
    middle = raw.mean(axis=(0, 1))
    level = np.log(counts.sum() / (total @ lengths.sum(axis=(1, 2))))
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(raw.reshape(-1, 2).T))).T
    limits = {name: values[0] for name, values in bounds.of(counts, group[None]).items()}
    fields = counts * 1.0, lengths * 1.0, np.log(total) + level, (raw - middle) @ whitening, group * 1.0
    null, full = (
        estimate(Gene(*fields, np.full((isoforms, 1), free), **limits, shape=None), tolerance=1e-9)
        for free in (0.0, 1.0)
    )
    to_raw = np.eye(isoforms + 3)
    to_raw[-2:, -2:], to_raw[:isoforms, -2:] = whitening, -middle @ whitening
    values = to_raw @ np.concatenate([full.fitted.parameters[name] for name in ORDER]) + level * (
        np.arange(isoforms + 3) < isoforms
    )
    names = [*(f"log_theta{index + 1}" for index in range(isoforms)), "group", "gc", "gc2"]
    table = pd.DataFrame(
        {"estimate": values, "standard_error": np.sqrt(np.diag(to_raw @ full.errors.covariance @ to_raw.T))}, names
    )
    table.attrs = {
        "log_likelihood": full.errors.log_likelihood,
        "statistic": 2 * (full.errors.log_likelihood - null.errors.log_likelihood),
    }
    return table
