"""What a pilot says of its rows' effects and variances."""

from typing import NamedTuple

import numpy as np

from data.errors import InputError
from design.pilot import Pilot
from inference.changes.hierarchy import learn_variance_prior
from inference.changes.patterns import fit_gaga
from inference.changes.preparation.rows import Rows, contrast
from inference.changes.preparation.tables import Table, Tables, make_tables
from inference.changes.verdicts import Verdict
from models.changes import KNOTS, Contrast
from models.distributions.regression import residuals

TYPICAL_DEGREES = 6.0  # of the variances about a typical study's
TYPICAL_UNSTEADINESS = 0.3  # where a pilot has one degree of freedom, and so cannot tell
MAX_UNSTEADINESS = 2.0  # beyond it, some of the pilot's samples are hardly replicates


class Effects(NamedTuple):
    """As the user states them."""

    fold: float
    share: float  # of the genes that change


class Belief(NamedTuple):
    """Of one table's tested rows."""

    tested: np.ndarray
    rows: Contrast
    variance_prior: np.ndarray
    verdict: Verdict | None  # GaGa's, if its effects are to be used


class Beliefs(NamedTuple):
    tables: Tables | None  # None if there is no pilot
    by_name: dict[str, Belief]
    gene: np.ndarray  # of each of the pilot's rows; a row is its own gene if no other is known
    unsteadiness: float  # the variance of the log of all rows' variance, as one degree of freedom sees it
    stated: Effects | None

    @property
    def has_isoforms(self) -> bool:
        return self.tables is not None and self.tables.gene is not None

    def overdispersion(self, table: str, rows: np.ndarray) -> np.ndarray:
        """Of the counts (row, 1) of those rows, against Poisson's."""
        if self.tables is None or table not in self.tables.by_name:
            return np.ones((len(rows), 1))
        return self.tables.measured(table).overdispersion[rows]


def typical_variance_prior(sd: float) -> np.ndarray:
    return np.log([TYPICAL_DEGREES, *[sd**2] * len(KNOTS)])


def _unsteadiness(rows: Rows, design: np.ndarray) -> float:
    """From the variance of the rows' standardised residuals along each of their principal directions."""
    standardised = residuals(rows.values, design) / np.sqrt(rows.variance + rows.error.mean(axis=1, keepdims=True))
    strengths = np.linalg.eigvalsh(standardised.T @ standardised / len(standardised))
    strengths = strengths[strengths > 1e-4 * strengths[-1]]  # the rest are the design's, or those of a copied library
    return min(np.log(strengths).var(ddof=1), MAX_UNSTEADINESS) if len(strengths) > 1 else TYPICAL_UNSTEADINESS


def _belief(table: Table, rows: Rows, pilot: Pilot, gaga: bool) -> Belief:
    contrasts = contrast(rows, pilot.matrix, table.added_variance)
    verdict = None
    if pilot.design is None:
        contrasts = contrasts._replace(estimate=np.zeros_like(contrasts.estimate))
    elif gaga:
        verdict = fit_gaga(rows.values, pilot.treated.astype(int)).verdict(1, 0, 0.0)
    return Belief(table.tested, contrasts, learn_variance_prior(contrasts), verdict)


def form_beliefs(pilot: Pilot, stated: Effects | None, gaga: bool) -> Beliefs:
    own = np.arange(len(pilot.counts.rows))
    if pilot.typical_sd:
        return Beliefs(None, {}, own, 0.0, stated)
    if not pilot.replicated:
        raise InputError(
            "the pilot has no replicates, so it says nothing of power: add some, or plan from --typical with no pilot"
        )
    tables = make_tables(pilot.counts, pilot.matrix)
    beliefs = {name: _belief(tables.by_name[name], rows, pilot, gaga) for name, rows in tables.tested_rows.items()}
    gene = own if tables.gene is None else tables.gene
    return Beliefs(tables, beliefs, gene, _unsteadiness(tables.coarsest_rows, pilot.matrix), stated)
