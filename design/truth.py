"""Possible truths of a study, drawn from what its pilot leaves open."""

from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, logit

from data.errors import InputError
from design.pilot import Pilot
from inference.changes.contrasts import Rows, contrast
from inference.changes.hierarchy import draw_rows, learn_shares, learn_variance_prior, weigh_evidence
from inference.changes.patterns import fit_gaga
from inference.changes.tables import Table, Tables, make_tables
from inference.changes.verdicts import Verdict
from inference.engines.batching import seeds
from models.changes import ANY_EFFECT, KINDS, KNOTS, NO_EFFECT, Contrast

SAMPLED_ROWS = 2048  # from which each draw learns how many rows change, and by how much
TYPICAL_DEGREES = 6.0  # of the variances about a typical study's
USAGE_NOISE = 0.7  # of the variance of an isoform's log odds, the part that is its own


class Effects(NamedTuple):
    """As the user states them."""

    fold: float
    share: float  # of the genes that change


class Belief(NamedTuple):
    """What the pilot says of one table's tested rows."""

    tested: np.ndarray
    rows: Contrast
    variance_prior: np.ndarray
    verdict: Verdict | None  # GaGa's, if its effects are to be used


class Beliefs(NamedTuple):
    tables: Tables | None
    by_name: dict[str, Belief]
    unsteadiness: float  # the variance of the log of all rows' variance, as one degree of freedom sees it
    stated: Effects | None


class Truth(NamedTuple):
    """Of the rows of some genes."""

    rows: np.ndarray
    gene: np.ndarray  # (row,) among those genes
    level: np.ndarray  # (group, row) log molecules, on the pilot's scale
    gene_variance: np.ndarray  # (gene,)
    own_variance: np.ndarray  # (row,)


def residual_strengths(rows: Rows, design: np.ndarray) -> np.ndarray:
    """The variance of the rows' standardised residuals along each of their principal directions."""
    residuals = (rows.values - rows.values @ design @ np.linalg.pinv(design)) / np.sqrt(
        rows.variance + rows.error.mean(axis=1, keepdims=True)
    )
    return np.linalg.eigvalsh(residuals.T @ residuals / len(residuals))[design.shape[1] :].clip(1e-6)


def _belief(table: Table, pilot: Pilot, gaga: bool) -> Belief:
    assert table.rows is not None
    rows = contrast(table.rows, pilot.matrix, table.added_variance)
    rows = rows._replace(estimate=rows.estimate * (pilot.design is not None))
    prior = learn_variance_prior(rows)
    verdict = (
        fit_gaga(table.rows.values, (pilot.sides > 0).astype(int)).verdict(1, 0, 0.0) if gaga and pilot.design else None
    )
    return Belief(table.tested, rows, prior, verdict)


def form_beliefs(pilot: Pilot, stated: Effects | None, gaga: bool) -> Beliefs:
    if pilot.typical_sd:
        return Beliefs(None, {}, 0.0, stated)
    if not pilot.replicated:
        raise InputError(
            "the pilot has no replicates, so it says nothing of power: add some, or plan from --typical with no pilot"
        )
    tables = make_tables(pilot.counts, pilot.matrix)
    beliefs = {name: _belief(table, pilot, gaga) for name, table in tables.by_name.items() if table.rows is not None}
    strengths = residual_strengths(tables.coarsest_rows, pilot.matrix)
    return Beliefs(tables, beliefs, float(np.log(strengths).var(ddof=1)) if len(strengths) > 1 else 0.3, stated)


def _draw_table(
    belief: Belief, rows: np.ndarray, stretch: float, luck: float, has_effects: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The effects and variances of a table's `rows`. Those that the pilot could not test come from the prior.

    All the variances are times `stretch`, and the noise in the pilot's own effects was `luck` times the usual.
    """
    belief = belief._replace(rows=belief.rows._replace(uncertainty=belief.rows.uncertainty * np.float32(luck)))
    sample = jax.tree.map(
        itemgetter(rng.integers(len(belief.rows.level), size=min(len(belief.rows.level), SAMPLED_ROWS))), belief.rows
    )
    kinds = np.r_[NO_EFFECT, KINDS]
    weights = learn_shares(weigh_evidence(sample, belief.variance_prior).log_factor, cautious=False)
    if not has_effects:
        kinds, weights = ANY_EFFECT + 0 * kinds, np.ones(len(kinds))
    degrees, lowest = np.exp(belief.variance_prior[:2])
    kind = rng.choice(len(kinds), len(rows), p=weights / weights.sum())
    effect = rng.normal(kinds[kind, 0], kinds[kind, 1], len(rows))
    variance = lowest * degrees / rng.chisquare(degrees, len(rows))
    tested = belief.tested[rows]
    if len(at := (belief.tested.cumsum() - 1)[rows[tested]]):
        own = seeds(int(rng.integers(1 << 62)), 0, at)
        effect[tested], variance[tested] = draw_rows(
            jax.tree.map(itemgetter(at), belief.rows), own, belief.variance_prior, kinds, weights
        )
    if belief.verdict:
        chance, mean, uncertainty, _ = (field[at] for field in belief.verdict)
        effect[tested] = (rng.random(len(at)) < chance) * rng.normal(mean, np.sqrt(uncertainty))
    return effect * has_effects, np.minimum(variance * stretch, 4)


def _shares_by_group(share: np.ndarray, effect: np.ndarray, gene: np.ndarray, treated: float) -> np.ndarray:
    """(group, row). The isoforms that change trade shares with each other; one alone takes from all the rest."""
    moved = expit(logit(share.clip(1e-9, 1 - 1e-9)) + effect * np.array([[-treated], [1 - treated]]))
    traders = (effect != 0) | (np.bincount(gene, effect != 0)[gene] == 1)
    held = np.array([np.bincount(gene, share * traders) / (np.bincount(gene, own * traders) + 1e-30) for own in moved])
    return np.where(traders, moved * held[:, gene], share) + 1e-30


def draw_truth(pilot: Pilot, beliefs: Beliefs, genes: np.ndarray, rng: np.random.Generator) -> Truth:
    """For these `genes`, which are ascending."""
    tables = beliefs.tables
    treated = float(np.mean(pilot.sides > 0)) if len(pilot.samples) else 0.0
    owner = np.arange(len(pilot.counts.counts)) if tables is None or tables.gene is None else tables.gene
    rows = np.flatnonzero(np.isin(owner, genes))
    gene = np.searchsorted(genes, owner[rows])
    own_variance = np.zeros(len(rows))
    has_effects = beliefs.stated is None
    if tables is None:
        assert pilot.typical_sd
        level = np.log(pilot.counts.counts[rows, 0] + 1e-30)
        effect = np.zeros(len(genes))
        variance = pilot.typical_sd**2 * TYPICAL_DEGREES / rng.chisquare(TYPICAL_DEGREES, len(genes))
    else:
        name = tables.coarsest
        stretch = np.exp(rng.normal(0, np.sqrt(beliefs.unsteadiness / (len(pilot.matrix) - pilot.matrix.shape[1]))))
        luck = np.exp(rng.normal(-beliefs.unsteadiness / 2, np.sqrt(beliefs.unsteadiness)))
        effect, variance = _draw_table(beliefs.by_name[name], genes, stretch, luck, has_effects, rng)
        measured = tables.by_name[name].measured.rows(genes)
        exposure = np.exp(measured.log_length + np.outer(effect, (pilot.sides > 0) - treated))  # type: ignore[union-attr]
        spread = np.sqrt(variance / len(pilot.samples))
        level = np.log(rng.gamma(measured.fragments.sum(axis=1) + 0.01) / exposure.sum(axis=1) + 1e-30) + rng.normal(
            -variance / 2, spread
        )
    if beliefs.stated:
        effect = (
            np.log(beliefs.stated.fold)
            * rng.choice([-1, 1], len(genes))
            * (rng.random(len(genes)) < beliefs.stated.share)
        )
        treated = 0.0
    levels = (level + effect * np.array([[-treated], [1 - treated]]))[:, gene]
    if tables is not None and tables.gene is not None:
        measured = tables.by_name["transcripts"].measured.rows(rows)
        molecules = (measured.fragments * np.exp(-measured.log_length)).mean(axis=1) + 1e-20  # type: ignore[union-attr]
        share = molecules / np.bincount(gene, molecules)[gene]
        switch = np.zeros(len(rows))
        if "usage" in beliefs.by_name:
            switch, own_variance = _draw_table(beliefs.by_name["usage"], rows, stretch, luck, has_effects, rng)
            switch *= beliefs.by_name["usage"].tested[rows]
        levels = levels + np.log(_shares_by_group(share, switch, gene, treated))
    return Truth(rows, gene, levels, variance, USAGE_NOISE * own_variance)


def typical_variance_prior(sd: float) -> np.ndarray:
    return np.log([TYPICAL_DEGREES, *[sd**2] * len(KNOTS)])
