"""The methods that test a table's rows, behind one call."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from data.errors import InputError
from inference.changes.effects import ChangeFit, calls
from inference.changes.formulas.design import Design
from inference.changes.preparation.rows import Rows
from inference.changes.preparation.tables import Tables
from inference.changes.treat import treat
from inference.running.methods import Method

UNSHRUNKEN = ["log2_fold_change", "standard_error", "statistic"]


def _mmdiff(method: Method, tested: dict[str, Rows], design: Design, threshold: float) -> ChangeFit:
    from inference.changes.mmdiff import fit_mmdiff, observations

    if not design.sides.all():
        raise InputError("MMDiff compares two groups and no others: `exclude` the rest, or use the default `model`")
    covariates = design.covariates.drop(columns=design.column).assign(one=1)  # so that there is always a column
    others = pd.get_dummies(covariates, drop_first=True).to_numpy(float)
    others = others[:, others.std(axis=0) > 0]
    matrix = np.c_[np.ones(len(others)), others - others.mean(axis=0), design.sides / 2]
    found = ChangeFit({}, {}, {})
    for name, rows in tested.items():
        found.rows[name] = observations(rows.values - np.median(rows.values), rows.error, matrix)
        found.calls[name], found.priors[name] = fit_mmdiff(method, found.rows[name], threshold)
    return found


def group_names(design: Design) -> pd.Index:
    """In the order in which LNNMV and GaGa number them."""
    return pd.Index(design.covariates[design.column].unique().tolist())


def _patterns(method: Method, tested: dict[str, Rows], design: Design, threshold: float) -> ChangeFit:
    from inference.changes.patterns import fit_gaga, fit_lnnmv, grouped
    from models.distributions.blocks import patterns

    if design.levels is None or design.covariates.shape[1] > 1:
        raise InputError(
            "LNNMV and GaGa take groups alone: remove a batch with `adjust_batch`, or use the default `model`"
        )
    names, is_gaga = group_names(design), method.name == "gaga"
    group, contrast = names.get_indexer(design.covariates[design.column]), tuple(names.get_indexer(design.levels))
    found = ChangeFit({}, {}, {})
    for name, rows in tested.items():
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


def _on_log_expression(method: Method, tables: Tables, design: Design, threshold: float) -> ChangeFit:
    """The unshrunken effects are the classical test's, whatever the method."""
    tested = {name: table.log_expression(design.matrix) for name, table in tables.with_tests.items()}
    classical = {name: treat(rows.values, design.matrix, threshold) for name, rows in tested.items()}
    if method.name == "treat":
        return ChangeFit(classical, {}, {})
    found = (_mmdiff if method.name == "mmdiff" else _patterns)(method, tested, design, threshold)
    return found._replace(calls={name: each.join(classical[name][UNSHRUNKEN]) for name, each in found.calls.items()})


def call_changes(method: Method, tables: Tables, designs: list[Design], threshold: float) -> list[ChangeFit]:
    """For each design. `threshold` is the log of the fold."""
    if method.name == "default":
        from inference.changes.default.pipeline import fit_default

        return fit_default(method, tables, designs, threshold)
    return [_on_log_expression(method, tables, design, threshold) for design in designs]
