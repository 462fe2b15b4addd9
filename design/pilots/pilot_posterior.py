"""What a pilot says of its rows' effects and variances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data.errors import InputError
from design.future.calibration import shared_dispersion
from design.pilots.pilot import Pilot
from inference.changes.default.pipeline import estimate_tables
from inference.changes.default.priors import first_priors, learn_variances
from inference.changes.effects import EffectPosterior
from inference.changes.patterns import fit_gaga, grouped
from inference.changes.preparation.tables import Table, Tables, make_tables
from inference.running.methods import Method, stock_method
from models.arrays import Contrast
from models.priors import ChangePriors

TYPICAL_DEGREES = 6.0  # of the variances about a typical study's


class Effects(NamedTuple):
    """As the user states them."""

    fold: float
    changed: float  # the proportion of genes


class TablePosterior(NamedTuple):
    """Of one table of the pilot's."""

    tested: np.ndarray  # (row,)
    rows: Contrast  # those tested
    priors: ChangePriors  # with a learned prior on variances
    effect: EffectPosterior | None  # GaGa's, if its effects are to be used


class PilotPosterior(NamedTuple):
    method: Method  # the default model of change or a variant of it, from which truths and new samples are drawn
    priors: dict[str, ChangePriors]  # on variances, by table; a typical study's if there is no pilot
    tables: Tables | None  # None if there is no pilot
    by_name: dict[str, TablePosterior]
    gene: np.ndarray  # of each of the pilot's rows; a row is a gene by itself if no other is known
    shared_dispersion: float  # as `design.future.calibration` has it
    stated: Effects | None

    @property
    def has_isoforms(self) -> bool:
        return self.tables is not None and self.tables.gene is not None

    @property
    def gene_priors(self) -> ChangePriors:
        """Those of the coarsest table."""
        return self.priors[self.tables.coarsest if self.tables else "genes"]

    def overdispersion(self, table: str, rows: np.ndarray) -> np.ndarray:
        """Of the counts (row, 1) of those rows, against Poisson's."""
        if self.tables is None or table not in self.tables.by_name:
            return np.ones((len(rows), 1))
        return self.tables.measured(table).overdispersion[rows]


def _table_posterior(rows: Contrast, table: Table, pilot: Pilot, default: Method, caller: Method) -> TablePosterior:
    effect = None
    if pilot.design is None:  # the one coefficient is the mean, which is no effect
        rows = rows._replace(estimate=0 * rows.estimate)
    elif caller.name == "gaga":
        values = table.log_expression(pilot.design.matrix).values
        effect = fit_gaga(caller, grouped(values, pilot.treated.astype(int), (1, 0), positive=True))[0].effect
    return TablePosterior(table.tested, rows, learn_variances(default, rows), effect)


def fit_pilot(pilot: Pilot, caller: Method, stated: Effects | None) -> PilotPosterior:
    """`caller` is the method that will make the calls. The truth follows it if it is the default model's kind."""
    default = caller if caller.name == "default" else stock_method("default")
    each_alone = np.arange(len(pilot.counts.rows))
    if pilot.typical_sd:
        priors = {"genes": first_priors(default.priors, TYPICAL_DEGREES, pilot.typical_sd**2)}
        return PilotPosterior(default, priors, None, {}, each_alone, 0.0, stated)
    if not pilot.replicated:
        raise InputError(
            "the pilot has no replicates, so it says nothing of power: add some, or plan from `typical` with no pilot"
        )
    design = pilot.analysed
    tables = make_tables(pilot.counts, [design])
    # New samples are drawn with no factors, so the pilot's variances must include theirs.
    unshared = default._replace(priors=replace(default.priors, factors=0))
    by_name = {
        name: _table_posterior(found.by_design[0].contrast, tables.by_name[name], pilot, default, caller)
        for name, found in estimate_tables(unshared, tables, [design]).items()
    }
    return PilotPosterior(
        method=default,
        priors={name: table.priors for name, table in by_name.items()},
        tables=tables,
        by_name=by_name,
        gene=each_alone if tables.gene is None else tables.gene,
        shared_dispersion=shared_dispersion(
            tables.by_name[tables.coarsest].log_expression(design.matrix), design.matrix
        ),
        stated=stated,
    )
