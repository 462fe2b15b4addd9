"""The models that test log expression, behind one call."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data.errors import InputError
from inference.changes.default import analyse
from inference.changes.formulas.design import Design
from inference.changes.preparation.rows import Rows
from inference.changes.preparation.tables import Tables
from inference.changes.verdicts import calls
from inference.engines.batching import take


class Chosen(NamedTuple):
    """The rows of one table that NUTS is to sample."""

    table: str
    rows: np.ndarray  # among those tested
    labels: xr.DataArray
    seed: int

    def of(self, tables: Tables) -> Rows:
        return take(tables.tested_rows[self.table], self.rows)


Tested = tuple[dict[str, pd.DataFrame], xr.DataTree | None]  # calls by table, and the chains


def _default(
    tables: Tables, design: Design, threshold: float, support: np.ndarray | None, chosen: Chosen | None
) -> Tested:
    # The prior on a slope is that on the change over two sds of its covariate.
    unit = 1.0 if design.levels else 2 * design.covariates[design.column].std()
    matrix = design.matrix / np.r_[np.ones(design.matrix.shape[1] - 1), unit]
    scaled = {
        name: table._replace(added_variance=table.added_variance * unit**2) for name, table in tables.by_name.items()
    }
    found, learned = analyse(tables._replace(by_name=scaled), matrix, threshold * unit, support)
    for table in found.values():
        table[["log2_effect", "lower", "upper"]] /= unit
    if chosen is None:
        return found, None
    from inference.changes.chains import default_chains

    chains = default_chains(chosen.of(tables), matrix, learned[chosen.table], chosen.labels, chosen.seed)
    chains["posterior"]["effect"] = chains["posterior"]["effect"] / unit
    return found, chains


def _treat(tables: Tables, design: Design, threshold: float, chosen: Chosen | None) -> Tested:
    from inference.changes.treat import treat

    if chosen:
        raise InputError("--model treat is a classical test, with no posterior for --method nuts to sample")
    return {name: treat(rows.values, design.matrix, threshold) for name, rows in tables.tested_rows.items()}, None


def _mmdiff(tables: Tables, design: Design, threshold: float, chosen: Chosen | None) -> Tested:
    from inference.changes.mmdiff import fit_mmdiff

    if not design.sides.all():
        raise InputError(
            "--model mmdiff compares two groups and no others: --exclude the rest, or use the default model"
        )
    covariates = design.covariates.drop(columns=design.column).assign(one=1)  # so that there is always a column
    others = pd.get_dummies(covariates, drop_first=True).to_numpy(float)
    others = others[:, others.std(axis=0) > 0]
    matrix = np.c_[np.ones(len(others)), others - others.mean(axis=0), design.sides / 2]
    found = {}
    tested = {
        name: rows._replace(values=rows.values - np.median(rows.values)) for name, rows in tables.tested_rows.items()
    }
    for name, rows in tested.items():
        log_factor, verdict = fit_mmdiff(rows.values, rows.error, matrix, threshold)
        found[name] = calls(verdict).assign(log_bayes_factor=log_factor)
    if chosen is None:
        return found, None
    from inference.changes.chains import mmdiff_chains

    return found, mmdiff_chains(take(tested[chosen.table], chosen.rows), matrix, chosen.labels, chosen.seed)


def _patterns(model: str, tables: Tables, design: Design, threshold: float, chosen: Chosen | None) -> Tested:
    from inference.changes.patterns import fit_gaga, fit_lnnmv

    if design.levels is None or design.covariates.shape[1] > 1:
        raise InputError(
            f"--model {model} takes groups alone: remove a batch with --adjust-batch, or use the default model"
        )
    group, names = pd.factorize(design.covariates[design.column])
    found = {}
    chains = None
    for name, rows in tables.tested_rows.items():
        fitted = (fit_lnnmv if model == "lnnmv" else fit_gaga)(rows.values, group)
        spelled = [
            "|".join("=".join(names[blocks == block]) for block in np.unique(blocks)) for blocks in fitted.blocks
        ]
        verdict = fitted.verdict(names.get_loc(design.levels[0]), names.get_loc(design.levels[1]), threshold)
        found[name] = calls(verdict).assign(
            pattern=np.array(spelled)[fitted.chances.argmax(axis=1)], pattern_probability=fitted.chances.max(axis=1)
        )
        if chosen and name == chosen.table:
            from inference.changes.chains import pattern_chains

            chains = pattern_chains(rows.values, chosen.rows, group, fitted.prior, chosen.labels, chosen.seed)
            chains["posterior"] = chains["posterior"].dataset.assign_coords(group=list(names))
    return found, chains


def call_changes(
    model: str,
    tables: Tables,
    design: Design,
    threshold: float,
    support: np.ndarray | None = None,
    chosen: Chosen | None = None,
) -> Tested:
    """`threshold` is the log of the fold."""
    if model == "default":
        return _default(tables, design, threshold, support, chosen)
    if model in ("lnnmv", "gaga"):
        return _patterns(model, tables, design, threshold, chosen)
    return {"treat": _treat, "mmdiff": _mmdiff}[model](tables, design, threshold, chosen)
