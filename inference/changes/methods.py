"""The methods that test log expression, behind one call."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from data.errors import InputError
from inference.changes.effects import calls
from inference.changes.formulas.design import Design
from inference.changes.preparation.tables import Tables
from inference.running.methods import Method


class ChangeFit(NamedTuple):
    """By table, of the rows that were tested."""

    calls: dict[str, pd.DataFrame]
    rows: dict[str, Any]  # as the model takes them; a classical test has none
    priors: dict[str, Any]
    unit: float = 1.0  # the model's effects are this many times those of the calls


def _default(method: Method, tables: Tables, design: Design, threshold: float, support: np.ndarray | None) -> ChangeFit:
    from inference.changes.default import fit_default

    # The prior on a slope is that on the change over two sds of its covariate.
    unit = 1.0 if design.levels else 2 * design.covariates[design.column].std()
    matrix = design.matrix / np.r_[np.ones(design.matrix.shape[1] - 1), unit]
    scaled = {
        name: table._replace(added_variance=table.added_variance * unit**2) for name, table in tables.by_name.items()
    }
    found = fit_default(method, tables._replace(by_name=scaled), matrix, threshold * unit, support)
    for table in found.calls.values():
        table[["log2_effect", "lower", "upper"]] /= unit
    return ChangeFit(*found, unit)


def _treat(_: Method, tables: Tables, design: Design, threshold: float) -> ChangeFit:
    from inference.changes.treat import treat

    return ChangeFit(
        {name: treat(rows.values, design.matrix, threshold) for name, rows in tables.tested_rows.items()}, {}, {}
    )


def _mmdiff(method: Method, tables: Tables, design: Design, threshold: float) -> ChangeFit:
    from inference.changes.mmdiff import fit_mmdiff, observations

    if not design.sides.all():
        raise InputError("MMDiff compares two groups and no others: `exclude` the rest, or use the default `model`")
    covariates = design.covariates.drop(columns=design.column).assign(one=1)  # so that there is always a column
    others = pd.get_dummies(covariates, drop_first=True).to_numpy(float)
    others = others[:, others.std(axis=0) > 0]
    matrix = np.c_[np.ones(len(others)), others - others.mean(axis=0), design.sides / 2]
    found = ChangeFit({}, {}, {})
    for name, rows in tables.tested_rows.items():
        found.rows[name] = observations(rows.values - np.median(rows.values), rows.error, matrix)
        found.calls[name], found.priors[name] = fit_mmdiff(method, found.rows[name], threshold)
    return found


def group_names(design: Design) -> pd.Index:
    """In the order in which LNNMV and GaGa number them."""
    return pd.Index(design.covariates[design.column].unique().tolist())


def _patterns(method: Method, tables: Tables, design: Design, threshold: float) -> ChangeFit:
    from inference.changes.patterns import fit_gaga, fit_lnnmv, grouped
    from models.distributions.blocks import patterns

    if design.levels is None or design.covariates.shape[1] > 1:
        raise InputError(
            "LNNMV and GaGa take groups alone: remove a batch with `adjust_batch`, or use the default `model`"
        )
    names, is_gaga = group_names(design), method.name == "gaga"
    group, contrast = names.get_indexer(design.covariates[design.column]), tuple(names.get_indexer(design.levels))
    found = ChangeFit({}, {}, {})
    for name, rows in tables.tested_rows.items():
        found.rows[name] = grouped(rows.values, group, contrast, positive=is_gaga)
        posterior, found.priors[name] = (fit_gaga if is_gaga else fit_lnnmv)(method, found.rows[name], threshold)
        found.calls[name] = calls(posterior.effect)
        if "pattern" in posterior.log_joint:
            spelled = [
                "|".join("=".join(names[blocks == at]) for at in np.unique(blocks)) for blocks in patterns(len(names))
            ]
            probability = softmax(posterior.log_joint["pattern"], axis=1)
            found.calls[name]["pattern"] = np.array(spelled)[probability.argmax(axis=1)]
            found.calls[name]["pattern_probability"] = probability.max(axis=1)
    return found


def call_changes(
    method: Method, tables: Tables, design: Design, threshold: float, support: np.ndarray | None = None
) -> ChangeFit:
    """`threshold` is the log of the fold, and `support` (transcript,) the precision of log abundance, if known."""
    if method.name == "default":
        return _default(method, tables, design, threshold, support)
    test = {"treat": _treat, "mmdiff": _mmdiff, "lnnmv": _patterns, "gaga": _patterns}[method.name]
    return test(method, tables, design, threshold)
