"""The default model, a table at a time: each row's estimates, the priors that they teach, and then the calls."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from inference.changes.default.contrasts import Estimates, estimate_contrasts, learn_shared, size_correction
from inference.changes.default.priors import centred, integrator, learn_effects, learn_variances, moderated
from inference.changes.default.regression import make_layout
from inference.changes.default.sharing import Evidence, shared_calls
from inference.changes.effects import ChangeFit, unshrunken
from inference.changes.formulas.design import Design
from inference.changes.preparation.tables import Tables
from inference.changes.programs import posteriors
from inference.running.methods import Method
from models.arrays import Contrast
from models.priors import ChangePriors


class Estimated(NamedTuple):
    """The tested rows of one table."""

    by_design: list[Estimates]
    factors: int  # that were found


def _unit(design: Design) -> float:
    """By which effects are multiplied for the model, so that a slope is as large as the change between two groups."""
    return 1.0 if design.levels else 2 / np.abs(design.weights).sum(axis=1).mean()


def _in_units(rows: Contrast, unit: float, added_variance: float) -> Contrast:
    """`added_variance` is that of the normalisation."""
    scaled = rows._replace(
        estimate=rows.estimate * unit,
        information=rows.information / unit**2,
        error=rows.error + added_variance * rows.information,
        others=rows.others * unit,
    )
    return Contrast(*(np.float32(field) for field in scaled))


def estimate_tables(method: Method, tables: Tables, designs: list[Design]) -> dict[str, Estimated]:
    """Of the tables that have rows to test. Contrasts are as the model takes them."""
    layout, found = make_layout(designs), {}
    counts = {name: table.adjusted() for name, table in tables.with_tests.items()}
    shared = {name: learn_shared(each, designs, layout, method.priors.factors) for name, each in counts.items()}
    is_corrected = tables.is_by_peak and shared[tables.coarsest].noise.factors.size
    correction = size_correction(shared[tables.coarsest], designs) if is_corrected else np.zeros(1)
    for name, table in tables.with_tests.items():
        by_design = estimate_contrasts(counts[name].scaled(correction * (name != "usage")), shared[name], layout)
        by_design = [
            each._replace(contrast=_in_units(each.contrast, _unit(design), added))
            for each, design, added in zip(by_design, designs, table.added_variance, strict=True)
        ]
        found[name] = Estimated(by_design, shared[name].noise.factors.shape[1])
    return found


def _evidence(method: Method, rows: Contrast, priors: ChangePriors, threshold: float) -> Evidence:
    """An effect's size is found under the `centred` prior, since that of the calls has no room for a small one."""
    found = posteriors(integrator(method), rows, priors, threshold)
    sized = posteriors(integrator(method), rows, centred(priors)).effect
    effect = found.effect._replace(mean=sized.mean, variance=sized.variance)
    return Evidence(effect, found.log_odds.clip(-1e6, 1e6) - logit(priors.changed), moderated(rows, priors))


def _described(calls: pd.DataFrame, estimates: Estimates, evidence: Evidence, design: Design) -> pd.DataFrame:
    """With the unshrunken effects. In a test of several comparisons, the statistic is F."""
    unit, rows, (estimate, variance, _) = _unit(design), estimates.contrast, evidence.moderated
    calls[["log2_effect", "lower", "upper"]] /= unit
    calls = calls.join(unshrunken(estimate / unit, np.sqrt(variance) / unit))
    if design.is_joint:
        names = np.array(list(design.question.comparisons))
        calls["statistic"] = (estimate**2 + rows.others**2) / variance / (1 + rows.other_degrees)
        calls.insert(0, "comparison", names[estimates.clearest])
        calls = calls.join(
            pd.DataFrame(estimates.comparisons / np.log(2), columns=names).add_prefix("log2_fold_change ")
        )
    return calls


def fit_default(
    method: Method,
    tables: Tables,
    designs: list[Design],
    threshold: float,
    variance_priors: dict[str, ChangePriors] | None = None,
) -> list[ChangeFit]:
    """For each design. `threshold` is the log of the fold. A table's prior on variances is learned, unless given."""
    estimated, fits = estimate_tables(method, tables, designs), []
    for number, design in enumerate(designs):
        # Several comparisons have no one direction in which effects could lie.
        chosen = method._replace(priors=centred(method.priors)) if design.is_joint else method
        fit, evidence = ChangeFit({}, {}, {}, _unit(design)), {}
        for name, (by_design, factors) in estimated.items():
            rows = fit.rows[name] = by_design[number].contrast
            start = (variance_priors or {}).get(name) or learn_variances(chosen, rows)
            priors = fit.priors[name] = replace(learn_effects(chosen, rows, start), factors=np.array(float(factors)))
            evidence[name] = _evidence(method, rows, priors, threshold * fit.unit)
        for name, calls in shared_calls(evidence, tables).items():
            if name in estimated:
                fit.calls[name] = _described(calls, estimated[name].by_design[number], evidence[name], design)
        fits.append(fit)
    return fits
